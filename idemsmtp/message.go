package idemsmtp

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

const maxLineBytes = 998 // RFC 5321, section 4.5.3.1.6, without the CRLF

var errNoSMTPUTF8 = errors.New("the address is not ASCII, and the server does not offer SMTPUTF8")

// A message is the arguments of Send, and what they require of a server.
type message struct {
	from string
	to   []string
	data []byte

	byteCount     int // with CRLF line endings
	has8BitHeader bool
	has8BitData   bool
}

// newMessage returns an error if no server can accept the message.
func newMessage(from string, to []string, data []byte) (*message, error) {
	if err := validateRecipients(to); err != nil {
		return nil, err
	}
	m := &message{from: from, to: to, data: data}
	isHeader := true
	lineNumber := 0
	for line := range splitLines(data) {
		lineNumber++
		if len(line) > maxLineBytes {
			return nil, fmt.Errorf("line %d of msg has %d bytes, and the limit is %d; fold a header, or encode the "+
				"body as quoted-printable", lineNumber, len(line), maxLineBytes)
		}
		if bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("line %d of msg contains a NUL byte; encode the body as base64", lineNumber)
		}
		isHeader = isHeader && isHeaderLine(line)
		if bytes.ContainsFunc(line, isNonASCII) {
			m.has8BitData = true
			m.has8BitHeader = m.has8BitHeader || isHeader
		}
		m.byteCount += len(line) + len("\r\n")
	}
	return m, nil
}

// isHeaderLine reports whether line can start or continue a header field. Servers take any other as the body's start.
func isHeaderLine(line []byte) bool {
	return bytes.IndexByte(line, ':') > 0 || bytes.IndexAny(line, " \t") == 0
}

// checkExtensions returns an error if a server with these extensions cannot accept m.
func (m *message) checkExtensions(offered extensions) error {
	if sizeLimit := offered.parseSizeLimit(); sizeLimit > 0 && m.byteCount > sizeLimit {
		return fmt.Errorf("msg has %d bytes, and the server's SIZE limit is %d", m.byteCount, sizeLimit)
	}
	if offered.has("SMTPUTF8") { // which implies 8BITMIME
		return nil
	}
	nonASCIIIndex := slices.IndexFunc(m.to, containsNonASCII)
	switch {
	case nonASCIIIndex >= 0:
		return &RecipientError{Address: m.to[nonASCIIIndex], Err: errNoSMTPUTF8}
	case containsNonASCII(m.from):
		return fmt.Errorf("sender %q: %w", m.from, errNoSMTPUTF8)
	case m.has8BitHeader:
		return errors.New("a header of msg is not ASCII, and the server does not offer SMTPUTF8; " +
			"encode it with mime.QEncoding")
	case m.has8BitData && !offered.has("8BITMIME"):
		return errors.New("the body of msg is not ASCII, and the server does not offer 8BITMIME; " +
			"encode it as quoted-printable")
	}
	return nil
}

// buildMailCommand returns the MAIL command for m, which has passed checkExtensions.
func (m *message) buildMailCommand(offered extensions) string {
	command := "MAIL FROM:<" + m.from + ">"
	if offered.has("SIZE") {
		command += " SIZE=" + strconv.Itoa(m.byteCount)
	}
	if m.has8BitData && offered.has("8BITMIME") {
		command += " BODY=8BITMIME"
	}
	if m.has8BitHeader || containsNonASCII(m.from) || slices.ContainsFunc(m.to, containsNonASCII) {
		command += " SMTPUTF8"
	}
	return command
}

func isNonASCII(r rune) bool { return r >= utf8.RuneSelf }

func containsNonASCII(text string) bool { return strings.ContainsFunc(text, isNonASCII) }

// splitLines yields the lines of data without their endings. A bare CR or LF also ends a line, so that no
// server can find a final dot inside data; textproto's DotWriter passes a bare CR through.
func splitLines(data []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for line := range bytes.Lines(data) {
			line = bytes.TrimSuffix(line, []byte("\n"))
			line = bytes.TrimSuffix(line, []byte("\r"))
			for part := range bytes.SplitSeq(line, []byte("\r")) {
				if !yield(part) {
					return
				}
			}
		}
	}
}

// writeDotStuffed writes data with CRLF after each line and with leading dots doubled. The caller gets any
// write error from writer.Flush.
func writeDotStuffed(writer *bufio.Writer, data []byte) {
	for line := range splitLines(data) {
		if bytes.HasPrefix(line, []byte(".")) {
			_ = writer.WriteByte('.')
		}
		_, _ = writer.Write(line)
		_, _ = writer.WriteString("\r\n")
	}
}
