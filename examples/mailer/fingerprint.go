package main

import (
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"mime"
	"net/textproto"
	"regexp"
	"slices"
	"strings"
)

// unhashedFieldPattern matches the header fields that are not part of the fingerprint.
var unhashedFieldPattern = regexp.MustCompile(
	`^(To|Cc|Bcc|Date|Message-Id|Return-Path|Delivered-To|X-Original-To|X-Unsent|` +
		`(X-)?Received.*|.*Dkim-Signature|Arc-.*|Authentication-Results)$`)

// computeFingerprint returns the hash that binds a -db file to a message. It is a stored format: if its value for a
// message changes, an interrupted mailing of that message cannot continue. So it does not depend on how go-message
// encodes the header that is sent.
func computeFingerprint(header textproto.MIMEHeader, encodedBody string) []byte {
	const maxLineBytes = 78
	hash := sha256.New()
	for _, name := range slices.DeleteFunc(slices.Sorted(maps.Keys(header)), unhashedFieldPattern.MatchString) {
		for _, value := range header[name] {
			line := name + ":"
			for index, word := range strings.Split(canonicalizeField(name, value), " ") {
				if index > 0 && word != "" && len(line)+len(word) >= maxLineBytes {
					fmt.Fprintln(hash, line)
					line = ""
				}
				line += " " + word
			}
			fmt.Fprintln(hash, line)
		}
	}
	_, _ = io.WriteString(hash, "\n"+encodedBody) // a hash returns no error
	return hash.Sum(nil)
}

func canonicalizeField(name, value string) string {
	switch name {
	case "Subject":
		return mime.QEncoding.Encode("utf-8", value)
	case "From", "Reply-To":
		if address, err := parseAddress(value); err == nil {
			return address.formatHeader()
		}
	}
	return value
}
