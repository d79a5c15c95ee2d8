// Package gomail shows how to send with github.com/wneessen/go-mail inside
// [idem.Do]. Copy [Send] into your program.
package gomail

import (
	"context"
	"errors"

	"github.com/wneessen/go-mail"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsmtp"
)

// Send sends msg and returns the server's reply. Its error is marked with
// [idem.NotDone] only if the server cannot have accepted the message.
// Pass a new Msg to each call, because Msg.IsDelivered is never reset.
func Send(ctx context.Context, client *mail.Client, msg *mail.Msg) (string, error) {
	conn, err := client.DialToSMTPClientWithContext(ctx)
	if err != nil {
		return "", idem.NotDone(err)
	}
	// Do not use DialAndSend: if an attachment fails, it sends the final dot
	// before QUIT, and the server delivers a partial message.
	defer conn.Close()

	err = client.SendWithSMTPClient(conn, msg)
	if msg.IsDelivered() { // any error occurred after the server accepted the message
		_ = conn.Quit()
		return msg.ServerResponse(), nil
	}
	sendErr, ok := errors.AsType[*mail.SendError](err)
	if !ok {
		return "", err // in doubt
	}
	sentFinalDot := sendErr.Reason == mail.ErrSMTPDataClose
	replyText := sendErr.EnhancedStatusCode() + " " + sendErr.Error()
	recipients, _ := msg.GetRecipients() // an error would have prevented the final dot
	if sentFinalDot && !idemsmtp.IsRejection(sendErr.ErrorCode(), replyText, len(recipients)) {
		return "", err // in doubt
	}
	return "", idem.NotDone(err)
}
