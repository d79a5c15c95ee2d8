// Package resultjson stores results as JSON, and rejects any result that would not round-trip.
//
// It follows the names, tags and marshaling methods of encoding/json. It has its own encoder and
// decoder because encoding/json drops data silently in both directions, and detecting that would
// take a second pass over every result.
//
// # Stored format
//
// If the current and the legacy rules of package typeinfo are identical for a type, a stored result
// is plain JSON. Otherwise one byte precedes the JSON, to record that the current rules apply:
//
//	0x20  The legacy rules give the same JSON. A decoder with those rules skips this byte as white space.
//	0x02  They do not. A decoder with those rules reports a syntax error instead of a wrong value.
//
// A stored result with no prefix is decoded by the legacy rules and, if that fails, by the current ones.
package resultjson

import (
	"bytes"
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"github.com/idem/idem/internal/encoding/jsonscan"
	"github.com/idem/idem/internal/encoding/typeinfo"
)

// MaxSize is the maximum size of an encoded result, in bytes.
const MaxSize = 64 << 20

// The prefixes of a stored result, which the package comment specifies.
const (
	prefixCompatible   = ' '
	prefixIncompatible = 0x02
)

// CheckType returns an error that names the field if values of goType would not round-trip.
func CheckType(goType reflect.Type) error {
	root := describeRoot(goType)
	if err := cmp.Or(root.encodeErr, root.decodeErr); err != nil {
		return fmt.Errorf("%w; return plain exported data, tag a field that need not be stored `json:\"-\"`, "+
			"or give the scope a codec", newResultError(goType, err))
	}
	return nil
}

// IsLegacyType reports whether the legacy rules accept goType, so that results of that type may be stored
// even if [CheckType] rejects it.
func IsLegacyType(goType reflect.Type) bool {
	_, encodeErr := legacyRules.encodable.Describe(goType)
	_, decodeErr := legacyRules.decodable.Describe(goType)
	return encodeErr == nil && decodeErr == nil
}

// DescribeDecodable returns the description by which [Unmarshal] decodes goType, or an error if it cannot.
func DescribeDecodable(goType reflect.Type) (*typeinfo.Type, error) {
	return currentRules.decodable.Describe(goType)
}

// Marshal returns *value in the stored format. If *value would not round-trip or exceeds MaxSize, it returns
// an error that names the field and contains no data.
func Marshal[T any](value *T) ([]byte, error) {
	return marshalValue(reflect.ValueOf(value).Elem())
}

func marshalValue(value reflect.Value) ([]byte, error) {
	root := describeRoot(value.Type())
	if root.encodeErr != nil {
		return nil, newResultError(value.Type(), root.encodeErr)
	}
	data, err := encode(currentRules, root.encodable, value)
	if err != nil {
		return nil, newResultError(value.Type(), err)
	}
	if !root.isDivergent {
		return data, nil
	}
	if info, err := legacyRules.encodable.Describe(value.Type()); err == nil {
		if legacyData, err := encode(legacyRules, info, value); err == nil && bytes.Equal(data, legacyData) {
			return slices.Insert(data, 0, prefixCompatible), nil
		}
	}
	return slices.Insert(data, 0, prefixIncompatible), nil
}

// TrimPrefix returns the JSON in stored, which [Marshal] returned.
func TrimPrefix(stored []byte) []byte {
	if len(stored) > 0 && (stored[0] == prefixCompatible || stored[0] == prefixIncompatible) {
		return stored[1:]
	}
	return stored
}

// Unmarshal sets *value from data, which is manually entered JSON. It neither retains nor modifies data.
// Numbers in an interface become json.Numbers. If T cannot hold all of data, it zeroes *value and returns
// an error that names the field and contains no data.
func Unmarshal[T any](data []byte, value *T) error {
	target := reflect.ValueOf(value).Elem()
	err := decode(currentRules, data, target, false)
	if err != nil && describeRoot(target.Type()).isDivergent && decode(legacyRules, data, target, false) == nil {
		return nil // it may have been entered when the legacy rules applied
	}
	return newResultError(target.Type(), err)
}

// UnmarshalStored is Unmarshal for the output of [Marshal], in which bytes and strings are distinct.
func UnmarshalStored[T any](stored []byte, value *T) error {
	return unmarshalStoredValue(stored, reflect.ValueOf(value).Elem())
}

func unmarshalStoredValue(stored []byte, target reflect.Value) error {
	data := TrimPrefix(stored)
	root := describeRoot(target.Type())
	mayBeLegacy := root.isDivergent && len(data) == len(stored)
	if mayBeLegacy && decode(legacyRules, data, target, true) == nil {
		return nil
	}
	if root.decodeErr != nil {
		return newResultError(target.Type(), root.decodeErr)
	}
	return newResultError(target.Type(), decodeAs(root.decodable, data, target, true))
}

// CheckValue reads one value from scanner, and returns a path error unless a goType can hold it.
// isStored states whether [Marshal] wrote the JSON.
func CheckValue(scanner *jsonscan.Scanner, goType reflect.Type, isStored bool) error {
	data, err := scanner.ReadValue()
	if err != nil {
		return err
	}
	return decode(currentRules, data, reflect.New(goType).Elem(), isStored)
}

// newResultError starts the path of err at goType. It returns nil if err is nil.
func newResultError(goType reflect.Type, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("result %w", typeinfo.PrependPath("("+goType.String()+")", err))
}
