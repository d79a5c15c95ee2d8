// Package smtpd is a loopback SMTP server for demonstrations and tests. It stores the messages
// that it accepts in memory, and injects the faults that its caller selects.
package smtpd

import (
	"errors"
	"io"
	"log"
	"net"
	"slices"
	"sync"

	"github.com/emersion/go-sasl"
	"github.com/emersion/go-smtp"
)

// A Phase is a point in an SMTP session at which the server calls its FaultFunc.
type Phase int

// The phases, in order.
const (
	Hello    Phase = iota
	Auth           // the argument is "username:password"
	Mail           // the argument is the sender
	Rcpt           // in this phase and the following ones, the argument is the recipient
	Received       // the final dot has arrived, and the message is not stored yet
	Stored         // the message is stored, and the reply is not sent yet
	Replied        // the reply to the final dot is sent
	Logout         // the connection has ended; the result is ignored
)

// A FaultFunc returns nil to continue the session, ErrDisconnect, or the result of NewRejection
// or NewFailure. Connections call it concurrently.
type FaultFunc func(phase Phase, argument string) error

// ErrDisconnect makes the server close the connection without a reply.
var ErrDisconnect = errors.New("smtpd: disconnect")

// NewRejection returns a fault that replies with code and the enhanced status of a policy rejection, X.7.1.
func NewRejection(code int) error {
	return &smtp.SMTPError{Code: code, EnhancedCode: smtp.EnhancedCode{code / 100, 7, 1}, Message: "rejected"}
}

// NewFailure returns a fault that replies with code and the enhanced status of a system failure, X.3.0.
func NewFailure(code int) error {
	return &smtp.SMTPError{Code: code, EnhancedCode: smtp.EnhancedCode{code / 100, 3, 0}, Message: "backend lost"}
}

// A Server listens on Addr until Close is called.
type Server struct {
	Addr string

	listener    net.Listener
	selectFault FaultFunc

	mu      sync.Mutex
	inboxes map[string][]string
}

// Start starts a server on an unused port. It accepts one recipient per message.
func Start(selectFault FaultFunc) (*Server, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	server := &Server{
		Addr:        listener.Addr().String(),
		listener:    listener,
		selectFault: selectFault,
		inboxes:     map[string][]string{},
	}
	smtpServer := smtp.NewServer(smtp.BackendFunc(func(conn *smtp.Conn) (smtp.Session, error) {
		session := &session{server: server, conn: conn.Conn()}
		return session, session.injectFault(Hello, "")
	}))
	smtpServer.AllowInsecureAuth = true
	smtpServer.MaxRecipients = 1
	smtpServer.ErrorLog = log.New(io.Discard, "", 0)
	go func() { _ = smtpServer.Serve(listener) }() // returns when the listener is closed
	return server, nil
}

// Close stops listening.
func (s *Server) Close() { _ = s.listener.Close() }

// Inbox returns the messages stored for address.
func (s *Server) Inbox(address string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.inboxes[address])
}

func (s *Server) storeMessage(address, message string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inboxes[address] = append(s.inboxes[address], message)
}

type session struct {
	server        *Server
	conn          net.Conn
	recipient     string
	storedMessage bool
}

func (s *session) injectFault(phase Phase, argument string) error {
	err := s.server.selectFault(phase, argument)
	if errors.Is(err, ErrDisconnect) {
		_ = s.conn.Close()
	}
	return err
}

func (s *session) AuthMechanisms() []string { return []string{sasl.Plain} }

func (s *session) Auth(string) (sasl.Server, error) {
	return sasl.NewPlainServer(func(_, username, password string) error {
		return s.injectFault(Auth, username+":"+password)
	}), nil
}

func (s *session) Mail(from string, _ *smtp.MailOptions) error { return s.injectFault(Mail, from) }

func (s *session) Rcpt(to string, _ *smtp.RcptOptions) error {
	s.recipient = to
	return s.injectFault(Rcpt, to)
}

func (s *session) Data(reader io.Reader) error {
	message, err := io.ReadAll(reader)
	if err != nil {
		return err
	}
	if err := s.injectFault(Received, s.recipient); err != nil {
		return err
	}
	s.server.storeMessage(s.recipient, string(message))
	s.storedMessage = true
	return s.injectFault(Stored, s.recipient)
}

// Reset is called after the reply to the final dot has been written.
func (s *session) Reset() {
	if s.storedMessage {
		s.storedMessage = false
		_ = s.injectFault(Replied, s.recipient)
	}
}

func (s *session) Logout() error {
	_ = s.injectFault(Logout, "")
	return nil
}
