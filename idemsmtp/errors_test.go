package idemsmtp

import (
	"errors"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestSendClassifiesNegativeReplies(t *testing.T) {
	for _, test := range []struct {
		phase, reply    string
		expectedClass   error // nil if the failure is transient
		blamesRecipient bool
	}{
		{"RCPT", "550 5.1.1 <a@example.com>: User unknown in relay recipient table", ErrUndeliverable, true},
		{"RCPT", "550 <relay@example.com> does not exist", ErrUndeliverable, true},
		{"RCPT", "550 5.4.1 Recipient address rejected: Access denied", ErrUndeliverable, true},
		{"RCPT", "552 5.2.2 over quota", ErrUndeliverable, true},
		{"RCPT", "452 4.2.2 over quota", nil, true},
		{"RCPT", "450 4.7.1 greylisted", nil, true},
		{"RCPT", "421 closing", ErrSession, false},
		{"RCPT", "452 later", ErrSession, false},
		{"RCPT", "451 4.7.1 rate limit exceeded", ErrSession, false},
		{"RCPT", "554 5.7.1 Relay access denied", ErrSession, false},
		{"RCPT", "550 relaying denied", ErrSession, false},
		{"RCPT", "553 5.7.1 Sender address rejected: not owned by user", ErrSession, false},
		{"RCPT", "530 5.7.0 log in first", ErrSession, false},
		{"greeting", "554 no service", ErrSession, false},
		{"MAIL", "550 no", ErrSession, false},
		{"MAIL", "552 5.3.4 too big", ErrUndeliverable, false},
		{"dot", "554 5.7.1 spam", ErrUndeliverable, false},
		{"dot", "550 5.4.5 Daily user sending limit exceeded", ErrSession, false},
		{"dot", "554 Message rejected: Email address is not verified", ErrSession, false},
		{"dot", "451 4.7.1 greylisted", nil, false},
	} {
		t.Run(test.phase+" "+test.reply, func(t *testing.T) {
			sender, _ := startFakeServer(t, fakeServer{test.phase: replyWith(test.reply + "\r\n")})
			err := sendSmallMessage(t.Context(), sender)
			assert.ErrorIs(t, err, idem.ErrNotDone)
			for _, class := range []error{ErrUndeliverable, ErrSession} {
				assert.Equal(t, errors.Is(err, class), errors.Is(test.expectedClass, class))
			}
			_, blamesRecipient := errors.AsType[*RecipientError](err)
			assert.Equal(t, blamesRecipient, test.blamesRecipient)
		})
	}
}
