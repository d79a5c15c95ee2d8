package admin_test

import (
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/emersion/go-smtp"

	"github.com/idem/idem/internal/testsupport/assert"
)

// A disconnectingSession accepts a message and closes the connection without a reply.
type disconnectingSession struct {
	conn          net.Conn
	acceptedCount *atomic.Int32
}

func (disconnectingSession) Mail(string, *smtp.MailOptions) error { return nil }
func (disconnectingSession) Rcpt(string, *smtp.RcptOptions) error { return nil }
func (disconnectingSession) Reset()                               {}
func (disconnectingSession) Logout() error                        { return nil }

func (s disconnectingSession) Data(message io.Reader) error {
	_, err := io.Copy(io.Discard, message)
	s.acceptedCount.Add(1)
	return errors.Join(err, s.conn.Close())
}

// startDisconnectingServer starts an SMTP server that leaves every message in doubt, and returns its address.
func startDisconnectingServer(t *testing.T, acceptedCount *atomic.Int32) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	assert.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	server := smtp.NewServer(smtp.BackendFunc(func(conn *smtp.Conn) (smtp.Session, error) {
		return disconnectingSession{conn.Conn(), acceptedCount}, nil
	}))
	go func() { _ = server.Serve(listener) }() // returns when the listener is closed
	return listener.Addr().String()
}
