package idemsmtp

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"unicode"
)

// sessionSettings are the settings with which a session is opened. It is reused only with equal settings.
type sessionSettings struct {
	username, password, token string
	hello                     string
	tlsConfig                 *tls.Config
	implicitTLS               bool
}

// loadSessionSettings returns the settings of s, with the current result of s.Token.
func (s *Sender) loadSessionSettings(ctx context.Context) (sessionSettings, error) {
	settings := sessionSettings{
		username: s.Username, password: s.Password, hello: s.Hello, tlsConfig: s.TLS, implicitTLS: s.ImplicitTLS,
	}
	if s.Token == nil {
		return settings, nil
	}
	token, err := s.Token(ctx)
	if err != nil {
		return settings, fmt.Errorf("calling Sender.Token: %w", err)
	}
	settings.token = strings.TrimSpace(token)
	if settings.token == "" || strings.ContainsFunc(settings.token, unicode.IsControl) {
		return settings, errors.New("the result of Sender.Token is empty or contains a control character")
	}
	return settings, nil
}

// connect returns a new connection that is ready for a transaction.
func (s *Sender) connect(ctx context.Context, settings sessionSettings) (*conn, error) {
	dialer := net.Dialer{Timeout: cmp.Or(s.Timeout, defaultTimeout)}
	socket, err := dialer.DialContext(ctx, "tcp", s.Addr)
	if err != nil {
		return nil, err
	}
	return s.openSession(ctx, socket, settings)
}

// openSession prepares socket for a transaction, and closes it after an error.
func (s *Sender) openSession(ctx context.Context, socket net.Conn, settings sessionSettings) (*conn, error) {
	c := newConn(socket, cmp.Or(s.Timeout, defaultTimeout))
	c.settings = settings
	stopWatching := context.AfterFunc(ctx, c.close)
	defer stopWatching()
	err := s.negotiateSession(c)
	switch {
	case err == nil:
		return c, nil
	case isConnectionLost(err):
		c.close()
	default:
		c.quit()
	}
	return nil, err
}

// negotiateSession reads the greeting on a new connection, and then negotiates TLS and authenticates.
func (s *Sender) negotiateSession(c *conn) error {
	tlsConfig, implicitTLS, err := s.selectTLS(c.socket.RemoteAddr())
	if err != nil {
		return err
	}
	if implicitTLS {
		if err := c.upgradeToTLS(tlsConfig); err != nil {
			return err
		}
	}
	if _, err := c.expectReply(classCompletion); err != nil {
		return fmt.Errorf("greeting: %w", err)
	}
	if err := c.sendHello(s.Hello); err != nil {
		return err
	}
	if tlsConfig != nil && !implicitTLS {
		if err := c.startTLS(tlsConfig); err != nil {
			return err
		}
		if err := c.sendHello(s.Hello); err != nil {
			return err
		}
	}
	if s.Username == "" {
		return nil
	}
	if err := c.authenticate(c.settings); err != nil {
		return fmt.Errorf("AUTH: %w", err)
	}
	return nil
}

// selectTLS returns the TLS configuration for a connection to peer; a nil config means plaintext.
// The loopback exception depends on peer, not on s.Addr, because a host name can resolve to any address.
func (s *Sender) selectTLS(peer net.Addr) (config *tls.Config, implicit bool, err error) {
	host, port, _ := net.SplitHostPort(s.Addr) // validate has checked the syntax
	implicit = s.ImplicitTLS || port == "465"
	tcpPeer, ok := peer.(*net.TCPAddr)
	isLoopback := ok && tcpPeer.IP.IsLoopback()
	if isLoopback && s.TLS == nil && !implicit {
		return nil, false, nil
	}
	config = cmp.Or(s.TLS.Clone(), &tls.Config{})
	config.ServerName = cmp.Or(config.ServerName, host)
	hasVerifyCallback := config.VerifyConnection != nil || config.VerifyPeerCertificate != nil
	if !isLoopback && config.InsecureSkipVerify && !hasVerifyCallback {
		return nil, false, errors.New(
			"TLS.InsecureSkipVerify is allowed only on a loopback address; add the server's certificate to TLS.RootCAs")
	}
	return config, implicit, nil
}

// sendHello sends EHLO, or HELO if the server rejects that, and records the server's extensions.
func (c *conn) sendHello(hostName string) error {
	if hostName == "" {
		hostName = findHostName(c.socket.LocalAddr())
	}
	hello, err := c.sendCommand(classCompletion, "EHLO "+hostName)
	if reply := findReply(err); reply != nil && reply.Code >= 500 {
		_, err = c.sendCommand(classCompletion, "HELO "+hostName)
	}
	if err != nil {
		return fmt.Errorf("EHLO: %w", err)
	}
	c.extensions = parseExtensions(hello.Reply)
	return nil
}

// findHostName returns the name of this host or, if it has none that EHLO allows, localAddr as an address literal.
func findHostName(localAddr net.Addr) string {
	name, err := os.Hostname()
	if err == nil && name != "" && helloPattern.MatchString(name) && !strings.HasPrefix(name, "localhost") {
		return name
	}
	addrPort, _ := netip.ParseAddrPort(localAddr.String()) // a TCP address always has this form
	ip := addrPort.Addr().WithZone("")
	if ip.Is6() {
		return "[IPv6:" + ip.String() + "]"
	}
	return "[" + ip.String() + "]"
}

// extensions maps each keyword in the reply to EHLO to its parameters.
type extensions map[string][]string

// parseExtensions parses a reply to EHLO, whose first line is a greeting.
func parseExtensions(reply string) extensions {
	offered := extensions{}
	for _, line := range strings.Split(strings.ToUpper(reply), "\n")[1:] {
		words := strings.Fields(strings.Replace(line, "=", " ", 1)) // some servers send "AUTH=LOGIN"
		if len(words) > 0 {
			offered[words[0]] = append(offered[words[0]], words[1:]...)
		}
	}
	return offered
}

func (e extensions) has(keyword string) bool {
	_, ok := e[keyword]
	return ok
}

// parseSizeLimit returns the size in bytes of the largest message that the server accepts, or 0 if it states none.
func (e extensions) parseSizeLimit() int {
	limit, _ := strconv.Atoi(strings.Join(e["SIZE"], " "))
	return limit
}

func (c *conn) startTLS(config *tls.Config) error {
	if !c.extensions.has("STARTTLS") {
		return errors.New("TLS is required, but the server does not offer STARTTLS; try its port 587 or 465")
	}
	if _, err := c.sendCommand(classCompletion, "STARTTLS"); err != nil {
		return fmt.Errorf("STARTTLS: %w", err)
	}
	return c.upgradeToTLS(config)
}
