package idemsmtp

import (
	"bufio"
	"bytes"
	"net/textproto"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestSendRejectsWhatServerCannotAcceptBeforeMail(t *testing.T) {
	for _, test := range []struct{ extension, msg, expectedCause string }{
		{"SIZE 10", "\n1234567\n", "11 bytes, and the server's SIZE limit is 10"},
		{"SIZE", "\nhé", "8BITMIME"},
		{"8BITMIME", "Subject: hé\n\nhi", "SMTPUTF8"},
		{"8BITMIME", "\n" + strings.Repeat("x", 999), "line 2 of msg has 999 bytes"},
		{"8BITMIME", "\n\x00", "NUL"},
	} {
		sender, stop := startFakeServer(t, fakeServer{"EHLO": offerExtensions(test.extension)})
		_, err := sender.Send(t.Context(), testFrom, testRecipients, []byte(test.msg))
		assert.ErrorIs(t, err, idem.ErrNotDone)
		assert.ErrorIs(t, err, ErrUndeliverable)
		assert.ErrorContains(t, err, test.expectedCause)
		assert.Equal(t, stop().countCommands("MAIL"), 0)
	}
}

func TestSendDeclaresSizeWithinLimit(t *testing.T) {
	for _, extension := range []string{"SIZE 10", "SIZE 0", "SIZE"} {
		sender, stop := startFakeServer(t, fakeServer{"EHLO": offerExtensions(extension)})
		_, err := sender.Send(t.Context(), testFrom, testRecipients, []byte("\n123456\n"))
		assert.NoError(t, err)
		assert.Equal(t, stop().commands[1], "MAIL FROM:<shop@example.com> SIZE=10")
	}
}

func TestWriteDotStuffedRoundTrips(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		msg := rapid.StringOf(rapid.SampledFrom([]rune(".\r\nxé"))).Draw(t, "msg")
		var encoded bytes.Buffer
		writer := bufio.NewWriter(&encoded)
		writeDotStuffed(writer, []byte(msg))
		writer.Flush()
		if strings.ContainsAny(strings.ReplaceAll(encoded.String(), "\r\n", ""), "\r\n") {
			t.Fatalf("bare CR or LF in %q", &encoded)
		}
		expected := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(msg)
		if expected != "" && !strings.HasSuffix(expected, "\n") {
			expected += "\n"
		}
		encoded.WriteString(".\r\n")
		decoded, err := textproto.NewReader(bufio.NewReader(&encoded)).ReadDotBytes()
		if err != nil || string(decoded) != expected {
			t.Fatalf("decoded %q with error %v, expected %q", decoded, err, expected)
		}
	})
}
