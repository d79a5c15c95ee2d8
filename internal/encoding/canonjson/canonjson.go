// Package canonjson rewrites JSON so that texts which differ only in formatting
// become equal, and texts that encoding/json would read differently never do.
//
// Fingerprints are made from this form, so it cannot change. It is JSON with:
//
//   - no white space;
//   - numbers exactly as written, and elements in their order;
//   - in strings, only the escapes that JSON requires, short where there is a
//     short one, else \u with lower-case digits; a lone surrogate stays an
//     escape, and bytes that are not UTF-8 stay as they are;
//   - members sorted by the UTF-8 bytes of their folded names. To fold is to
//     read each lone surrogate or invalid byte as U+FFFD, then take for each rune
//     the least that equals it ignoring case. Members with equal folded names
//     keep their order, because encoding/json uses the last of them.
package canonjson

import (
	"bytes"
	"cmp"
	"errors"
	"math"
	"slices"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/idem/idem/internal/encoding/jsonscan"
)

// ErrTooDeep reports JSON that is nested more than 1,000 levels deep.
var ErrTooDeep = jsonscan.ErrTooDeep

// maxPooledSize is the size of the largest input whose working memory is reused.
const maxPooledSize = 64 << 10

// A writer appends canonical tokens to text in source order. It sorts an object by
// relinking segments of text, so that each byte is copied once at any nesting depth.
type writer struct {
	scanner  jsonscan.Scanner
	text     []byte
	segments []segment
	members  []member // of the objects that are open
	names    []byte   // their folded names
}

// A segment is a node of a linked list. Its text extends from start to the start of the
// segment with the next higher index.
type segment struct{ start, next uint32 }

// A member is a linked list of segments that begins with its separator.
type member struct{ first, last, nameStart, nameEnd uint32 }

var writerPool = sync.Pool{New: func() any { return new(writer) }}

// AppendJSON appends the canonical form of the JSON text src to dst. If src is
// invalid, too deep (ErrTooDeep) or over 1 GiB, it returns dst and an error.
func AppendJSON(dst, src []byte) ([]byte, error) {
	if len(src) > math.MaxUint32/4 { // folding can triple a name
		return dst, errors.New("JSON is larger than 1 GiB")
	}
	w := writerPool.Get().(*writer)
	*w = writer{
		scanner:  jsonscan.Scanner{Source: src},
		text:     slices.Grow(w.text[:0], len(src)),
		segments: w.segments[:0],
		members:  w.members[:0],
		names:    w.names[:0],
	}
	w.startSegment()
	err := w.writeValue()
	if err == nil {
		err = w.scanner.ExpectEnd()
	}
	if err == nil {
		dst = slices.Grow(dst, len(w.text))
		end := w.startSegment()
		for i := uint32(0); i != end; i = w.segments[i].next {
			dst = append(dst, w.text[w.segments[i].start:w.segments[i+1].start]...)
		}
	}
	w.scanner.Source = nil
	if len(src) <= maxPooledSize {
		writerPool.Put(w)
	}
	return dst, err
}

// startSegment starts a segment and returns its index.
func (w *writer) startSegment() uint32 {
	i := uint32(len(w.segments))
	w.segments = appendDoubling(w.segments, segment{start: uint32(len(w.text)), next: i + 1})
	return i
}

func (w *writer) writeValue() error {
	switch w.scanner.PeekKind() {
	case jsonscan.Object:
		return w.writeObject()
	case jsonscan.Array:
		return w.writeArray()
	}
	token, err := w.scanner.ReadValue()
	w.text = jsonscan.AppendRequote(w.text, token) // copies other scalars unchanged
	return err
}

func (w *writer) writeArray() error {
	w.text = append(w.text, '[')
	start := len(w.text)
	err := w.scanner.ReadItems(func([]byte) error {
		if len(w.text) > start {
			w.text = append(w.text, ',')
		}
		return w.writeValue()
	})
	w.text = append(w.text, ']')
	return err
}

func (w *writer) writeObject() error {
	outerMemberCount := len(w.members)
	outerNamesLength := len(w.names)
	previous := uint32(len(w.segments) - 1)
	err := w.scanner.ReadItems(func(name []byte) error {
		entry := member{first: w.startSegment(), nameStart: uint32(len(w.names))}
		w.names = appendFolded(w.names, jsonscan.Unquote(name))
		entry.nameEnd = uint32(len(w.names))
		w.text = append(w.text, ',')
		w.text = jsonscan.AppendRequote(w.text, name)
		w.text = append(w.text, ':')
		err := w.writeValue()
		entry.last = uint32(len(w.segments) - 1)
		w.members = appendDoubling(w.members, entry)
		return err
	})
	if err != nil {
		return err
	}
	members := w.members[outerMemberCount:]
	if len(members) == 0 {
		w.text = append(w.text, "{}"...)
		return nil
	}
	slices.SortFunc(members, func(a, b member) int {
		if c := bytes.Compare(w.names[a.nameStart:a.nameEnd], w.names[b.nameStart:b.nameEnd]); c != 0 {
			return c
		}
		return cmp.Compare(a.first, b.first)
	})
	w.text[w.segments[members[0].first].start] = '{'
	for _, entry := range members {
		w.segments[previous].next = entry.first
		previous = entry.last
	}
	closer := w.startSegment()
	w.segments[previous].next = closer
	w.text = append(w.text, '}')
	w.members = w.members[:outerMemberCount]
	w.names = w.names[:outerNamesLength]
	return nil
}

func appendFolded(dst, name []byte) []byte {
	for len(name) > 0 {
		r, size := utf8.DecodeRune(name)
		if 'a' <= r && r <= 'z' {
			r -= 'a' - 'A'
		} else if r >= utf8.RuneSelf {
			for unicode.SimpleFold(r) > r { // advance to the greatest, after which SimpleFold wraps around
				r = unicode.SimpleFold(r)
			}
			r = unicode.SimpleFold(r)
		}
		dst = utf8.AppendRune(dst, r)
		name = name[size:]
	}
	return dst
}

// appendDoubling is append with a growth factor of two. For a large slice, the lower factor of append
// allocates five times the final size.
func appendDoubling[T any](list []T, element T) []T {
	if len(list) == cap(list) {
		list = slices.Grow(list, len(list))
	}
	return append(list, element)
}
