package idemsmtp

import (
	"errors"
	"fmt"
	"net"
	"regexp"
	"strings"
)

const (
	maxAddressBytes = 254 // RFC 5321, section 4.5.3.1.3, without the angle brackets

	unquotedPart = `[^\p{Cc}\pZ\x{FFFD}"<>\\,@]+`
	quotedPart   = `"([ !#-;=?-\[\]-~]|\\["\\])+"`
)

// These patterns exclude every character that could end a command or add a parameter to it.
// Only the server can tell whether an address exists.
var (
	addressPattern = regexp.MustCompile(`^(` + unquotedPart + `|` + quotedPart + `)(@` + unquotedPart + `)?$`)
	helloPattern   = regexp.MustCompile(`^[\w.:\[\]-]{0,255}$`)
)

var errInvalidAddress = fmt.Errorf(
	`expected one address such as "ada@example.com", of at most %d bytes, with no display name, space or line break`,
	maxAddressBytes)

// validate checks the fields of s and the sender address from. It makes no connection.
func (s *Sender) validate(from string) error {
	if _, _, err := net.SplitHostPort(s.Addr); err != nil {
		return fmt.Errorf("invalid Sender.Addr; expected host:port: %w", err)
	}
	switch {
	case !helloPattern.MatchString(s.Hello):
		return fmt.Errorf("invalid Sender.Hello %.300q; expected an ASCII host name", s.Hello)
	case s.Username == "" && s.Password != "":
		return errors.New("a Sender with a Password needs a Username")
	case strings.Contains(s.Username+s.Password, "\x00"):
		return errors.New("invalid Sender.Username or Sender.Password: it contains a NUL byte")
	case s.Token != nil && (s.Username == "" || s.Password != ""):
		return errors.New("a Sender with a Token needs a Username and no Password")
	case s.MaxConnections < 0:
		return fmt.Errorf("invalid Sender.MaxConnections %d; expected 0 or a positive number", s.MaxConnections)
	case s.IdleTimeout < 0:
		return fmt.Errorf("invalid Sender.IdleTimeout %v; expected 0 or a positive duration", s.IdleTimeout)
	case s.Timeout < 0:
		return fmt.Errorf("invalid Sender.Timeout %v; expected 0 or a positive duration", s.Timeout)
	case from != "" && !isValidAddress(from):
		return fmt.Errorf("sender %.300q: %w", from, errInvalidAddress)
	}
	return nil
}

func validateRecipients(to []string) error {
	if len(to) == 0 {
		return errors.New("no recipients; expected at least one address in to")
	}
	for _, address := range to {
		if !isValidAddress(address) {
			return &RecipientError{Address: address, Err: errInvalidAddress}
		}
	}
	return nil
}

func isValidAddress(address string) bool {
	return len(address) <= maxAddressBytes && addressPattern.MatchString(address)
}
