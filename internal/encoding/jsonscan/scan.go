// Package jsonscan reads JSON token by token without copying it, and quotes and unquotes strings.
// It accepts the same input as encoding/json, up to MaxDepth levels of nesting.
package jsonscan

import (
	"errors"
	"fmt"
)

// MaxDepth is the maximum nesting of objects and arrays.
const MaxDepth = 1000

// ErrTooDeep reports nesting that exceeds MaxDepth.
var ErrTooDeep = errors.New("JSON is nested more than 1,000 levels deep")

// A Kind is one of the six kinds of JSON value.
type Kind uint8

// The kinds.
const (
	Number Kind = iota
	String
	Bool
	Null
	Array
	Object
)

func (k Kind) String() string {
	return [...]string{"number", "string", "boolean", "null", "array", "object"}[k]
}

var kindByFirstByte = [256]Kind{'"': String, 't': Bool, 'f': Bool, 'n': Null, '[': Array, '{': Object}

// A Scanner reads Source from its start. The slices that it returns are subslices of Source.
// Its errors contain an offset, and none of the input.
type Scanner struct {
	Source []byte
	Depth  int // the number of objects and arrays that enclose the next value
	offset int
}

// PeekKind skips white space and returns the kind of the next value, judging by its first byte.
// For a byte that starts no value it returns Number, which then fails to scan.
func (s *Scanner) PeekKind() Kind { return kindByFirstByte[s.skipSpace()] }

// ExpectEnd returns an error if anything but white space remains.
func (s *Scanner) ExpectEnd() error {
	s.skipSpace()
	if s.offset < len(s.Source) {
		return s.newSyntaxError()
	}
	return nil
}

// ReadItems reads the object or array that PeekKind has just reported. For each member or element it calls
// readItem, which must read one value. nameToken is a member's name with its quotes, and nil in an array.
func (s *Scanner) ReadItems(readItem func(nameToken []byte) error) error {
	closer := byte(']')
	if s.Source[s.offset] == '{' {
		closer = '}'
	}
	s.offset++
	s.Depth++
	if s.Depth > MaxDepth {
		return ErrTooDeep
	}
	for isFirst := true; s.skipSpace() != closer; isFirst = false {
		if !isFirst && !s.consumeByte(',') {
			return s.newSyntaxError()
		}
		var nameToken []byte
		if closer == '}' {
			s.skipSpace()
			start := s.offset
			if !s.consumeString() {
				return s.newSyntaxError()
			}
			nameToken = s.Source[start:s.offset]
			s.skipSpace()
			if !s.consumeByte(':') {
				return s.newSyntaxError()
			}
		}
		if err := readItem(nameToken); err != nil {
			return err
		}
	}
	s.offset++
	s.Depth--
	return nil
}

// ReadValue reads one value of any kind and returns its text.
func (s *Scanner) ReadValue() ([]byte, error) {
	firstByte := s.skipSpace()
	start := s.offset
	valid := true
	switch firstByte {
	case '{', '[':
		err := s.ReadItems(func([]byte) error {
			_, err := s.ReadValue()
			return err
		})
		if err != nil {
			return nil, err
		}
	case '"':
		valid = s.consumeString()
	case 't':
		valid = s.consumeLiteral("true")
	case 'f':
		valid = s.consumeLiteral("false")
	case 'n':
		valid = s.consumeLiteral("null")
	default:
		valid = s.consumeNumber()
	}
	if !valid {
		return nil, s.newSyntaxError()
	}
	return s.Source[start:s.offset], nil
}

func (s *Scanner) newSyntaxError() error { return fmt.Errorf("JSON is invalid at byte %d", s.offset) }

// skipSpace skips white space and returns the next byte, or 0 at the end of the input.
func (s *Scanner) skipSpace() byte {
	for ; s.offset < len(s.Source); s.offset++ {
		if c := s.Source[s.offset]; c > ' ' || c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

func (s *Scanner) consumeByte(expected byte) bool {
	if s.offset < len(s.Source) && s.Source[s.offset] == expected {
		s.offset++
		return true
	}
	return false
}

func (s *Scanner) consumeLiteral(literal string) bool {
	for i := range len(literal) {
		if !s.consumeByte(literal[i]) {
			return false
		}
	}
	return true
}

func (s *Scanner) consumeNumber() bool {
	s.consumeByte('-')
	if !s.consumeByte('0') && !s.consumeDigits() {
		return false
	}
	if s.consumeByte('.') && !s.consumeDigits() {
		return false
	}
	if !s.consumeByte('e') && !s.consumeByte('E') {
		return true
	}
	if !s.consumeByte('+') {
		s.consumeByte('-')
	}
	return s.consumeDigits()
}

func (s *Scanner) consumeDigits() bool {
	start := s.offset
	for s.offset < len(s.Source) && s.Source[s.offset]-'0' <= 9 {
		s.offset++
	}
	return s.offset > start
}

func (s *Scanner) consumeString() bool {
	if !s.consumeByte('"') {
		return false
	}
	for {
		s.offset += countLiteralBytes(s.Source[s.offset:])
		if s.consumeByte('"') {
			return true
		}
		_, length := decodeEscape(s.Source[s.offset:])
		if length == 0 {
			return false
		}
		s.offset += length
	}
}
