package idemsmtp

import (
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/idem/idem"
)

func TestSendRejectsInvalidInputBeforeConnecting(t *testing.T) {
	validSender, stop := startFakeServer(t, fakeServer{"greeting": func(net.Conn) bool {
		t.Error("Send connected to the server")
		return false
	}})
	assertRejected := func(sender Sender, from string, to ...string) {
		t.Helper()
		_, err := sender.Send(t.Context(), from, to, smallMessage)
		if !errors.Is(err, idem.ErrNotDone) || strings.ContainsAny(err.Error(), "\r\n\x00") {
			t.Errorf("from %q to %q: got %q, expected ErrNotDone on one line", from, to, err)
		}
	}
	for _, invalidAddress := range []string{
		"a@b\r\nRSET", "a@b\n", "a@b\r", "a\x00@b", "a@b> NOTIFY=NEVER", "a@b c", "a\t@b", "a@b\u2028", "a@b\u0085",
		"a\xff@b", "\"a\r\n\"@b", `"a>"@b`, `"a\"@b`, "Ada <a@b>", "<a@b>", "a@b,c@d", "@b", "a@",
		strings.Repeat("a", 253) + "@b",
	} {
		assertRejected(*validSender, invalidAddress, testRecipients...)
		assertRejected(*validSender, testFrom, testRecipients[0], invalidAddress)
	}
	assertRejected(*validSender, testFrom)
	assertRejected(*validSender, testFrom, "")
	for _, invalidSender := range []Sender{
		{Hello: "a\r\nRSET"}, {Hello: "a b"}, {Password: "p"}, {Username: "a\x00b"}, {Timeout: -1},
		{MaxConnections: -1}, {IdleTimeout: -1},
	} {
		invalidSender.Addr = validSender.Addr
		assertRejected(invalidSender, testFrom, testRecipients...)
	}
	assertRejected(Sender{}, testFrom, testRecipients...)
	stop()
}
