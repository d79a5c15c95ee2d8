package idemsmtp

import (
	"bytes"
	"context"
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

const testFrom = "shop@example.com"

var (
	testRecipients = []string{"ada@example.com"}
	smallMessage   = []byte("Subject: hi\r\n\r\nhello\r\n")
	// largeMessage exceeds the buffers of a loopback connection.
	largeMessage = bytes.Repeat([]byte(strings.Repeat("x", 998)+"\r\n"), 16<<10)
)

// newIdempotentSend returns a function that sends msg under one key of a new store.
func newIdempotentSend(t *testing.T, sender *Sender, msg []byte) func(context.Context) (Receipt, error) {
	db := idem.New(idem.NewMemoryStore())
	t.Cleanup(func() { db.Close() })
	key := db.Scope("mail", idem.Forever).Key("ada")
	return func(ctx context.Context) (Receipt, error) {
		return idem.Do(ctx, key, nil, func(ctx context.Context) (Receipt, error) {
			return sender.Send(ctx, testFrom, testRecipients, msg)
		})
	}
}

// A connectionMode is the kind of connection on which a fault occurs.
type connectionMode struct {
	name                  string
	isReused, isPipelined bool
}

var connectionModes = []connectionMode{
	{"new", false, false}, {"reused", true, false}, {"pipelined", false, true}, {"reused and pipelined", true, true},
}

// startServer starts a server that uses fault once at phase, for the next message. The transcript does not count
// the message that opens a reused connection.
func (m connectionMode) startServer(t *testing.T, phase string, fault handler) (*Sender, func() transcript) {
	server := fakeServer{}
	if m.isPipelined {
		server["EHLO"] = offerExtensions("PIPELINING")
	}
	normal := defaultHandlers[phase]
	if !m.isReused {
		server[phase] = handleInTurn(fault, normal)
		return startFakeServer(t, server)
	}
	server[phase] = handleInTurn(normal, fault, normal)
	sender, stop := startFakeServer(t, server)
	assert.NoError(t, sendSmallMessage(t.Context(), sender))
	return sender, func() transcript {
		received := stop()
		received.messageCount--
		return received
	}
}

func sendSmallMessage(ctx context.Context, sender *Sender) error {
	_, err := sender.Send(ctx, testFrom, testRecipients, smallMessage)
	return err
}

func TestSendDeliversOneMessageAfterAnyServerFault(t *testing.T) {
	type testCase struct {
		phase        string
		handler      handler
		expectedErr  error
		expectedCode int
	}
	notDone, inDoubt := idem.ErrNotDone, idem.ErrInDoubt
	cases := map[string]testCase{
		"no fault":             {"dot", defaultHandlers["dot"], nil, 0},
		"250 without text":     {"dot", replyWith("250\r\n"), nil, 0},
		"250 ended by LF":      {"dot", replyWith("250 ok\n"), nil, 0},
		"disconnect after 250": {"dot", replyAndDisconnect("250 ok\r\n"), nil, 0},
		"421 at QUIT":          {"QUIT", replyWith("421 shutting down\r\n"), nil, 0},
		"disconnect at QUIT":   {"QUIT", disconnect, nil, 0},
		"no reply at QUIT":     {"QUIT", sendNothing, nil, 0},
		"EHLO unsupported":     {"EHLO", replyWith("502 unknown command\r\n"), nil, 0},

		"451 4.7.1 at dot":     {"dot", replyWith("451 4.7.1 greylisted\r\n"), notDone, 451},
		"multiline 554 at dot": {"dot", replyWith("554-no\r\n554 spam\r\n"), notDone, 554},
		"451 before dot":       {"DATA", replyWith("354 continue\r\n451 too slow\r\n"), notDone, 451},
		"250 before dot":       {"DATA", replyWith("354 continue\r\n250 ok\r\n"), notDone, 0},

		"421 at dot":             {"dot", replyAndDisconnect("421 shutting down\r\n"), inDoubt, 421},
		"451 at dot":             {"dot", replyWith("451 later\r\n"), inDoubt, 451},
		"451 4.3.0 at dot":       {"dot", replyWith("451 4.3.0 queue file write error\r\n"), inDoubt, 451},
		"554 timeout at dot":     {"dot", replyWith("554 5.5.0 transaction timeout\r\n"), inDoubt, 554},
		"554 without reason":     {"dot", replyWith("554 no\r\n"), inDoubt, 554},
		"disconnect at dot":      {"dot", disconnect, inDoubt, 0},
		"150 at dot":             {"dot", replyWith("150 wait\r\n"), inDoubt, 0},
		"354 at dot":             {"dot", replyWith("354 continue\r\n"), inDoubt, 0},
		"600 at dot":             {"dot", replyWith("600 undefined\r\n"), inDoubt, 0},
		"4500 at dot":            {"dot", replyWith("4500 undefined\r\n"), inDoubt, 0},
		"no code at dot":         {"dot", replyWith("fine\r\n"), inDoubt, 0},
		"truncated reply at dot": {"dot", replyAndDisconnect("550 rej"), inDoubt, 0},
		"two codes at dot":       {"dot", replyWith("550-no\r\n250 yes\r\n"), inDoubt, 0},
		"endless reply at dot":   {"dot", replyEndlessly("550-no\r\n"), inDoubt, 0},
	}
	for _, phase := range []string{"greeting", "EHLO", "MAIL", "RCPT", "DATA"} {
		cases["421 at "+phase] = testCase{phase, replyWith("421 busy\r\n"), notDone, 421}
		cases["450 at "+phase] = testCase{phase, replyWith("450 later\r\n"), notDone, 450}
		cases["disconnect at "+phase] = testCase{phase, disconnect, notDone, 0}
		cases["no code at "+phase] = testCase{phase, replyWith("fine\r\n"), notDone, 0}
		cases["endless line at "+phase] = testCase{phase, replyEndlessly("250 more"), notDone, 0}
		cases["endless reply at "+phase] = testCase{phase, replyEndlessly("250-more\r\n"), notDone, 0}
	}
	for name, test := range cases {
		for _, mode := range connectionModes {
			if mode.isReused && (test.phase == "greeting" || test.phase == "EHLO") {
				continue
			}
			t.Run(mode.name+"/"+name, func(t *testing.T) {
				sender, stop := mode.startServer(t, test.phase, test.handler)
				expectedErr, expectedCode := test.expectedErr, test.expectedCode
				isEnvelopeFault := test.phase == "MAIL" || strings.HasSuffix(name, "at RCPT") ||
					strings.HasSuffix(name, "at DATA")
				if mode.isReused && isEnvelopeFault && (test.phase == "MAIL" || expectedCode != 450) { // Send redials
					expectedErr, expectedCode = nil, 0
				}
				send := newIdempotentSend(t, sender, smallMessage)
				_, err := send(t.Context())
				assert.ErrorIs(t, err, expectedErr)
				assert.Equal(t, extractReplyCode(err), expectedCode)

				var expectedRetryErr error
				if errors.Is(expectedErr, inDoubt) {
					expectedRetryErr = inDoubt
				}
				_, err = send(t.Context())
				assert.ErrorIs(t, err, expectedRetryErr)

				acceptedCount := stop().messageCount
				if test.phase == "dot" && errors.Is(expectedErr, notDone) {
					acceptedCount-- // received, but rejected
				}
				assert.Equal(t, acceptedCount, 1)
			})
		}
	}
}

func TestSendFailureInsideMessageIsNotDone(t *testing.T) {
	for expectedCode, fault := range map[int]handler{0: disconnect, 552: replyAndDisconnect("552 too big\r\n")} {
		for _, mode := range connectionModes {
			sender, _ := mode.startServer(t, "body", fault)
			_, err := sender.Send(t.Context(), testFrom, testRecipients, largeMessage)
			assert.ErrorIs(t, err, idem.ErrNotDone)
			// Some systems discard a reply that is followed by a connection reset.
			if code := extractReplyCode(err); code != 0 {
				assert.Equal(t, code, expectedCode)
			}
		}
	}
}

func TestSendCancellationIsInDoubtOnlyAfterFinalDot(t *testing.T) {
	for _, phase := range []string{"greeting", "EHLO", "MAIL", "RCPT", "DATA", "body", "dot"} {
		for _, mode := range connectionModes {
			if mode.isReused && (phase == "greeting" || phase == "EHLO") {
				continue
			}
			t.Run(mode.name+"/"+phase, func(t *testing.T) {
				ctx, cancel := context.WithCancelCause(t.Context())
				returned := make(chan struct{})
				sender, stop := mode.startServer(t, phase, func(net.Conn) bool {
					cancel(idem.NotDone(errors.New("the cancellation cause must not mark the outcome")))
					<-returned
					return true
				})
				msg := smallMessage
				if phase == "body" {
					msg = largeMessage
				}
				_, err := newIdempotentSend(t, sender, msg)(ctx)
				close(returned)

				assert.ErrorIs(t, err, context.Canceled)
				if phase == "dot" {
					assert.ErrorIs(t, err, idem.ErrInDoubt)
					assert.Equal(t, stop().messageCount, 1)
				} else {
					assert.ErrorIs(t, err, idem.ErrNotDone)
					assert.Equal(t, stop().messageCount, 0)
				}
			})
		}
	}
}

func TestSendOmitsFinalDotAfterCancellation(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	server := fakeServer{"body": func(net.Conn) bool {
		cancel()
		return true
	}}
	pipe := pipeConn{peerIP: "::1", ignoreClose: true}
	received, err := pipe.sendMessage(ctx, &Sender{}, server, smallMessage)
	assert.ErrorIs(t, err, idem.ErrNotDone)
	assert.Equal(t, received.messageCount, 0)
}
