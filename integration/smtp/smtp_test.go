// Package smtp_test runs idemsmtp against a real server, emersion/go-smtp.
package smtp_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/textproto"
	"path/filepath"
	"strings"
	"testing"

	"github.com/emersion/go-sasl"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsmtp"
	"github.com/idem/idem/internal/testsupport/assert"
)

const message = "Subject: dots\r\n\r\n.\r\n..two\r\nnaïve\r\n"

// sendMessage opens the store at dbPath, as a new process would, and sends message under a fixed key.
func sendMessage(t *testing.T, dbPath string, sender *idemsmtp.Sender) error {
	t.Helper()
	db, err := idem.Open(dbPath)
	assert.NoError(t, err)
	defer db.Close()
	_, err = idem.Do(t.Context(), db.Scope("mail", idem.Forever).Key("zoë"), message,
		func(ctx context.Context) (idemsmtp.Receipt, error) {
			return sender.Send(ctx, "shop@example.com", []string{"zoë@example.com"}, []byte(message))
		})
	return err
}

// extractReplyCode returns the code of the 4xx or 5xx reply that err wraps, or 0.
func extractReplyCode(err error) int {
	if reply, ok := errors.AsType[*textproto.Error](err); ok {
		return reply.Code
	}
	return 0
}

func newDBPath(t *testing.T) string { return filepath.Join(t.TempDir(), "idem.db") }

func TestSendDeliversOneMessageAfterAnyServerFault(t *testing.T) {
	type testCase struct {
		phase                         string
		fault                         error
		expectedCode                  int
		expectedErr, expectedRetryErr error
	}
	cases := map[string]testCase{
		"no fault":             {},
		"lost reply":           {"stored", errDisconnect, 0, idem.ErrInDoubt, idem.ErrInDoubt},
		"disconnect after 250": {"replied", errDisconnect, 0, nil, nil},
		"451 4.7.1 at dot":     {"dot", newReply(451, 7, 1), 451, idem.ErrNotDone, nil},
		"554 at dot":           {"dot", newReply(554, 6, 0), 554, idem.ErrNotDone, nil},
	}
	for _, phase := range []string{"EHLO", "AUTH", "MAIL", "RCPT"} {
		cases["450 at "+phase] = testCase{phase, newReply(450, 0, 0), 450, idem.ErrNotDone, nil}
		cases["disconnect at "+phase] = testCase{phase, errDisconnect, 0, idem.ErrNotDone, nil}
	}
	for _, transport := range []string{plaintext, startTLS, implicitTLS} {
		for _, mechanism := range []string{sasl.Plain, sasl.Login} {
			for name, test := range cases {
				t.Run(transport+"/"+mechanism+"/"+name, func(t *testing.T) {
					server := &server{
						transport:     transport,
						authMechanism: mechanism,
						faultPhase:    test.phase,
						fault:         test.fault,
					}
					sender := server.start(t)
					dbPath := newDBPath(t)
					err := sendMessage(t, dbPath, sender)
					assert.ErrorIs(t, err, test.expectedErr)
					assert.Equal(t, extractReplyCode(err), test.expectedCode)
					assert.ErrorIs(t, sendMessage(t, dbPath, sender), test.expectedRetryErr)
					server.assertMessages(t, message)
				})
			}
		}
	}
}

func TestSendIsInDoubtWhenServerReportsFailureAfterStoringMessage(t *testing.T) {
	for name, fault := range map[string]error{
		"421 4.4.2":     newReply(421, 4, 2),
		"421 4.7.0":     newReply(421, 7, 0),
		"451 4.0.0":     newReply(451, 0, 0),
		"451 4.3.0":     newReply(451, 3, 0),
		"554 5.0.0":     newReply(554, 0, 0),
		"554 5.4.7":     newReply(554, 4, 7),
		"backend error": fmt.Errorf("reading the backend's reply: %w", io.EOF), // go-smtp replies 554 5.0.0
	} {
		t.Run(name, func(t *testing.T) {
			server := &server{transport: plaintext, faultPhase: "stored", fault: fault}
			sender := server.start(t)
			dbPath := newDBPath(t)
			for range 3 {
				assert.ErrorIs(t, sendMessage(t, dbPath, sender), idem.ErrInDoubt)
			}
			server.assertMessages(t, message)
		})
	}
}

func TestSendSucceedsAfterMisconfigurationIsCorrected(t *testing.T) {
	closedListener, err := net.Listen("tcp", "127.0.0.1:0")
	assert.NoError(t, err)
	closedListener.Close()
	for _, test := range []struct {
		transport, expectedCause string
		misconfigure             func(*idemsmtp.Sender)
	}{
		{plaintext, "refused", func(s *idemsmtp.Sender) { s.Addr = closedListener.Addr().String() }},
		{plaintext, "does not offer STARTTLS", func(s *idemsmtp.Sender) { s.TLS = &tls.Config{} }},
		{plaintext, "TLS", func(s *idemsmtp.Sender) { s.ImplicitTLS = true }},
		{startTLS, "535", func(s *idemsmtp.Sender) { s.Password += "x" }},
		{startTLS, "neither PLAIN nor LOGIN", func(s *idemsmtp.Sender) { s.TLS = nil }},
		{startTLS, "certificate", func(s *idemsmtp.Sender) { s.TLS = &tls.Config{} }},
		{startTLS, "certificate", func(s *idemsmtp.Sender) { s.TLS.ServerName = "other.test" }},
		{implicitTLS, "certificate", func(s *idemsmtp.Sender) { s.TLS = nil }},
	} {
		t.Run(test.transport+"/"+test.expectedCause, func(t *testing.T) {
			server := &server{transport: test.transport, authMechanism: sasl.Plain}
			sender := server.start(t)
			dbPath := newDBPath(t)
			misconfigured := *sender
			misconfigured.TLS = sender.TLS.Clone()
			test.misconfigure(&misconfigured)

			err := sendMessage(t, dbPath, &misconfigured)
			assert.ErrorIs(t, err, idem.ErrNotDone)
			assert.ErrorContains(t, err, test.expectedCause)
			if strings.Contains(fmt.Sprint(err), password) {
				t.Errorf("the error contains the password: %v", err)
			}
			server.assertMessages(t)

			assert.NoError(t, sendMessage(t, dbPath, sender))
			server.assertMessages(t, message)
		})
	}
}

// A local relay often offers STARTTLS with a self-signed certificate.
func TestSendOnLoopbackNeedsNoTLSConfiguration(t *testing.T) {
	server := &server{transport: startTLS}
	sender := &idemsmtp.Sender{Addr: server.start(t).Addr}
	assert.NoError(t, sendMessage(t, newDBPath(t), sender))
	server.assertMessages(t, message)
}
