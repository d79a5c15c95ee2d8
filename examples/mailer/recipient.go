package main

import (
	"errors"
	"net/mail"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/net/idna"
	"golang.org/x/text/unicode/norm"
)

const maxAddressBytes = 254

var (
	// nameAndAddressPattern captures a display name and an address in angle brackets.
	nameAndAddressPattern    = regexp.MustCompile(`^([^<>]*)(<[^<>]*>)"?$`)
	quotedCellPattern        = regexp.MustCompile(`^"([^"]*)"$`)
	parenthesizedNamePattern = regexp.MustCompile(`^([^<>"=]*\([^<>"=]*)<[^<>]*>$`)
	domainPattern            = regexp.MustCompile(`@[\pL\pM\pN.-]+$`)
)

// A recipient is a display name and an address. The address is quoted as SMTP requires.
type recipient struct{ name, address string }

// normalizeAddress returns a string that is equal for all spellings of one mailbox.
func normalizeAddress(address string) string { return strings.ToLower(encodeDomain(address)) }

// encodeDomain returns address with its domain in ASCII, which every server accepts. It leaves an invalid
// domain for the server to reject.
func encodeDomain(address string) string {
	index := strings.LastIndex(address, "@") + 1
	domain, err := idna.Lookup.ToASCII(address[index:])
	if err != nil {
		return address
	}
	return address[:index] + domain
}

// formatHeader returns r as the value of a header field.
func (r recipient) formatHeader() string {
	// mail.Address would quote r.address a second time, so it formats only the name.
	placeholder := mail.Address{Name: r.name, Address: "a@b"}
	return strings.TrimSuffix(placeholder.String(), "<a@b>") + "<" + r.address + ">"
}

// parseRecipient is parseAddress for text that a person has written. It keeps a part of the name that is in
// parentheses, removes the quotes of a spreadsheet cell, and encodes the domain.
func parseRecipient(text string) (recipient, error) {
	text = norm.NFC.String(trimLine(text))
	if match := quotedCellPattern.FindStringSubmatch(text); match != nil {
		text = match[1]
	}
	to, err := parseAddress(text)
	if match := parenthesizedNamePattern.FindStringSubmatch(text); match != nil {
		to.name = strings.TrimSpace(match[1])
	}
	to.address = encodeDomain(to.address)
	return to, err
}

// parseAddress parses one address with an optional name. The fingerprint of a message depends on its result.
func parseAddress(text string) (recipient, error) {
	if !utf8.ValidString(text) || strings.Contains(text, "\x00") {
		return recipient{}, errEncoding
	}
	parsed, err := parseAddressLeniently(norm.NFC.String(trimLine(text)))
	if err != nil || !isValidAddress(parsed.Address) {
		return recipient{}, errors.New("expected one address, such as ada@example.com or Ada <ada@example.com>")
	}
	bracketed := (&mail.Address{Address: parsed.Address}).String()
	return recipient{name: strings.TrimSpace(parsed.Name), address: bracketed[1 : len(bracketed)-1]}, nil
}

// parseAddressLeniently extends mail.ParseAddress to a name with an unquoted comma, and to a
// spreadsheet cell that is quoted as a whole.
func parseAddressLeniently(text string) (*mail.Address, error) {
	parsed, err := mail.ParseAddress(text)
	match := nameAndAddressPattern.FindStringSubmatch(text)
	if err == nil || match == nil {
		return parsed, err
	}
	name := strings.Trim(match[1], ` "'`)
	bracketed := match[2]
	if strings.Contains(name, "@") && !strings.EqualFold("<"+name+">", bracketed) {
		return nil, err // the name is a second address
	}
	parsed, err = mail.ParseAddress(bracketed)
	if err != nil {
		return nil, err
	}
	parsed.Name = name
	return parsed, nil
}

func isValidAddress(address string) bool {
	return len(address) <= maxAddressBytes &&
		domainPattern.MatchString(address) &&
		!strings.ContainsFunc(address, isNonPrintable)
}

func isNonPrintable(r rune) bool { return !unicode.IsPrint(r) }

// trimLine removes the separators and non-printable characters that surround an address that
// was copied from a web page, a spreadsheet or a To field.
func trimLine(line string) string {
	return strings.TrimFunc(line, func(r rune) bool { return isNonPrintable(r) || strings.ContainsRune(" ,;", r) })
}
