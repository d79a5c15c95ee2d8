package idemsmtp

import (
	"errors"
	"fmt"
	"net/textproto"
	"regexp"
)

// These errors classify why nothing was sent, so an error that matches one is also marked with idem.NotDone.
// If such an error matches neither, the failure is transient.
var (
	// ErrUndeliverable means that the message or one of its recipients is refused permanently, so that
	// sending it through this server again would fail again.
	ErrUndeliverable = errors.New("idemsmtp: the message is undeliverable")

	// ErrSession means that the cause affects every message: the configuration, connecting, TLS, the login,
	// the sender address, a quota, a rate limit or the permission to relay.
	ErrSession = errors.New("idemsmtp: the session failed")
)

// A RecipientError identifies the recipient that prevented a message from being sent.
type RecipientError struct {
	Address string
	Err     error // a *textproto.Error if the server rejected the address
}

// Error returns the address and the reason.
func (e *RecipientError) Error() string { return fmt.Sprintf("recipient %.300q: %v", e.Address, e.Err) }

// Unwrap returns e.Err.
func (e *RecipientError) Unwrap() error { return e.Err }

// A classifiedError has the text of its cause, and also matches its class.
type classifiedError struct{ cause, class error }

func (e *classifiedError) Error() string { return e.cause.Error() }

func (e *classifiedError) Unwrap() error { return e.cause }

func (e *classifiedError) Is(target error) bool { return target == e.class }

func markSession(err error) error { return &classifiedError{err, ErrSession} }

func markUndeliverable(err error) error { return &classifiedError{err, ErrUndeliverable} }

// Servers report problems of the session in reply to RCPT and to the final dot too, often with the same
// codes as for an unknown mailbox. Only the enhanced status or the text tells them apart.
var (
	mailboxReplyPattern = regexp.MustCompile(
		`(?i)^[45]\.(1\.([1-46]|10)|2\.[1-3])\s|mailbox (is )?(full|quota)|user unknown|(unknown|no such) user`)
	sessionReplyPattern = regexp.MustCompile(
		`(?i)^([45]\.(1\.[78]|3\.[125]|4\.5)|5\.7\.(0|[2-9]|\d\d+))\s|relay|rcpthosts|authenticat|quota|throttl|` +
			`\brate\b|ratelimit|too many|(daily|hourly|sending) limit|sender|sendas|not verified|client host|` +
			`\b(helo|ehlo|ip)\b|(block|black) ?list|^5\.7\.1\s.*access denied`)
	addressInReplyPattern = regexp.MustCompile(`\S+@\S+`)
)

// isSessionReply reports whether a negative reply is about the session, and not about the message or a recipient.
func isSessionReply(reply *textproto.Error) bool {
	text := addressInReplyPattern.ReplaceAllString(reply.Msg, "")
	if reply.Code != codeClosing && mailboxReplyPattern.MatchString(text) {
		return false
	}
	switch reply.Code {
	case codeClosing, 432, 452, 454, 500, 502, 503, 504, 521, 530, 534, 535, 538:
		return true
	}
	return sessionReplyPattern.MatchString(text)
}

// classifyError marks err according to the negative reply that it wraps, if there is one.
func classifyError(err error) error {
	reply := findReply(err)
	switch {
	case reply == nil:
		return err
	case isSessionReply(reply):
		return markSession(err)
	case reply.Code >= 500:
		return markUndeliverable(err)
	}
	return err
}

// findReply returns the 4xx or 5xx reply that err wraps, or nil.
func findReply(err error) *textproto.Error {
	reply, _ := errors.AsType[*textproto.Error](err)
	return reply
}

// isNegativeReply reports whether err wraps a 4xx or 5xx reply.
func isNegativeReply(err error) bool { return findReply(err) != nil }

// isTransientReply reports whether err wraps a 4xx reply.
func isTransientReply(err error) bool { return isNegativeReply(err) && findReply(err).Code < 500 }

// isConnectionLost reports whether the connection is closed or out of step with the server after err.
func isConnectionLost(err error) bool {
	return err != nil && (!isNegativeReply(err) || findReply(err).Code == codeClosing)
}
