package stockroom

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// spreadsheetErrorPattern matches the value of a cell whose formula failed, such as #N/A or #REF!.
var spreadsheetErrorPattern = regexp.MustCompile(`^#(N/A|[A-Z/0]+[!?]|[A-Z#]+"?[,;\t])`)

// An invalidLineError affects only one line. The following lines are still processed.
type invalidLineError struct{ error }

// processFiles calls processLines for each of paths, or for standard input if paths is empty.
func processFiles(paths []string, process func(line string) error) (invalidCount int, err error) {
	if len(paths) == 0 {
		return processLines("standard input", os.Stdin, process)
	}
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return invalidCount, err
		}
		invalidInFile, err := processLines(path, file, process)
		invalidCount += invalidInFile
		if err := errors.Join(err, file.Close()); err != nil {
			return invalidCount, err
		}
	}
	return invalidCount, nil
}

// processLines calls process for each line of input as it arrives, except for blank lines and
// comments. It prints and counts each invalidLineError, and stops at any other error.
func processLines(inputName string, input io.Reader, process func(line string) error) (invalidCount int, err error) {
	scanner := bufio.NewScanner(transform.NewReader(input, unicode.BOMOverride(transform.Nop)))
	scanner.Split(newLineSplitter())
	lineNumber := 1
	for ; scanner.Scan(); lineNumber++ {
		line := trimPadding(scanner.Text())
		if line == "" || isComment(line) {
			continue
		}
		err := checkEncoding(line)
		if err == nil {
			err = process(line)
		}
		if _, ok := errors.AsType[invalidLineError](err); ok {
			fmt.Fprintf(os.Stderr, "%s, line %d, %.80q: %v\n", inputName, lineNumber, line, err)
			invalidCount++
		} else if err != nil {
			return invalidCount, fmt.Errorf("%s, line %d: %w", inputName, lineNumber, err)
		}
	}
	if err := scanner.Err(); err != nil {
		return invalidCount, fmt.Errorf("%s, line %d: %w", inputName, lineNumber, err)
	}
	return invalidCount, nil
}

func isComment(line string) bool {
	return strings.HasPrefix(line, "#") && !spreadsheetErrorPattern.MatchString(line)
}

func checkEncoding(line string) error {
	if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
		return invalidLineError{errors.New("not UTF-8 text; save the file as UTF-8")}
	}
	return nil
}

// newLineSplitter returns a split function that ends a line at LF, CRLF or CR. Many barcode scanners
// send only CR, so it returns the line without waiting for the byte after a CR.
func newLineSplitter() bufio.SplitFunc {
	afterCR := false
	return func(data []byte, atEOF bool) (int, []byte, error) {
		start := 0
		if afterCR && bytes.HasPrefix(data, []byte("\n")) {
			start = 1
		}
		if length := bytes.IndexAny(data[start:], "\r\n"); length >= 0 {
			end := start + length
			afterCR = data[end] == '\r'
			return end + 1, data[start:end], nil
		}
		if atEOF && len(data) > start {
			return len(data), data[start:], nil
		}
		return 0, nil, nil
	}
}
