package idemsmtp

import "regexp"

// Enhanced status codes are defined in RFC 3463.
var (
	// failureStatusPattern matches an unspecified failure of the mail system (X.3.0), and a
	// failure or timeout of the connection to the next server (X.4.0, X.4.1, X.4.2, X.4.7).
	failureStatusPattern = regexp.MustCompile(`\b[45]\.(3\.0|4\.[0127])\b`)

	// causeStatusPattern matches a status that gives a reason not to accept the message: its address
	// (X.1), mailbox (X.2), content (X.6), a policy (X.7), full storage (X.3.1), a system that accepts
	// no messages (X.3.2), its size (X.3.4), congestion (X.4.5) or a routing loop (X.4.6).
	causeStatusPattern = regexp.MustCompile(`^[45]\.([1267]\.\d{1,3}|3\.[124]|4\.[56])(\s|$)`)

	// lostReplyTextPattern matches a report that the next server did not reply.
	lostReplyTextPattern = regexp.MustCompile(
		`(?i)time(d )?out|\b(eof|lost|backend|upstream)\b|connection (reset|closed|refused)|broken pipe`)

	// recipientReplyPattern matches a reply that is about one recipient: its address (X.1, except for the sender's
	// X.1.7 and X.1.8) or its mailbox (X.2).
	recipientReplyPattern = regexp.MustCompile(
		`(?i)^[45]\.(1\.([0-69]|10)|2\.\d{1,3})(\s|$)|mailbox|recipient|\b(rcpt|user)\b|over quota`)

	decisionTextPattern = regexp.MustCompile(`(?i)reject|refus|denied|blocked|spam|virus|policy`)
	failureTextPattern  = regexp.MustCompile(`(?i)fail|error`)
)

// IsRejection reports whether a reply to the final dot proves that the server did not accept the
// message. code is the reply code, and text is the rest of the reply, starting with the enhanced
// status code if there is one. recipientCount is the number of recipients of the message.
// [Sender.Send] applies this rule; call it if you use another SMTP client.
//
// RFC 5321, section 4.2.5, forbids a server to deliver a message after any 4xx or 5xx reply. But a
// proxy or relay passes the message on before it replies, and if its backend's reply is then lost or
// late, it reports a failure for a message that is delivered. So a reply counts only if it states
// a decision about the message, and not if it reports a failure of the server. A reply about one
// of several recipients does not count either, because the backend may have delivered to the others.
func IsRejection(code int, text string, recipientCount int) bool {
	if code < 400 || code == codeClosing || failureStatusPattern.MatchString(text) {
		return false // 421 announces a shutdown of the connection, at any point of the transaction
	}
	if recipientCount > 1 && recipientReplyPattern.MatchString(text) {
		return false
	}
	if causeStatusPattern.MatchString(text) {
		return true
	}
	if lostReplyTextPattern.MatchString(text) {
		return false
	}
	switch code {
	case 450, 452, 454, 550, 551, 552, 553: // mailbox, policy, storage and rate limits
		return true
	case 554: // used both for "message rejected" and for any error of a backend
		return decisionTextPattern.MatchString(text) && !failureTextPattern.MatchString(text)
	}
	return false // 451 is "local error in processing"; other codes are undefined after the dot
}
