package typeinfo

import (
	"bytes"
	"encoding/json"
	"reflect"
	"unsafe"

	"github.com/idem/idem/internal/encoding/jsonscan"
)

// maxWrapperDepth limits the structs and pointers around a wrapped string, since a type may contain itself.
const maxWrapperDepth = 8

// canLoseData returns the value of Type.WrapsBytes for goType with method.
func (c *Cache) canLoseData(goType reflect.Type, method Method) bool {
	return !c.Legacy && method.isMarshal() && !isStandardType(goType) && wrapsBytes(goType)
}

// wrapsBytes reports whether goType is a string or a byte slice, or leads to one through pointers and
// structs that have one field.
func wrapsBytes(goType reflect.Type) bool {
	for range maxWrapperDepth {
		switch goType.Kind() {
		case reflect.String:
			return true
		case reflect.Slice:
			return goType.Elem().Kind() == reflect.Uint8
		case reflect.Pointer:
			goType = goType.Elem()
		case reflect.Struct:
			index, ok := findOnlyField(goType)
			if !ok {
				return false
			}
			goType = goType.Field(index).Type
		default:
			return false
		}
	}
	return false
}

// findOnlyField returns the index of the only field of structType whose size is not zero.
func findOnlyField(structType reflect.Type) (index int, ok bool) {
	fieldCount := 0
	for i := range structType.NumField() {
		if structType.Field(i).Type.Size() > 0 {
			index = i
			fieldCount++
		}
	}
	return index, fieldCount == 1
}

// unwrapOnce returns the target of a pointer or the only field of an addressable struct. It returns the
// zero Value for a nil pointer, a string or a slice.
func unwrapOnce(value reflect.Value) reflect.Value {
	switch value.Kind() {
	case reflect.Pointer:
		return value.Elem()
	case reflect.Struct:
		index := 0
		if value.NumField() > 1 {
			index, _ = findOnlyField(value.Type())
		}
		return makeAccessible(value.Field(index))
	}
	return reflect.Value{}
}

// WrappedBytes returns the data of value, whose Type has WrapsBytes set. The caller must not modify it.
func WrappedBytes(value reflect.Value) []byte {
	for ; value.IsValid(); value = unwrapOnce(MakeAddressable(value)) {
		switch value.Kind() {
		case reflect.String:
			return StringBytes(value.String())
		case reflect.Slice:
			return value.Bytes()
		}
	}
	return nil
}

// StringBytes returns the bytes of text without copying them. The caller must not modify them.
func StringBytes(text string) []byte { return unsafe.Slice(unsafe.StringData(text), len(text)) }

// LosesData reports whether value cannot be recovered from marshaled, the output of t.Marshal for it, as when
// an account number marshals as "REDACTED". It is valid only if t.WrapsBytes is set.
func (t *Type) LosesData(value reflect.Value, marshaled []byte) bool {
	wrapped := WrappedBytes(value)
	if bytes.Equal(marshaled, wrapped) {
		return false
	}
	if t.Form == Text {
		return !roundTrips(value, jsonscan.AppendQuote(nil, marshaled))
	}
	if len(wrapped) == 0 && string(marshaled) == "null" {
		return false
	}
	var buffer [64]byte
	return !bytes.Equal(marshaled, jsonscan.AppendQuote(buffer[:0], wrapped)) && !roundTrips(value, marshaled)
}

// roundTrips reports whether text, a JSON value, decodes to the bytes that original wraps, or to a value
// that an Equal method reports as equal. A panic in a method counts as false.
func roundTrips(original reflect.Value, text []byte) (equal bool) {
	defer func() { _ = recover() }()
	decoded := reflect.New(original.Type()).Elem()
	if json.Unmarshal(text, decoded.Addr().Interface()) != nil {
		return false
	}
	if bytes.Equal(WrappedBytes(original), WrappedBytes(decoded)) {
		return true
	}
	for original = MakeAddressable(original); original.IsValid() && decoded.IsValid(); {
		if callEqualMethod(original, decoded) {
			return true
		}
		original, decoded = unwrapOnce(original), unwrapOnce(decoded)
	}
	return false
}

// callEqualMethod returns a.Equal(b) or a.Equal(&b), or false if there is no such method.
func callEqualMethod(a, b reflect.Value) bool {
	method := a.Addr().MethodByName("Equal")
	for _, argument := range []reflect.Value{b, b.Addr()} {
		signature := reflect.FuncOf([]reflect.Type{argument.Type()}, []reflect.Type{reflect.TypeFor[bool]()}, false)
		if method.IsValid() && method.Type() == signature {
			return method.Call([]reflect.Value{argument})[0].Bool()
		}
	}
	return false
}

// marshalsAsConstant reports whether t, which has WrapsBytes set, marshals its zero value and a non-zero value
// as the same placeholder.
func (t *Type) marshalsAsConstant() bool {
	value := reflect.New(t.Go).Elem()
	zeroText, err := t.Marshal(value)
	if err != nil || !t.LosesData(value, zeroText) {
		return false
	}
	for inner := value; inner.IsValid(); inner = unwrapOnce(inner) {
		switch inner.Kind() {
		case reflect.Pointer:
			inner.Set(reflect.New(inner.Type().Elem()))
		case reflect.String:
			inner.SetString("1")
		case reflect.Slice:
			inner.SetBytes([]byte("1"))
		}
	}
	text, err := t.Marshal(value)
	return err == nil && bytes.Equal(text, zeroText)
}
