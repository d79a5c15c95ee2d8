package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/emersion/go-smtp"
	"github.com/wneessen/go-mail"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsmtp"
)

const (
	mailRoundTrip = 20 * time.Millisecond
	mailFrom      = "shop@example.com"
	mailTo        = "ada@example.com"
)

// mailBenchmarks compares the two clients on one connection each. go-mail has its default settings, and no store.
func mailBenchmarks() []benchmark {
	return []benchmark{{workload: first1, subject: idemMailSystem, baseline: goMailSystem}}
}

var idemMailSystem = system{"Mail through idemsmtp and Do on bbolt, 20 ms round trip", func(f *fixture) callFunc {
	scope := ordersScope(boltStore.open(f))
	sender := &idemsmtp.Sender{Addr: f.startMailServer().String(), MaxConnections: 1}
	f.addCleanup(func() error {
		sender.CloseIdleConnections()
		return nil
	})
	return func(key string) (receipt, error) {
		return idem.Do(f.ctx, scope.Key(key), f.order, func(ctx context.Context) (receipt, error) {
			msg := fmt.Appendf(nil, "From: %s\nTo: %s\nSubject: %s\n\nHello.\n", mailFrom, mailTo, key)
			_, err := sender.Send(ctx, mailFrom, []string{mailTo}, msg)
			return f.receipt, err
		})
	}
}}

var goMailSystem = system{"go-mail on one reused connection", func(f *fixture) callFunc {
	addr := f.startMailServer()
	client := must(mail.NewClient(addr.IP.String(), mail.WithPort(addr.Port), mail.WithTLSPolicy(mail.NoTLS)))
	mustSucceed(client.DialWithContext(f.ctx))
	f.addCleanup(client.Close)
	return func(key string) (receipt, error) {
		msg := mail.NewMsg()
		mustSucceed(msg.From(mailFrom))
		mustSucceed(msg.To(mailTo))
		msg.Subject(key)
		msg.SetBodyString(mail.TypeTextPlain, "Hello.")
		return f.receipt, client.Send(msg)
	}
}}

// startMailServer starts an SMTP server that counts each message as an execution of the operation.
func (f *fixture) startMailServer() *net.TCPAddr {
	listener := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	server := smtp.NewServer(smtp.BackendFunc(func(*smtp.Conn) (smtp.Session, error) { return mailSession{f}, nil }))
	go func() { _ = server.Serve(delayingListener{listener}) }() // returns when the listener is closed
	f.addCleanup(listener.Close)
	return net.TCPAddrFromAddrPort(must(netip.ParseAddrPort(listener.Addr().String())))
}

type mailSession struct{ fixture *fixture }

func (mailSession) Mail(string, *smtp.MailOptions) error { return nil }

func (mailSession) Rcpt(string, *smtp.RcptOptions) error { return nil }

func (mailSession) Reset() {}

func (mailSession) Logout() error { return nil }

func (s mailSession) Data(message io.Reader) error {
	s.fixture.executionCount.Add(1)
	_, err := io.Copy(io.Discard, message)
	return err
}

// A delayingListener simulates a network: what the server writes arrives mailRoundTrip later.
type delayingListener struct{ net.Listener }

func (l delayingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	previous := make(chan struct{})
	close(previous)
	return &delayingConn{Conn: conn, lastDelivered: previous}, nil
}

type delayingConn struct {
	net.Conn
	lastDelivered chan struct{} // closed when the last write has been delivered, which keeps writes in order
}

func (c *delayingConn) Write(data []byte) (int, error) {
	pending := slices.Clone(data)
	previous := c.lastDelivered
	delivered := make(chan struct{})
	c.lastDelivered = delivered
	time.AfterFunc(mailRoundTrip, func() {
		defer close(delivered)
		<-previous
		_, _ = c.Conn.Write(pending) // the client reports a broken connection
	})
	return len(data), nil
}

func (c *delayingConn) Close() error {
	<-c.lastDelivered
	return c.Conn.Close()
}
