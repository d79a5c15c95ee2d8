package main

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
)

var (
	addressColumnPattern = regexp.MustCompile(
		`(?i)^(\pL+[ _])?(e-? ?mail|mail|courriel|correo)s?([ _-]?\d+)?([ _-]*(address(es)?|adresse|value))?:?$`)
	fullNameColumnPattern  = regexp.MustCompile(`(?i)^((full|display)[ _]?)?name$`)
	firstNameColumnPattern = regexp.MustCompile(`(?i)^(first|given)[ _]?name$`)
	lastNameColumnPattern  = regexp.MustCompile(`(?i)^((last|family)[ _]?|sur)name$`)
)

// A table is a CSV file with a header.
type table struct {
	header []string
	rows   []row
}

type row struct {
	lineNumber int
	cells      []string
}

// getCell returns the cell at index, or "" if r has none.
func (r row) getCell(index int) string {
	if index < 0 || index >= len(r.cells) {
		return ""
	}
	return trimLine(r.cells[index])
}

func containsAtSign(text string) bool { return strings.Contains(text, "@") }

func newCSVReader(text string, delimiter rune) *csv.Reader {
	reader := csv.NewReader(strings.NewReader(text))
	reader.Comma = delimiter
	reader.FieldsPerRecord = -1
	reader.TrimLeadingSpace = delimiter != '\t'
	return reader
}

// parseTable returns nil unless lines have a header above the first address. A header is a line with a column
// for which isAddressColumn returns true. The lines above it, such as a title, are skipped.
func parseTable(lines []string, isAddressColumn func(name string) bool) (*table, error) {
	for index, line := range lines {
		if isComment(line) && !strings.ContainsAny(line, ",;\t") {
			continue
		}
		if containsAtSign(line) {
			break
		}
		for _, delimiter := range ",;\t" {
			header, _ := newCSVReader(line, delimiter).Read() // a line that is not CSV is not the header
			for column, name := range header {
				header[column] = strings.TrimSpace(name)
			}
			if slices.ContainsFunc(header, isAddressColumn) {
				// Blank lines replace those up to the header, so that the reader reports the file's line numbers.
				rows, err := readRows(strings.Repeat("\n", index+1)+strings.Join(lines[index+1:], "\n"), delimiter)
				return &table{header: header, rows: rows}, err
			}
		}
	}
	return nil, nil
}

func readRows(text string, delimiter rune) ([]row, error) {
	reader := newCSVReader(text, delimiter)
	var rows []row
	for {
		cells, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return rows, nil
		}
		if err != nil {
			return nil, err
		}
		lineNumber, _ := reader.FieldPos(0)
		rows = append(rows, row{lineNumber, cells})
	}
}

// findAddressColumn returns the index of the one address column that is in use.
func (t *table) findAddressColumn(isAddressColumn func(name string) bool) (int, error) {
	index := slices.IndexFunc(t.header, isAddressColumn)
	var names []string
	for column, name := range t.header {
		hasAddress := func(r row) bool { return containsAtSign(r.getCell(column)) }
		if isAddressColumn(name) && slices.ContainsFunc(t.rows, hasAddress) {
			index = column
			names = append(names, name)
		}
	}
	if len(names) > 1 {
		return 0, fmt.Errorf("the columns %q all contain addresses; choose one with -column", names)
	}
	return index, nil
}

// listEntries returns an entry for each row that is neither blank nor a comment.
func (t *table) listEntries(addressColumn int) []entry {
	fullName := slices.IndexFunc(t.header, fullNameColumnPattern.MatchString)
	firstName := slices.IndexFunc(t.header, firstNameColumnPattern.MatchString)
	lastName := slices.IndexFunc(t.header, lastNameColumnPattern.MatchString)
	var entries []entry
	for _, r := range t.rows {
		// Google Contacts puts further addresses of a contact in the same cell.
		address, _, _ := strings.Cut(r.getCell(addressColumn), " ::: ")
		text := strings.Join(r.cells, " ")
		if trimLine(text) == "" || isComment(r.cells[0]) && (addressColumn == 0 || len(r.cells) == 1) {
			continue
		}
		name := r.getCell(fullName)
		if name == "" {
			name = r.getCell(firstName) + " " + r.getCell(lastName)
		}
		entries = append(entries, entry{
			lineNumber:   r.lineNumber,
			text:         address,
			name:         strings.Join(strings.Fields(name), " "),
			hasNoAddress: address == "" && !containsAtSign(text),
		})
	}
	return entries
}
