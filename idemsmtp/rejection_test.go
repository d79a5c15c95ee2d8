package idemsmtp

import (
	"errors"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestIsRejectionSeparatesDecisionsFromServerFailures(t *testing.T) {
	for _, test := range []struct {
		code     int
		text     string
		expected bool
	}{
		{450, "mailbox busy", true},
		{450, "4.2.0 greylisted", true},
		{451, "4.7.1 try again later", true},
		{451, "4.3.2 system not accepting messages", true},
		{452, "4.3.1 insufficient storage", true},
		{454, "throttling failure: sending rate exceeded", true},
		{550, "rejected as spam", true},
		{550, "5.4.5 daily limit exceeded", true},
		{552, "5.3.4 message too big", true},
		{554, "message rejected: address is not verified", true},
		{554, "5.7.1 DMARC check failed", true},
		{554, "5.6.0\ninvalid header", true},
		{554, "5.4.6 routing loop", true},

		{0, "", false},
		{250, "5.7.1 ok", false},
		{354, "continue", false},
		{421, "shutting down", false},
		{421, "4.7.0 closing connection", false},
		{420, "read timeout", false},
		{451, "local error in processing", false},
		{451, "4.0.0 try again", false},
		{451, "4.3.0 queue file write error", false},
		{451, "4.4.2 connection lost", false},
		{451, "4.7.1.9 did not reply", false}, // an IP address is not a status code
		{450, "4.4.1 no reply from backend", false},
		{550, "5.3.0 internal problem", false},
		{554, "5.0.0 Error: transaction failed: EOF", false},
		{554, "5.4.7 delivery time expired", false},
		{554, "forwarding failed", false},
		{554, "backend timed out", false},
		{554, "5.0.0 no", false},
		{554, "service unavailable", false},
		{554, "backend refused the connection", false},
		{450, "upstream timed out", false},
		{550, "connection reset by peer", false},
		{503, "5.5.1 bad sequence of commands", false},
	} {
		if actual := IsRejection(test.code, test.text, 1); actual != test.expected {
			t.Errorf("IsRejection(%d, %q, 1) = %t, expected %t", test.code, test.text, actual, test.expected)
		}
	}
}

func TestSendLeavesDoubtIfReplyToFinalDotIsAboutOneOfSeveralRecipients(t *testing.T) {
	for reply, isRejectedForAll := range map[string]bool{
		"550 5.1.1 <bob@example.com> does not exist": false,
		"452 4.2.2 try again later":                  false,
		"550 mailbox unavailable":                    false,
		"550 5.7.1 recipient refuses this sender":    false,
		"550 5.7.1 rejected as spam":                 true,
		"552 5.3.4 message too big":                  true,
	} {
		t.Run(reply, func(t *testing.T) {
			sender, stop := startFakeServer(t, fakeServer{"dot": replyWith(reply + "\r\n")})
			defer stop()
			_, err := sender.Send(t.Context(), testFrom, []string{"ada@example.com", "bob@example.com"}, []byte("\nhi"))
			assert.ErrorContains(t, err, reply[:3])
			assert.Equal(t, errors.Is(err, idem.ErrNotDone), isRejectedForAll)

			_, err = sender.Send(t.Context(), testFrom, []string{"bob@example.com"}, []byte("\nhi"))
			assert.ErrorIs(t, err, idem.ErrNotDone)
		})
	}
}
