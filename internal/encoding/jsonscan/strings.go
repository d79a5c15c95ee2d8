package jsonscan

import (
	"bytes"
	"encoding/hex"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// The characters that have a two-character escape, and at the same index the letter of that escape.
const (
	shortEscapeChars   = "\"\\\b\f\n\r\t/"
	shortEscapeLetters = `"\bfnrt/`
)

// needsEscape is true for the bytes that a JSON string cannot contain literally.
var needsEscape = func() (table [256]bool) {
	for c := range table {
		table[c] = c < ' ' || c == '"' || c == '\\'
	}
	return table
}()

// AppendQuote appends text as a string token, with only the escapes that JSON requires.
// Invalid UTF-8 is copied unchanged.
func AppendQuote[S string | []byte](dst []byte, text S) []byte {
	dst = append(dst, '"')
	for {
		length := countLiteralBytes(text)
		dst = append(dst, text[:length]...)
		if length == len(text) {
			return append(dst, '"')
		}
		dst = appendEscaped(dst, rune(text[length]))
		text = text[length+1:]
	}
}

// AppendRequote appends a scanned string token with only the escapes that JSON requires.
// Invalid UTF-8 is copied unchanged, and a lone surrogate remains an escape.
func AppendRequote(dst, token []byte) []byte {
	return replaceEscapes(dst, token, appendEscaped)
}

// Unquote returns the text of a scanned string token: a subslice of token, unless token has escapes.
// Invalid UTF-8 is kept, and a lone surrogate becomes one invalid byte. So utf8.Valid detects both, and
// ranging over the text yields the runes that encoding/json would decode.
func Unquote(token []byte) []byte {
	text := token[1 : len(token)-1]
	if bytes.IndexByte(text, '\\') < 0 {
		return text
	}
	return replaceEscapes(make([]byte, 0, len(text)), text, func(dst []byte, r rune) []byte {
		if utf16.IsSurrogate(r) {
			return append(dst, 0xff)
		}
		return utf8.AppendRune(dst, r)
	})
}

// replaceEscapes appends src to dst, and calls appendRune in place of copying each escape.
func replaceEscapes(dst, src []byte, appendRune func([]byte, rune) []byte) []byte {
	for {
		index := bytes.IndexByte(src, '\\')
		if index < 0 {
			return append(dst, src...)
		}
		r, length := decodeEscape(src[index:])
		dst = append(dst, src[:index]...)
		dst = appendRune(dst, r)
		src = src[index+length:]
	}
}

// countLiteralBytes returns the length of the longest prefix of text that needs no escape.
func countLiteralBytes[S string | []byte](text S) int {
	for i := range len(text) {
		if needsEscape[text[i]] {
			return i
		}
	}
	return len(text)
}

func appendEscaped(dst []byte, r rune) []byte {
	if !utf16.IsSurrogate(r) && (r >= utf8.RuneSelf || !needsEscape[r]) {
		return utf8.AppendRune(dst, r)
	}
	if index := strings.IndexRune(shortEscapeChars, r); index >= 0 {
		return append(dst, '\\', shortEscapeLetters[index])
	}
	return hex.AppendEncode(append(dst, `\u`...), []byte{byte(r >> 8), byte(r)})
}

// decodeEscape decodes the escape, or surrogate pair of escapes, at the start of src.
// length is 0 if there is none.
func decodeEscape(src []byte) (r rune, length int) {
	if len(src) < 2 || src[0] != '\\' {
		return 0, 0
	}
	if index := strings.IndexByte(shortEscapeLetters, src[1]); index >= 0 {
		return rune(shortEscapeChars[index]), 2
	}
	r = decodeCodeUnit(src)
	if r < 0 {
		return 0, 0
	}
	if utf16.IsSurrogate(r) {
		if pair := utf16.DecodeRune(r, decodeCodeUnit(src[6:])); pair != unicode.ReplacementChar {
			return pair, 12
		}
	}
	return r, 6
}

// decodeCodeUnit decodes the \uXXXX at the start of src. It returns -1 if there is none.
func decodeCodeUnit(src []byte) rune {
	var unit [2]byte
	if len(src) < 6 || src[0] != '\\' || src[1] != 'u' {
		return -1
	}
	if _, err := hex.Decode(unit[:], src[2:6]); err != nil {
		return -1
	}
	return rune(unit[0])<<8 | rune(unit[1])
}
