package idemsmtp

import (
	"errors"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestEnvelopeDeclaresOnlyRequiredExtensions(t *testing.T) {
	utf8Server := fakeServer{"EHLO": replyWith("250-hello\r\n250-smtputf8\r\n250 8BITMIME\r\n")}
	for _, test := range []struct{ from, to, msg, expectedMailCommand string }{
		{testFrom, "o'neil+%s@example.com", "hi", "MAIL FROM:<shop@example.com>"},
		{"", `"ada l"@[127.0.0.1]`, "hi", "MAIL FROM:<>"},
		{testFrom, "postmaster", "\nhé", "MAIL FROM:<shop@example.com> BODY=8BITMIME"},
		{testFrom, "postmaster", "hé", "MAIL FROM:<shop@example.com> BODY=8BITMIME"},
		{testFrom, "postmaster", "Subject: a\n hé", "MAIL FROM:<shop@example.com> BODY=8BITMIME SMTPUTF8"},
		{testFrom, "postmaster", "Subject: hé", "MAIL FROM:<shop@example.com> BODY=8BITMIME SMTPUTF8"},
		{testFrom, "zoë@bücher.example", "hi", "MAIL FROM:<shop@example.com> SMTPUTF8"},
	} {
		sender, stop := startFakeServer(t, utf8Server)
		sender.Hello = "shop.test"
		_, err := sender.Send(t.Context(), test.from, []string{test.to}, []byte(test.msg))
		assert.NoError(t, err)
		expected := []string{"EHLO shop.test", test.expectedMailCommand, "RCPT TO:<" + test.to + ">", "DATA", "QUIT"}
		assert.DeepEqual(t, stop().commands, expected)
	}
}

func TestSendDeliversToNobodyIfOneRecipientIsRejected(t *testing.T) {
	for address, expectedCode := range map[string]int{"gone@example.com": 550, "zoë@example.com": 0} {
		for _, extension := range []string{"8BITMIME", "PIPELINING"} {
			sender, stop := startFakeServer(t, fakeServer{
				"EHLO":                       offerExtensions(extension),
				"RCPT TO:<gone@example.com>": replyWith("550 unknown user\r\n"),
			})
			to := []string{"ada@example.com", address, "bob@example.com"}
			_, err := sender.Send(t.Context(), testFrom, to, smallMessage)
			assert.ErrorIs(t, err, idem.ErrNotDone)
			assert.Equal(t, extractReplyCode(err), expectedCode)
			if recipientErr, ok := errors.AsType[*RecipientError](err); !ok || recipientErr.Address != address {
				t.Errorf("got %v, expected a RecipientError for %s", err, address)
			}
			if commands := stop().commands; slices.Contains(commands, "DATA") {
				t.Errorf("got commands %q, expected no DATA", commands)
			}
		}
	}
}

func TestPipelinedSendClosesConnectionIfServerAcceptsDataWithoutRecipient(t *testing.T) {
	sender, stop := startFakeServer(t, fakeServer{
		"EHLO": offerExtensions("PIPELINING"), "RCPT": replyWith("550 unknown user\r\n"),
	})
	sender.Timeout = 5 * time.Second
	assert.ErrorIs(t, sendSmallMessage(t.Context(), sender), ErrUndeliverable)
	assert.NoError(t, sendSmallMessage(t.Context(), sender))
	received := stop()
	assert.Equal(t, received.countCommands("EHLO"), 2)
	assert.Equal(t, received.messageCount, 1)
}

func TestPipelinedSendDoesNotWaitForReplyToMail(t *testing.T) {
	sender, _ := startFakeServer(t, fakeServer{
		"EHLO": offerExtensions("PIPELINING"),
		"MAIL": sendNothing,
		"RCPT": sendNothing,
		"DATA": handler(func(client net.Conn) bool {
			return replyWith("250 ok\r\n250 ok\r\n")(client) && defaultHandlers["DATA"](client)
		}),
	})
	sender.Timeout = 5 * time.Second
	assert.NoError(t, sendSmallMessage(t.Context(), sender))
}
