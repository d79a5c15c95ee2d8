package smtp_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/emersion/go-sasl"
	"github.com/emersion/go-smtp"

	"github.com/idem/idem/idemsmtp"
	"github.com/idem/idem/internal/testsupport/assert"
)

const (
	plaintext   = "plaintext"
	startTLS    = "STARTTLS"
	implicitTLS = "implicit TLS"

	username = "shop"
	password = "s3cret pässword"
)

// errDisconnect is the fault that closes the connection without a reply.
var errDisconnect = errors.New("disconnect")

// newReply returns a fault that replies with code and the enhanced status X.subject.detail.
func newReply(code, subject, detail int) error {
	return &smtp.SMTPError{Code: code, EnhancedCode: smtp.EnhancedCode{code / 100, subject, detail}, Message: "no"}
}

// A server returns fault once, at faultPhase. The phases are EHLO, AUTH, MAIL and RCPT; "dot", before
// the message is stored; "stored", before the reply to the dot; and "replied", after that reply.
type server struct {
	transport     string
	authMechanism string
	faultPhase    string
	fault         error

	mu       sync.Mutex
	messages []string
}

// start starts s for the duration of t, and returns a Sender that is configured for it.
func (s *server) start(t *testing.T) *idemsmtp.Sender {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	assert.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	sender := &idemsmtp.Sender{Addr: listener.Addr().String(), ImplicitTLS: s.transport == implicitTLS}
	t.Cleanup(sender.CloseIdleConnections)
	if s.authMechanism != "" {
		sender.Username = username
		sender.Password = password
	}
	smtpServer := smtp.NewServer(smtp.BackendFunc(func(conn *smtp.Conn) (smtp.Session, error) {
		session := &session{server: s, conn: conn}
		return session, session.injectFault("EHLO")
	}))
	smtpServer.ErrorLog = log.New(io.Discard, "", 0)
	smtpServer.EnableSMTPUTF8 = true
	smtpServer.AllowInsecureAuth = s.transport == plaintext
	if s.transport != plaintext {
		httpsServer := httptest.NewTLSServer(nil) // only for its certificate, which is valid for 127.0.0.1
		httpsServer.Close()
		smtpServer.TLSConfig = &tls.Config{Certificates: httpsServer.TLS.Certificates}
		sender.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
		sender.TLS.RootCAs.AddCert(httpsServer.Certificate())
	}
	if s.transport == implicitTLS {
		listener = tls.NewListener(listener, smtpServer.TLSConfig)
	}
	go func() { _ = smtpServer.Serve(listener) }() // returns when the listener is closed
	return sender
}

func (s *server) assertMessages(t *testing.T, expected ...string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	assert.DeepEqual(t, s.messages, expected)
}

type session struct {
	*server
	conn          *smtp.Conn
	authenticated bool
	storedMessage bool
}

func (s *session) injectFault(phase string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if phase != s.faultPhase {
		return nil
	}
	s.faultPhase = ""
	if errors.Is(s.fault, errDisconnect) {
		s.conn.Conn().Close()
	}
	return s.fault
}

func (s *session) AuthMechanisms() []string { return strings.Fields(s.authMechanism) }

func (s *session) Auth(mechanism string) (sasl.Server, error) {
	switch {
	case mechanism != s.authMechanism:
		return nil, smtp.ErrAuthUnknownMechanism
	case mechanism == sasl.Login:
		return &loginServer{checkCredentials: s.checkCredentials}, nil
	}
	return sasl.NewPlainServer(s.checkCredentials), nil
}

func (s *session) checkCredentials(_, actualUsername, actualPassword string) error {
	s.authenticated = actualUsername == username && actualPassword == password
	if !s.authenticated {
		return smtp.ErrAuthFailed
	}
	return s.injectFault("AUTH")
}

func (s *session) Mail(string, *smtp.MailOptions) error {
	if s.authMechanism != "" && !s.authenticated {
		return smtp.ErrAuthRequired
	}
	return s.injectFault("MAIL")
}

func (s *session) Rcpt(string, *smtp.RcptOptions) error { return s.injectFault("RCPT") }

func (s *session) Data(reader io.Reader) error {
	body, err := io.ReadAll(reader)
	if err != nil {
		return err
	}
	if err := s.injectFault("dot"); err != nil {
		return err
	}
	s.mu.Lock()
	s.messages = append(s.messages, string(body))
	s.storedMessage = true
	s.mu.Unlock()
	return s.injectFault("stored")
}

// Reset is called after the reply to the final dot has been written.
func (s *session) Reset() {
	if s.storedMessage {
		_ = s.injectFault("replied")
	}
}

func (s *session) Logout() error { return nil }

// A loginServer is the server side of AUTH LOGIN, which go-sasl lacks.
type loginServer struct {
	checkCredentials sasl.PlainAuthenticator
	responses        []string
}

func (l *loginServer) Next(response []byte) (challenge []byte, done bool, err error) {
	l.responses = append(l.responses, string(response))
	switch len(l.responses) {
	case 1:
		return []byte("Username:"), false, nil
	case 2:
		return []byte("Password:"), false, nil
	}
	return nil, true, l.checkCredentials("", l.responses[1], l.responses[2])
}
