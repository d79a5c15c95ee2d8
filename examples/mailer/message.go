package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"mime"
	"mime/quotedprintable"
	"net/mail"
	"net/textproto"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	mimemail "github.com/emersion/go-message/mail"
	mimeproto "github.com/emersion/go-message/textproto"
)

const expectedMessageFormat = "expected From and Subject lines, a blank line, and the text"

var (
	blankLinePattern = regexp.MustCompile(`\n[ \t]*\n`)
	fieldNamePattern = regexp.MustCompile(`^[!-9;-~]+$`)

	// mboxSeparatorPattern matches the line that precedes a message in an mbox file.
	mboxSeparatorPattern = regexp.MustCompile(`^From [^:\s].*\n`)

	addressFieldPattern = regexp.MustCompile(`^(From|Sender|Reply-To|Disposition-Notification-To)$`)

	// perCopyFieldPattern matches the header fields, besides those of unhashedFieldPattern, that describe
	// one copy of a message: its recipients, its route and its state in a mailbox.
	perCopyFieldPattern = regexp.MustCompile(
		`^(Resent-.*|.*(Envelope|Delivered|Apparently|Forwarded|Original|Rcpt)-.*|X-(B?[Cc]c|To)|Delivery-Date|` +
			`(X-)?Status|Content-Length|X-(Mozilla|Spam|Gm|Gmail|Google|Ms-Exchange)-.*|X-(Uidl?|Keywords))$`)

	// identityEncodingPattern matches the Content-Transfer-Encoding of a body that is not encoded.
	identityEncodingPattern = regexp.MustCompile(`(?i)^([78]bit|binary)?$`)
)

// A message is the part of a mail that is the same for every recipient.
type message struct {
	from        recipient
	text        string // the encoded header and body, without the fields that render adds
	fingerprint []byte
}

// formatMessageID returns the Message-ID of the copy that is sent with token, a value of idem.Token.
func (m *message) formatMessageID(token string) string {
	return "<" + token + domainPattern.FindString(m.from.address) + ">"
}

// render returns the complete copy of m for one recipient.
func (m *message) render(to recipient, token string) []byte {
	return fmt.Appendf(nil, "To: %s\nDate: %s\nMessage-ID: %s\n%s",
		to.formatHeader(), time.Now().Format(time.RFC1123Z), m.formatMessageID(token), m.text)
}

// parseMessage parses a message that was written in an editor or saved by a mail client.
func parseMessage(text string) (*message, error) {
	text = mboxSeparatorPattern.ReplaceAllString(strings.TrimLeft(text, " \t\n"), "")
	sections := blankLinePattern.Split(text, 2)
	if !utf8.ValidString(sections[0]) || strings.Contains(text, "\x00") {
		return nil, errEncoding
	}
	if len(sections) < 2 || strings.TrimSpace(sections[1]) == "" {
		return nil, errors.New("no text after the headers; " + expectedMessageFormat)
	}
	header, err := parseHeader(sections[0])
	if err != nil {
		return nil, err
	}
	from, err := parseRecipient(header.Get("From"))
	if err != nil {
		return nil, fmt.Errorf("the From line: %w", err)
	}
	header.Set("From", header.Get("From")) // drops any further From line
	header.Set("Mime-Version", "1.0")

	encodedBody, err := encodeBody(header, strings.TrimRight(sections[1], "\n")+"\n")
	if err != nil {
		return nil, err
	}
	encodedHeader, err := encodeHeader(header)
	if err != nil {
		return nil, err
	}
	fingerprint := computeFingerprint(header, encodedBody)
	return &message{from: from, text: encodedHeader + encodedBody, fingerprint: fingerprint}, nil
}

func parseHeader(text string) (textproto.MIMEHeader, error) {
	parsed, err := mail.ReadMessage(strings.NewReader(text + "\n\n"))
	if err != nil {
		return nil, fmt.Errorf("%.200q; %s", err.Error(), expectedMessageFormat)
	}
	header := textproto.MIMEHeader(parsed.Header)
	switch {
	case header.Get("From") == "" || header.Get("Subject") == "":
		return nil, errors.New("no From or no Subject; " + expectedMessageFormat)
	case header.Get("Cc") != "" || header.Get("Bcc") != "":
		return nil, errors.New("move the addresses in Cc and Bcc to the list")
	}
	return header, nil
}

// encodeBody encodes a plain or HTML body as quoted-printable, which allows any character and
// line length, and updates header to match. It returns any other body unchanged.
func encodeBody(header textproto.MIMEHeader, body string) (string, error) {
	mediaType, params, err := mime.ParseMediaType(cmp.Or(header.Get("Content-Type"), "text/plain"))
	if err != nil {
		return "", fmt.Errorf("the Content-Type line: %w", err)
	}
	isEncoded := !identityEncodingPattern.MatchString(header.Get("Content-Transfer-Encoding"))
	if isEncoded || !strings.HasPrefix(mediaType, "text/") {
		return body, nil
	}
	// An editor that saves the file as Unicode does not update the charset parameter.
	isMultibyteUTF8 := utf8.ValidString(body) && utf8.RuneCountInString(body) < len(body)
	if params["charset"] == "" || isMultibyteUTF8 {
		params["charset"] = "utf-8"
	}
	if strings.EqualFold(params["charset"], "utf-8") && !utf8.ValidString(body) {
		return "", errEncoding
	}
	header.Set("Content-Type", mime.FormatMediaType(mediaType, params))
	header.Set("Content-Transfer-Encoding", "quoted-printable")
	var encoded strings.Builder
	writer := quotedprintable.NewWriter(&encoded)
	_, err = writer.Write([]byte(body))
	err = errors.Join(err, writer.Close())
	return encoded.String(), err
}

// encodeHeader encodes and folds header, without the fields that describe one copy.
func encodeHeader(header textproto.MIMEHeader) (string, error) {
	var fields mimemail.Header
	// A Header writes the last field that was added first.
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(header))) {
		if !fieldNamePattern.MatchString(name) {
			return "", fmt.Errorf("%.80q is not a header name; %s", name, expectedMessageFormat)
		}
		if unhashedFieldPattern.MatchString(name) || perCopyFieldPattern.MatchString(name) {
			continue
		}
		for _, value := range slices.Backward(header[name]) {
			encodedValue, err := encodeFieldValue(name, value)
			if err != nil {
				return "", fmt.Errorf("the %s line: %w", name, err)
			}
			fields.Add(name, encodedValue)
		}
	}
	var encoded strings.Builder
	err := mimeproto.WriteHeader(&encoded, fields.Header.Header)
	return strings.ReplaceAll(encoded.String(), "\r\n", "\n"), err
}

func encodeFieldValue(name, value string) (string, error) {
	if !addressFieldPattern.MatchString(name) || value == "" {
		return mime.QEncoding.Encode("utf-8", value), nil
	}
	if to, err := parseRecipient(value); err == nil {
		return to.formatHeader(), nil
	}
	addresses, err := mimemail.ParseAddressList(value)
	var formatted []string
	for _, address := range addresses {
		address.Address = encodeDomain(address.Address)
		formatted = append(formatted, address.String())
	}
	return strings.Join(formatted, ", "), err
}
