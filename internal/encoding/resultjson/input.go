package resultjson

// The input of an outbox operation is stored like a result, with one stricter rule: a result may omit a field that
// is tagged `json:"-"`, but a handler must get all of its input. The errors in this file start with the path.

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"

	"github.com/idem/idem/internal/encoding/typeinfo"
)

// CheckInputType is [CheckType] for an input.
func CheckInputType(goType reflect.Type) error {
	root := describeRoot(goType)
	return errors.Unwrap(newResultError(goType, cmp.Or(root.encodeErr, root.decodeErr)))
}

// MarshalInput is [Marshal] for an input.
func MarshalInput[T any](value *T) ([]byte, error) {
	data, err := Marshal(value)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	var decoded T
	if err := UnmarshalInput(data, &decoded); err != nil {
		return nil, err
	}
	err = checkIgnoredFields(reflect.ValueOf(value).Elem(), reflect.ValueOf(&decoded).Elem(), 0)
	return data, errors.Unwrap(newResultError(reflect.TypeFor[T](), err))
}

// UnmarshalInput is [UnmarshalStored] for an input.
func UnmarshalInput[T any](stored []byte, value *T) error {
	return errors.Unwrap(UnmarshalStored(stored, value))
}

// maxIgnoredFieldDepth ends the search in a value whose marshal method hides a cycle.
const maxIgnoredFieldDepth = 4000

// checkIgnoredFields returns an error if original has a non-zero field tagged `json:"-"` that decoded lacks.
// decoded is the zero Value where it has no counterpart.
func checkIgnoredFields(original, decoded reflect.Value, depth int) error {
	if !original.IsValid() || depth > maxIgnoredFieldDepth {
		return nil
	}
	if !decoded.IsValid() || decoded.Type() != original.Type() {
		decoded = reflect.Zero(original.Type())
	}
	switch original.Kind() {
	case reflect.Pointer, reflect.Interface:
		return checkIgnoredFields(original.Elem(), decoded.Elem(), depth+1)
	case reflect.Struct:
		return checkStructFields(original, decoded, depth+1)
	case reflect.Slice, reflect.Array:
		if original.Type().Elem().Kind() < reflect.Array { // a boolean or a number
			return nil
		}
		for index := range original.Len() {
			var counterpart reflect.Value
			if index < decoded.Len() {
				counterpart = decoded.Index(index)
			}
			if err := checkIgnoredFields(original.Index(index), counterpart, depth+1); err != nil {
				return typeinfo.PrependPath(fmt.Sprintf("[%d]", index), err)
			}
		}
	case reflect.Map:
		for key, element := range original.Seq2() {
			if err := checkIgnoredFields(element, decoded.MapIndex(key), depth+1); err != nil {
				return typeinfo.PrependPath("[...]", err)
			}
		}
	}
	return nil
}

func checkStructFields(original, decoded reflect.Value, depth int) error {
	for index := range original.NumField() {
		field := original.Type().Field(index)
		value, counterpart := original.Field(index), decoded.Field(index)
		var err error
		switch {
		case field.Tag.Get("json") == "-":
			if !value.IsZero() && counterpart.IsZero() { // an unmarshal method may have restored it
				err = typeinfo.NewPathError("is not zero, but is tagged `json:\"-\"` and so is not stored")
			}
		case field.IsExported() || field.Anonymous:
			err = checkIgnoredFields(value, counterpart, depth)
		}
		if err != nil {
			return typeinfo.PrependPath("."+field.Name, err)
		}
	}
	return nil
}
