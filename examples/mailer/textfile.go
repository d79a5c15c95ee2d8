package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var (
	lineEndingReplacer = strings.NewReplacer("\r\n", "\n", "\r", "\n")

	errEncoding = errors.New("invalid UTF-8 or a NUL byte; save the file as UTF-8")
)

// parseFile reads the file at path, decodes it according to its byte order mark, converts its
// line endings to "\n", and passes the text to parse.
func parseFile[T any](path string, parse func(text string) (T, error)) (T, error) {
	var zero T
	data, err := os.ReadFile(path)
	if err != nil {
		return zero, err
	}
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return zero, fmt.Errorf("%s: %w", path, err)
	}
	parsed, err := parse(lineEndingReplacer.Replace(string(decoded)))
	if err != nil {
		return zero, fmt.Errorf("%s: %w", path, err)
	}
	return parsed, nil
}
