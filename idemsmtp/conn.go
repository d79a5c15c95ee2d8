package idemsmtp

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/textproto"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
)

const (
	maxReplyBytes     = 64 << 10
	maxReplyLineBytes = 16 << 10
	writeChunkBytes   = 64 << 10
)

const (
	codeChallenge = 334
	codeClosing   = 421
	codeTooLarge  = 552
)

// A replyClass is the first digit of a reply code (RFC 5321, section 4.2.1).
type replyClass int

const (
	classNone         replyClass = 0 // matches no reply
	classCompletion   replyClass = 2
	classIntermediate replyClass = 3
)

// replyLinePattern captures the code, the separator ("-" if more lines follow) and the text.
var replyLinePattern = regexp.MustCompile(`^([1-5]\d\d)(?:([ -])(.*?))?\r?\n$`)

// A conn sends commands and reads replies, with limits on their duration and size. It replaces
// net/smtp, which has no such limits and discards the reply that a Receipt contains.
type conn struct {
	tcpSocket net.Conn // closing it interrupts any wait, from any goroutine
	socket    net.Conn // tcpSocket, or TLS on top of it
	reader    *bufio.Reader
	timeout   time.Duration

	settings   sessionSettings
	extensions extensions
	needsReset bool // the last transaction failed, so the next one starts with RSET
}

func newConn(socket net.Conn, timeout time.Duration) *conn {
	reader := bufio.NewReaderSize(socket, maxReplyLineBytes)
	return &conn{tcpSocket: socket, socket: socket, reader: reader, timeout: timeout}
}

func (c *conn) close() { _ = c.tcpSocket.Close() }

// upgradeToTLS performs the TLS handshake, and discards any plaintext that is still buffered.
func (c *conn) upgradeToTLS(config *tls.Config) error {
	tlsSocket := tls.Client(c.socket, config)
	c.socket = tlsSocket
	c.reader.Reset(tlsSocket)
	c.setDeadline(c.timeout)
	if err := tlsSocket.Handshake(); err != nil {
		return fmt.Errorf("TLS: %w", err)
	}
	return nil
}

// setDeadline makes the following reads and writes fail once timeout has elapsed.
func (c *conn) setDeadline(timeout time.Duration) {
	// This fails only on a closed socket, which the next read or write reports.
	_ = c.socket.SetDeadline(time.Now().Add(timeout))
}

// Write renews the deadline for each chunk of data, so that c.timeout does not limit the size of a message.
func (c *conn) Write(data []byte) (int, error) {
	total := 0
	for total < len(data) {
		c.setDeadline(c.timeout)
		n, err := c.socket.Write(data[total:min(total+writeChunkBytes, len(data))])
		total += n
		if err != nil {
			return total, err
		}
	}
	return total, nil
}

// sendCommand sends line, and returns the reply as expectReply does.
func (c *conn) sendCommand(expected replyClass, line string) (Receipt, error) {
	if _, err := io.WriteString(c, line+"\r\n"); err != nil {
		return Receipt{}, err
	}
	return c.expectReply(expected)
}

// quit sends QUIT and closes c. It does not read the reply, which would only delay storing the outcome.
func (c *conn) quit() {
	c.timeout = time.Second
	_, _ = io.WriteString(c, "QUIT\r\n")
	c.close()
}

// expectReply reads a reply, and returns an error unless it is of the expected class. The error
// is a *textproto.Error only for a complete, well-formed 4xx or 5xx reply. The code of any other
// unexpected reply is returned with the error.
func (c *conn) expectReply(expected replyClass) (Receipt, error) {
	code, text, err := c.readReply()
	switch {
	case err != nil:
		return Receipt{}, err
	case code >= 400:
		return Receipt{}, &textproto.Error{Code: code, Msg: text}
	case replyClass(code/100) != expected:
		return Receipt{Code: code}, fmt.Errorf("unexpected reply %d %.200q", code, text)
	}
	return Receipt{Code: code, Reply: text}, nil
}

// readReply reads all lines of one reply, and joins their text with "\n".
func (c *conn) readReply() (code int, text string, err error) {
	c.setDeadline(c.timeout)
	var lines []string
	replyBytes := 0
	for {
		line, err := c.reader.ReadSlice('\n')
		replyBytes += len(line)
		switch {
		case replyBytes > maxReplyBytes:
			return 0, "", fmt.Errorf("reply is too long; the limit is %d bytes", maxReplyBytes)
		case errors.Is(err, bufio.ErrBufferFull):
			return 0, "", fmt.Errorf("reply line is too long; the limit is %d bytes", maxReplyLineBytes)
		case errors.Is(err, io.EOF):
			return 0, "", fmt.Errorf("server closed the connection: %w", err)
		case err != nil:
			return 0, "", err
		}
		match := replyLinePattern.FindStringSubmatch(string(line))
		if match == nil {
			return 0, "", fmt.Errorf("malformed reply %.200q", line)
		}
		lineCode, _ := strconv.Atoi(match[1]) // the pattern admits only digits
		if code != 0 && lineCode != code {
			return 0, "", fmt.Errorf("malformed reply %.200q; expected code %d on every line", line, code)
		}
		code = lineCode
		lines = append(lines, sanitizeText(match[3]))
		if match[2] != "-" {
			return code, strings.Join(lines, "\n"), nil
		}
	}
}

// sanitizeText replaces control characters, so that text is safe to print, and invalid UTF-8,
// so that a Receipt that contains text can be stored.
func sanitizeText(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// checkNoPendingReply returns an error if the server has sent an unsolicited reply or closed the
// connection. Detected before the final dot, either one proves that nothing was sent. After it, the
// closed connection would leave the key in doubt, and the reply would be taken for the reply to the dot.
func (c *conn) checkNoPendingReply() error {
	c.setDeadline(time.Millisecond)
	if _, err := c.reader.Peek(1); errors.Is(err, os.ErrDeadlineExceeded) {
		return nil
	}
	_, err := c.expectReply(classNone)
	return err
}
