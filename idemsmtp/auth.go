package idemsmtp

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
)

const maxCommandBytes = 510 // RFC 5321, section 4.5.3.1.4, without the CRLF

// authenticate logs in with the token of settings if there is one, and otherwise with the password.
func (c *conn) authenticate(settings sessionSettings) error {
	offered := c.extensions["AUTH"]
	switch {
	case settings.token != "" && slices.Contains(offered, "XOAUTH2"):
		return c.sendAuth("XOAUTH2", "user="+settings.username+"\x01auth=Bearer "+settings.token+"\x01\x01")
	case settings.token != "":
		return fmt.Errorf("the server does not offer XOAUTH2, which Sender.Token needs; it offers %.200q", offered)
	case slices.Contains(offered, "PLAIN"):
		return c.sendAuth("PLAIN", "\x00"+settings.username+"\x00"+settings.password)
	case slices.Contains(offered, "LOGIN"):
		return c.exchangeAuth("AUTH LOGIN", encodeBase64(settings.username), encodeBase64(settings.password))
	case len(offered) > 0:
		return fmt.Errorf("the server offers neither PLAIN nor LOGIN on this connection, only %.200q; "+
			"set Sender.Token for XOAUTH2, or Sender.TLS if it requires TLS first", offered)
	}
	return errors.New("the server offers neither PLAIN nor LOGIN on this connection; set Sender.TLS if it " +
		"requires TLS first, or clear Sender.Username if it needs no authentication")
}

// sendAuth authenticates with a mechanism that has one response. That is sent on a line of its own if the
// command would otherwise be too long (RFC 4954, section 4).
func (c *conn) sendAuth(mechanism, response string) error {
	command := "AUTH " + mechanism
	encoded := encodeBase64(response)
	if line := command + " " + encoded; len(line) <= maxCommandBytes {
		return c.exchangeAuth(line)
	}
	return c.exchangeAuth(command, encoded)
}

// exchangeAuth sends lines, each in response to a challenge except for the first.
func (c *conn) exchangeAuth(lines ...string) error {
	for _, line := range lines[:len(lines)-1] {
		if _, err := c.sendCommand(classIntermediate, line); err != nil {
			return err
		}
	}
	reply, err := c.sendCommand(classCompletion, lines[len(lines)-1])
	if reply.Code == codeChallenge { // XOAUTH2 sends a failure as a challenge, and its code after an empty response
		_, err = c.sendCommand(classCompletion, "")
	}
	return err
}

func encodeBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
