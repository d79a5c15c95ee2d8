package admin

import (
	"fmt"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// The joiners are invisible, but some scripts need them for correct spelling.
const (
	zeroWidthNonJoiner = '\u200c'
	zeroWidthJoiner    = '\u200d'
)

// Escape returns text as one line that is safe to write to a terminal or a page. Control characters and
// invisible characters, such as bidirectional overrides, become JSON escape sequences, so compact JSON
// stays valid. Bytes that are not valid UTF-8 become \xNN.
func Escape(text string) string {
	escaped := make([]byte, 0, len(text))
	for len(text) > 0 {
		char, width := utf8.DecodeRuneInString(text)
		switch {
		case char == utf8.RuneError && width == 1:
			escaped = fmt.Appendf(escaped, `\x%02x`, text[0])
		case char == utf8.RuneError: // escaped, so that it is not mistaken for a terminal's decoding error
			escaped = append(escaped, `\ufffd`...)
		case unicode.IsGraphic(char), char == zeroWidthNonJoiner, char == zeroWidthJoiner:
			escaped = append(escaped, text[:width]...)
		case char == '\n':
			escaped = append(escaped, `\n`...)
		default:
			for _, codeUnit := range utf16.AppendRune(nil, char) {
				escaped = fmt.Appendf(escaped, `\u%04x`, codeUnit)
			}
		}
		text = text[width:]
	}
	return string(escaped)
}

// EscapeTruncated is [Escape] for at most maxBytes bytes of text. It truncates at a character boundary,
// and then appends an ellipsis.
func EscapeTruncated(text string, maxBytes int) string {
	if len(text) <= maxBytes {
		return Escape(text)
	}
	end := maxBytes
	for end > maxBytes-utf8.UTFMax+1 && !utf8.RuneStart(text[end]) {
		end--
	}
	return Escape(text[:end]) + "…"
}
