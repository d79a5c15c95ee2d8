package main

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

const maxReportedLines = 10

// spreadsheetErrorPattern matches what a spreadsheet saves in place of a failed formula, such as #N/A or #REF!.
var spreadsheetErrorPattern = regexp.MustCompile(`^#(N/[ADB]|NV|[\p{Lu}/0¡¿]+[!?])($|[,;\t])`)

// A list is the content of the -list file.
type list struct {
	recipients   []recipient // without duplicates
	skippedLines []int       // the rows of a CSV file that contain no address
}

// An entry is a line of a plain list, or a row of a CSV file.
type entry struct {
	lineNumber   int
	text         string // an address, with or without a name
	name         string // from other columns
	hasNoAddress bool
}

func isComment(line string) bool {
	line = trimLine(line)
	return strings.HasPrefix(line, "#") && !spreadsheetErrorPattern.MatchString(line)
}

// parseList parses a CSV file with a header, or one address per line. columnName, if not empty, is the header of the
// address column. Any entry that is not an address is an error, because skipping it could omit a recipient.
func parseList(text, columnName string) (list, error) {
	entries, err := splitEntries(strings.Split(text, "\n"), columnName)
	if err != nil {
		return list{}, err
	}
	var parsed list
	var errs []error
	seen := map[string]bool{}
	for _, e := range entries {
		to, err := e.parse()
		switch {
		case e.hasNoAddress:
			parsed.skippedLines = append(parsed.skippedLines, e.lineNumber)
		case err != nil:
			errs = append(errs, fmt.Errorf("line %d, %.80q: %w", e.lineNumber, e.text, err))
		case !seen[normalizeAddress(to.address)]:
			seen[normalizeAddress(to.address)] = true
			parsed.recipients = append(parsed.recipients, to)
		}
		if len(errs) == maxReportedLines {
			break
		}
	}
	if len(parsed.recipients) == 0 {
		errs = append(errs, errors.New(
			`no addresses; expected one per line, or CSV with a header that names a column "email" or as in -column`))
	}
	return parsed, errors.Join(errs...)
}

func (e entry) parse() (recipient, error) {
	if !utf8.ValidString(e.name) {
		return recipient{}, errEncoding
	}
	to, err := parseRecipient(e.text)
	to.name = cmp.Or(to.name, norm.NFC.String(e.name))
	return to, err
}

func splitEntries(lines []string, columnName string) ([]entry, error) {
	isAddressColumn := addressColumnPattern.MatchString
	if columnName != "" {
		isAddressColumn = func(name string) bool { return strings.EqualFold(name, columnName) }
	}
	t, err := parseTable(lines, isAddressColumn)
	switch {
	case err != nil:
		return nil, err
	case t != nil:
		addressColumn, err := t.findAddressColumn(isAddressColumn)
		return t.listEntries(addressColumn), err
	case columnName != "":
		return nil, fmt.Errorf("-column is %q, but no header above the first address has that column", columnName)
	}
	var entries []entry
	for index, line := range lines {
		if trimLine(line) != "" && !isComment(line) {
			entries = append(entries, entry{lineNumber: index + 1, text: trimLine(line)})
		}
	}
	return entries, nil
}
