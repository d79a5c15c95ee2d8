// Package keycodec converts a key to and from its two representations: the bytes that stores compare,
// and the text that people read and enter.
//
// The bytes are the scope and then each part, each prefixed with its length as a uvarint. A step's key has
// a marker and its [Flows] between the scope and the parts, so that all steps of a flow share a prefix.
package keycodec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"
)

// Flows holds the IDs of the outermost and the innermost flow that enclose a step. A flow's ID is its token.
type Flows struct{ Root, Parent uuid.UUID }

const (
	// stepMarker is the length prefix of an empty part, which no key has.
	stepMarker = "\x00"

	flowIDSize = len(uuid.UUID{})
)

// Append returns the key that consists of prefix and parts. With an empty prefix and a scope as the only
// part, it returns the prefix of that scope's keys.
func Append(prefix string, parts ...string) string {
	key := append(make([]byte, 0, 128), prefix...)
	for _, part := range parts {
		key = binary.AppendUvarint(key, uint64(len(part)))
		key = append(key, part...)
	}
	return string(key)
}

// Tree returns the key prefix of all steps, at any depth, of the outermost flow whose ID is root.
func Tree(scope string, root uuid.UUID) string {
	return Append("", scope) + stepMarker + string(root[:])
}

// Steps returns the key prefix of the direct steps of the flow whose ID is flows.Parent.
func Steps(scope string, flows Flows) string {
	return Tree(scope, flows.Root) + string(flows.Parent[:])
}

// IsStep reports whether key is the key of a step.
func IsStep(key string) bool {
	_, rest := cutField(key)
	return strings.HasPrefix(rest, stepMarker)
}

// A Name holds the components of a key.
type Name struct {
	Scope string
	Flows *Flows // nil unless the key is a step's
	Parts []string
}

// Split returns the components of key. If key is malformed, it returns those before the malformed bytes.
func Split(key string) Name {
	scope, rest := cutField(key)
	name := Name{Scope: scope}
	if ids, ok := strings.CutPrefix(rest, stepMarker); ok && len(ids) >= 2*flowIDSize {
		name.Flows = new(Flows)
		copy(name.Flows.Root[:], ids)
		copy(name.Flows.Parent[:], ids[flowIDSize:])
		rest = ids[2*flowIDSize:]
	}
	for rest != "" {
		var part string
		part, rest = cutField(rest)
		name.Parts = append(name.Parts, part)
	}
	return name
}

// cutField splits data after its first length-prefixed field. Both results are empty if data is malformed.
func cutField(data string) (field, rest string) {
	size, prefixSize := binary.Uvarint([]byte(data[:min(len(data), binary.MaxVarintLen64)]))
	if prefixSize <= 0 || size > uint64(len(data)-prefixSize) {
		return "", ""
	}
	data = data[prefixSize:]
	return data[:size], data[size:]
}

// String joins the scope and the parts with slashes. A step has "~" and its flow's ID before its parts,
// or "~root.parent" in a nested flow. Characters that would be ambiguous, unprintable or parsed as a
// command-line flag are percent-encoded.
func (n Name) String() string {
	text := appendEscaped(nil, n.Scope, '-')
	if flows := n.Flows; flows != nil {
		text = append(text, "/~"+flows.Root.String()...)
		if flows.Parent != flows.Root {
			text = append(text, "."+flows.Parent.String()...)
		}
	}
	for _, part := range n.Parts {
		text = appendEscaped(append(text, '/'), part, '~')
	}
	return string(text)
}

// appendEscaped appends field with percent-encoding. It encodes reservedPrefix only at the start of field.
func appendEscaped(dst []byte, field string, reservedPrefix rune) []byte {
	for offset := 0; offset < len(field); {
		r, size := utf8.DecodeRuneInString(field[offset:])
		character := field[offset : offset+size]
		isReserved := strings.ContainsRune("%/ ", r) || offset == 0 && r == reservedPrefix
		if isReserved || r == utf8.RuneError || !unicode.IsPrint(r) {
			for _, b := range []byte(character) {
				dst = fmt.Appendf(dst, "%%%02X", b)
			}
		} else {
			dst = append(dst, character...)
		}
		offset += size
	}
	return dst
}

// Parse is the inverse of [Name.String]. It ignores leading and trailing white space.
func Parse(text string) (Name, error) {
	var name Name
	var err error
	fields := strings.Split(strings.TrimSpace(text), "/")
	if len(fields) < 2 {
		return Name{}, errors.New("write the scope, a slash, and the parts, as in scope/part")
	}
	if ids, ok := strings.CutPrefix(fields[1], "~"); ok {
		name.Flows, err = parseFlows(ids)
		if err != nil {
			return Name{}, err
		}
		fields = slices.Delete(fields, 1, 2)
	}
	for i, field := range fields {
		fields[i], err = url.PathUnescape(field)
		if err != nil {
			return Name{}, fmt.Errorf("%w; write %%25 for a percent sign", err)
		}
	}
	name.Scope = fields[0]
	name.Parts = fields[1:]
	return name, nil
}

// parseFlows parses "root" or "root.parent".
func parseFlows(text string) (*Flows, error) {
	root, parent, isNested := strings.Cut(text, ".")
	if !isNested {
		parent = root
	}
	flows := new(Flows)
	if flows.Root.UnmarshalText([]byte(root)) != nil || flows.Parent.UnmarshalText([]byte(parent)) != nil {
		return nil, errors.New(`"~" must be followed by a flow's token; write %7E for a part that begins with it`)
	}
	return flows, nil
}
