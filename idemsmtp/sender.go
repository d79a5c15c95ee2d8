// Package idemsmtp sends mail from inside the function of an [idem.Do] call.
//
// An SMTP server accepts a message at one point: the final dot, which is the line that ends
// the DATA command. The type of an error does not show whether it occurred before or after
// that point, so [Sender.Send] tracks it, and marks an error with [idem.NotDone] only if the
// server cannot have accepted the message.
package idemsmtp

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/idem/idem"
)

const (
	defaultTimeout        = time.Minute
	defaultIdleTimeout    = 15 * time.Second
	defaultMaxConnections = 16

	// A timeout after the final dot leaves the key in doubt, so that reply gets the long
	// timeout of RFC 5321, section 4.5.3.2.6.
	defaultFinalDotTimeout = 10 * time.Minute
)

// A Sender sends mail through one SMTP server. Only Addr is required. It is safe for concurrent use,
// may be copied, and does not have to be closed.
//
// Connections are reused. All Senders with the same Addr, Username and MaxConnections share one pool, and
// a connection is reused only with the credentials and TLS settings with which it was opened.
//
// The connection uses TLS and verifies the server's certificate, unless the server
// has a loopback address and the Sender is not configured for TLS.
type Sender struct {
	// Addr is the server's host:port.
	Addr string

	// Username and Password, if set, are sent with AUTH PLAIN, or with AUTH
	// LOGIN if the server supports only that.
	Username, Password string

	// Token, if set, returns an OAuth 2.0 access token, which is sent with AUTH XOAUTH2 in place of
	// Password. Every Send calls it, so it should return a cached token until that expires.
	Token func(ctx context.Context) (string, error)

	// TLS replaces the default configuration, and requires TLS on a loopback address too.
	// ServerName defaults to the host in Addr. On any other address, InsecureSkipVerify is
	// rejected unless VerifyConnection or VerifyPeerCertificate is set.
	TLS *tls.Config

	// ImplicitTLS starts TLS on connecting instead of with STARTTLS.
	// Port 465 implies it.
	ImplicitTLS bool

	// Hello is the host name sent with EHLO. The default is the name of this host.
	Hello string

	// Timeout limits each wait for the server. The default is one minute, and ten
	// minutes for the reply to the final dot. The context limits the whole call.
	Timeout time.Duration

	// MaxConnections limits the open connections; further calls of Send wait. The default is 16.
	MaxConnections int

	// IdleTimeout is how long an unused connection stays open. The default is 15 seconds.
	IdleTimeout time.Duration
}

// A Receipt is the reply with which the server accepted a message.
type Receipt struct {
	Code  int    // normally 250
	Reply string // the reply's text, which often contains a queue ID
}

// Send sends msg, a complete message with its headers, to every address in to. If one of them
// is rejected, it sends to none. Addresses have no display name, as in "ada@example.com"; an
// empty from is the null sender of bounce messages. Lines of msg may end in CRLF, LF or CR, and
// are sent with CRLF.
//
// There are three outcomes:
//   - The server accepted the message: Send returns a Receipt, even if the connection fails afterwards.
//   - An error occurred before the final dot, or the reply to the dot satisfies [IsRejection]: the
//     error is marked with [idem.NotDone]. Unless it is transient, it also matches [ErrUndeliverable]
//     or [ErrSession].
//   - The final dot got no reply, or any other reply, such as 421 or "451 4.3.0": the error is
//     unmarked, which leaves the key in doubt.
//
// An error caused by a 4xx or 5xx reply wraps a [*textproto.Error]. Canceling ctx interrupts
// any wait, with an error that wraps ctx.Err().
func (s *Sender) Send(ctx context.Context, from string, to []string, msg []byte) (Receipt, error) {
	if err := s.validate(from); err != nil {
		return Receipt{}, s.newNotDoneError(ctx, markSession(err))
	}
	m, err := newMessage(from, to, msg)
	if err != nil {
		return Receipt{}, s.newNotDoneError(ctx, markUndeliverable(err))
	}
	p := acquirePool(ctx, s.buildPoolKey())
	defer p.release()
	settings, err := s.loadSessionSettings(ctx)
	if err != nil {
		return Receipt{}, s.newNotDoneError(ctx, markSession(err))
	}
	return s.sendThroughPool(ctx, p, settings, m)
}

// CloseIdleConnections closes the connections in the pool of s that are not in use, without waiting for
// IdleTimeout. A later Send opens a new one.
func (s *Sender) CloseIdleConnections() { closeIdleConns(s.buildPoolKey()) }

func (s *Sender) buildPoolKey() poolKey {
	return poolKey{s.Addr, s.Username, cmp.Or(s.MaxConnections, defaultMaxConnections)}
}

// sendThroughPool sends m on an idle connection of p or, if there is none or it is stale, on a new one.
func (s *Sender) sendThroughPool(ctx context.Context, p *pool, settings sessionSettings, m *message) (Receipt, error) {
	for ctx.Err() == nil {
		switch c := p.takeIdle(); {
		case c == nil:
		case c.settings != settings:
			c.quit()
		default:
			t := &transaction{conn: c, message: m}
			receipt, err := s.runTransaction(ctx, p, t)
			if !t.mayBeStale(err) || errors.Is(err, ErrUndeliverable) {
				return receipt, err
			}
		}
		c, err := s.connect(ctx, settings)
		if err == nil {
			return s.runTransaction(ctx, p, &transaction{conn: c, message: m})
		}
		// A 4xx reply here is usually a limit on connections or logins, which does not affect the open connections.
		if !isTransientReply(err) || !p.waitForOtherConn(ctx) {
			return Receipt{}, s.newNotDoneError(ctx, markSession(err))
		}
	}
	return Receipt{}, s.newNotDoneError(ctx, ctx.Err())
}

// runTransaction runs t, and returns the outcome as Send does. It then puts the connection in p or closes it.
func (s *Sender) runTransaction(ctx context.Context, p *pool, t *transaction) (Receipt, error) {
	c := t.conn
	stopWatching := context.AfterFunc(ctx, c.close)
	receipt, err := s.sendMessage(ctx, t)
	isOpen := stopWatching()
	switch {
	case !isOpen || !t.isInStep || c.reader.Buffered() > 0:
		c.close()
	case errors.Is(err, ErrSession):
		c.quit()
	default:
		c.needsReset = err != nil
		p.putIdle(c, cmp.Or(s.IdleTimeout, defaultIdleTimeout))
	}
	return receipt, err
}

func (s *Sender) sendMessage(ctx context.Context, t *transaction) (Receipt, error) {
	t.conn.timeout = cmp.Or(s.Timeout, defaultTimeout)
	if err := t.sendUntilFinalDot(ctx); err != nil {
		return Receipt{}, s.newNotDoneError(ctx, err)
	}

	// From this point, only a rejection proves that the message was not accepted.
	t.conn.timeout = cmp.Or(s.Timeout, defaultFinalDotTimeout)
	receipt, err := t.conn.sendCommand(classCompletion, ".")
	t.isInStep = !isConnectionLost(err)
	if err == nil {
		return receipt, nil
	}
	if reply := findReply(err); reply != nil && IsRejection(reply.Code, reply.Msg, len(t.message.to)) {
		return Receipt{}, s.newNotDoneError(ctx, classifyError(fmt.Errorf("end of message: %w", err)))
	}
	return Receipt{}, fmt.Errorf("idemsmtp: %s may have accepted the message; search the server's log for it: %w",
		s.Addr, findCause(ctx, err))
}

func (s *Sender) newNotDoneError(ctx context.Context, err error) error {
	return idem.NotDone(fmt.Errorf("idemsmtp: nothing sent through %s: %w", s.Addr, findCause(ctx, err)))
}

// findCause returns ctx.Err() in place of the I/O error that results from canceling ctx, and otherwise err.
func findCause(ctx context.Context, err error) error {
	if isNegativeReply(err) {
		return err
	}
	return cmp.Or(ctx.Err(), err)
}
