package gomail_test

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/wneessen/go-mail"

	"github.com/idem/idem"
	"github.com/idem/idem/examples/internal/smtpd"
	"github.com/idem/idem/examples/recipes/gomail"
	"github.com/idem/idem/internal/testsupport/assert"
)

const email = "ada@example.com"

// A fixture is a server, a client for it, and one idempotency key.
type fixture struct {
	server        *smtpd.Server
	client        *mail.Client
	key           idem.Key
	faultDisabled atomic.Bool
}

func newFixture(t *testing.T, faultPhase smtpd.Phase, fault error) *fixture {
	t.Helper()
	f := &fixture{}
	var err error
	f.server, err = smtpd.Start(func(phase smtpd.Phase, _ string) error {
		if phase == faultPhase && !f.faultDisabled.Load() {
			return fault
		}
		return nil
	})
	assert.NoError(t, err)
	t.Cleanup(f.server.Close)

	addr := netip.MustParseAddrPort(f.server.Addr)
	f.client, err = mail.NewClient(addr.Addr().String(),
		mail.WithPort(int(addr.Port())), mail.WithTLSPolicy(mail.NoTLS),
		mail.WithSMTPAuth(mail.SMTPAuthPlain), mail.WithUsername("shop"), mail.WithPassword("secret"))
	assert.NoError(t, err)

	db := idem.New(idem.NewMemoryStore())
	t.Cleanup(func() { db.Close() })
	f.key = db.Scope("welcome-email", idem.Forever).Key("42")
	return f
}

func (f *fixture) sendWelcome(ctx context.Context, writeBody func(io.Writer) (int64, error)) (string, error) {
	return idem.Do(ctx, f.key, email, func(ctx context.Context) (string, error) {
		msg := mail.NewMsg()
		if err := errors.Join(msg.From("shop@example.com"), msg.To(email)); err != nil {
			return "", idem.NotDone(err)
		}
		msg.SetMessageIDWithValue(idem.Token(ctx) + "@example.com")
		msg.Subject("Welcome")
		msg.SetBodyWriter(mail.TypeTextPlain, writeBody)
		return gomail.Send(ctx, f.client, msg)
	})
}

func writeGreeting(w io.Writer) (int64, error) {
	n, err := io.WriteString(w, "Hello.")
	return int64(n), err
}

func TestSendDeliversOneMessageAfterAnyServerFault(t *testing.T) {
	type testCase struct {
		phase                                smtpd.Phase
		fault, expectedErr, expectedRetryErr error
	}
	cases := map[string]testCase{
		"no fault":             {},
		"451 4.7.1 at dot":     {smtpd.Received, smtpd.NewRejection(451), idem.ErrNotDone, nil},
		"554 5.7.1 at dot":     {smtpd.Received, smtpd.NewRejection(554), idem.ErrNotDone, nil},
		"354 at dot":           {smtpd.Stored, smtpd.NewRejection(354), idem.ErrInDoubt, idem.ErrInDoubt},
		"421 at dot":           {smtpd.Stored, smtpd.NewRejection(421), idem.ErrInDoubt, idem.ErrInDoubt},
		"451 4.3.0 at dot":     {smtpd.Stored, smtpd.NewFailure(451), idem.ErrInDoubt, idem.ErrInDoubt},
		"backend error at dot": {smtpd.Stored, io.ErrUnexpectedEOF, idem.ErrInDoubt, idem.ErrInDoubt},
		"lost reply":           {smtpd.Stored, smtpd.ErrDisconnect, idem.ErrInDoubt, idem.ErrInDoubt},
		"disconnect after 250": {smtpd.Replied, smtpd.ErrDisconnect, nil, nil},
	}
	phases := map[string]smtpd.Phase{"EHLO": smtpd.Hello, "AUTH": smtpd.Auth, "MAIL": smtpd.Mail, "RCPT": smtpd.Rcpt}
	for name, phase := range phases {
		cases["450 at "+name] = testCase{phase, smtpd.NewRejection(450), idem.ErrNotDone, nil}
		cases["disconnect at "+name] = testCase{phase, smtpd.ErrDisconnect, idem.ErrNotDone, nil}
	}
	for name, test := range cases {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, test.phase, test.fault)
			_, err := f.sendWelcome(t.Context(), writeGreeting)
			assert.ErrorIs(t, err, test.expectedErr)

			f.faultDisabled.Store(true)
			reply, err := f.sendWelcome(t.Context(), writeGreeting)
			assert.ErrorIs(t, err, test.expectedRetryErr)
			if err == nil {
				assert.Contains(t, reply, "queued")
			}
			assert.Equal(t, len(f.server.Inbox(email)), 1)
		})
	}
}

func TestSendDoesNotDeliverPartialMessage(t *testing.T) {
	f := newFixture(t, smtpd.Hello, nil)
	failToWrite := func(io.Writer) (int64, error) { return 0, errors.New("template not found") }
	_, err := f.sendWelcome(t.Context(), failToWrite)
	assert.ErrorIs(t, err, idem.ErrNotDone)

	_, err = f.sendWelcome(t.Context(), writeGreeting)
	assert.NoError(t, err)
	assert.Equal(t, len(f.server.Inbox(email)), 1)
}

func TestSendIsNotDoneWhenServerIsDown(t *testing.T) {
	f := newFixture(t, smtpd.Hello, nil)
	f.server.Close()
	_, err := f.sendWelcome(t.Context(), writeGreeting)
	assert.ErrorIs(t, err, idem.ErrNotDone)
}
