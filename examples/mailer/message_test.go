package main

import (
	"bytes"
	"io"
	"mime"
	"mime/quotedprintable"
	"net/mail"
	"strings"
	"testing"

	"github.com/idem/idem/internal/testsupport/assert"
)

func TestRenderedMessageRoundTrips(t *testing.T) {
	subject := strings.Repeat("Grüße ", 100) + "!"
	body := "Dear reader: héllo\n.\n" + strings.Repeat("long ", 300) + "line\n"
	msg, err := parseMessage("\nfrom: Café, Ltd <news@example.com>\nTo: you\nMessage-ID: <old@example.com>\n" +
		"Subject: " + subject + "\n \n" + body)
	assert.NoError(t, err)
	to := recipient{name: "Zoë\r\nBcc: x@example.com", address: `"z e"@example.com`}
	rendered := msg.render(to, "token")
	for line := range bytes.Lines(rendered) {
		if len(line) > 998 || bytes.ContainsFunc(line, func(r rune) bool { return r > '~' }) {
			t.Errorf("line is longer than 998 bytes or is not ASCII: %q", line)
		}
	}

	parsed, err := mail.ReadMessage(bytes.NewReader(rendered))
	assert.NoError(t, err)
	for name, expected := range map[string]string{
		"From":       "Café, Ltd <news@example.com>",
		"To":         to.name + " <" + to.address + ">",
		"Subject":    subject,
		"Message-Id": "<token@example.com>",
	} {
		value, err := new(mime.WordDecoder).DecodeHeader(strings.Join(parsed.Header[name], ", "))
		assert.NoError(t, err)
		assert.Equal(t, value, expected)
	}
	decodedBody, err := io.ReadAll(quotedprintable.NewReader(parsed.Body))
	assert.NoError(t, err)
	assert.Equal(t, strings.ReplaceAll(string(decodedBody), "\r\n", "\n"), body)
}

func TestParseMessageRemovesPerCopyFieldsAndEncodesSavedMail(t *testing.T) {
	references := strings.TrimSpace(strings.Repeat("<0123456789012345678901234567890123456789@example.com> ", 30))
	for _, field := range []string{"Content-Transfer-Encoding: 8bit", "Content-Type: text/plain; charset=iso-8859-1"} {
		msg, err := parseMessage("Received: by x\nDelivered-To: me@example.com\nDKIM-Signature: v=1\nARC-Seal: i=1\n" +
			"From: a@example.com\nSubject: s\nReferences: " + strings.ReplaceAll(references, " ", "\n ") + "\n" +
			field + "\n\nHällo\n")
		assert.NoError(t, err)
		parsed, err := mail.ReadMessage(strings.NewReader(msg.text))
		assert.NoError(t, err)
		assert.Equal(t, len(parsed.Header), 6)
		assert.Equal(t, parsed.Header.Get("References"), references)
		assert.Equal(t, parsed.Header.Get("Content-Type"), "text/plain; charset=utf-8")
		assert.Contains(t, msg.text, "H=C3=A4llo")
		if strings.Contains(msg.text, references[:200]) {
			t.Errorf("References is not folded:\n%s", msg.text)
		}
	}
}

func TestParseMessagePreservesEncodedBody(t *testing.T) {
	const body = "--b\n\na=3Db\n--b--\n"
	for _, field := range []string{
		"Content-Type: multipart/mixed; boundary=b",
		"Content-Transfer-Encoding: quoted-printable",
	} {
		msg, err := parseMessage("From: a@example.com\nSubject: s\n" + field + "\n\n" + body)
		assert.NoError(t, err)
		assert.Contains(t, msg.text, field)
		_, actualBody, _ := strings.Cut(msg.text, "\n\n")
		assert.Equal(t, actualBody, body)
	}
}

func TestParseMessageErrorNamesCause(t *testing.T) {
	const header = "From: a@example.com\nSubject: s\n"
	for _, test := range []struct{ text, expectedCause string }{
		{"", "no text"},
		{header + "Hello\n", "blank line"},
		{header + "Hello\n\nBye\n", "blank line"},
		{header + "Dear all: hello\n\nBye\n", "is not a header name"},
		{"Subject: s\n\nHello\n", "no From"},
		{"From: me\nSubject: s\n\nHello\n", "From line"},
		{header + "Bcc: b@example.com\n\nHi\n", "Bcc"},
		{header + "\nCaf\xe9\n", "UTF-8"},
		{header + "Content-Type: text/\n\nHello", "Content-Type"},
	} {
		_, err := parseMessage(test.text)
		assert.ErrorContains(t, err, test.expectedCause)
	}
}

func TestParseMessageKeepsNamesAndRemovesEnvelopeOfSavedMail(t *testing.T) {
	msg, err := parseMessage("From me@example.com Fri Jan  8 11:00:00 2027\nEnvelope-To: private@example.com\n" +
		"Resent-Bcc: private@example.com\nFrom: Example (UK) Ltd <a@example.com>\nSubject: s\n" +
		"Reply-To: Zoë <z@example.com>, b@example.com\n\nHello\n")
	assert.NoError(t, err)
	assert.Contains(t, msg.text, `From: "Example (UK) Ltd" <a@example.com>`)
	assert.Contains(t, msg.text, "Reply-To: =?utf-8?q?Zo=C3=AB?= <z@example.com>, <b@example.com>")
	assert.Equal(t, strings.Contains(msg.text, "private@"), false)
}
