package resultjson

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"reflect"
	"strconv"
	"unicode/utf8"

	"github.com/idem/idem/internal/encoding/jsonscan"
	"github.com/idem/idem/internal/encoding/typeinfo"
)

// dynamicTypes holds, for each kind except null, the type that a value is decoded as in an interface.
var dynamicTypes = func() (types [jsonscan.Object + 1]*typeinfo.Type) {
	for kind, goType := range map[jsonscan.Kind]reflect.Type{
		jsonscan.Number: numberType,
		jsonscan.String: reflect.TypeFor[string](),
		jsonscan.Bool:   reflect.TypeFor[bool](),
		jsonscan.Array:  reflect.TypeFor[[]any](),
		jsonscan.Object: reflect.TypeFor[map[string]any](),
	} {
		types[kind], _ = DescribeDecodable(goType)
	}
	return types
}()

func newTypeMismatchError(info *typeinfo.Type, kind jsonscan.Kind) error {
	return typeinfo.NewPathError("has type %v, which cannot hold this JSON %v", info.Go, kind)
}

// A decoder's methods each read one JSON value into target, which is zero and addressable.
type decoder struct {
	scanner  jsonscan.Scanner
	isStored bool // whether Marshal wrote the JSON
}

// decode sets target from data, or to its zero value if it returns an error.
func decode(rules *rules, data []byte, target reflect.Value, isStored bool) error {
	info, err := rules.decodable.Describe(target.Type())
	if err != nil {
		target.SetZero()
		return err
	}
	return decodeAs(info, data, target, isStored)
}

// decodeAs is decode for a target whose type has been described.
func decodeAs(info *typeinfo.Type, data []byte, target reflect.Value, isStored bool) error {
	target.SetZero()
	d := decoder{scanner: jsonscan.Scanner{Source: data}, isStored: isStored}
	err := d.decodeValue(info, target)
	if err == nil {
		err = d.scanner.ExpectEnd()
	}
	if err != nil {
		target.SetZero()
	}
	return err
}

func (d *decoder) decodeValue(info *typeinfo.Type, target reflect.Value) error {
	kind := d.scanner.PeekKind()
	switch {
	case info.Form == typeinfo.Wrapper:
		return d.decodeValue(info.Unwrap(target))
	case info.Form == typeinfo.JSON:
		return d.decodeUnmarshaler(info, target, kind)
	case info.Form == typeinfo.Text || kind == jsonscan.Null:
	case info.Kind == reflect.Pointer:
		target.Set(reflect.New(info.Elem.Go))
		return d.decodeValue(info.Elem, target.Elem())
	case info.Kind == reflect.Interface:
		return d.decodeInterface(dynamicTypes[kind], target)
	case kind == jsonscan.Object && info.Kind == reflect.Struct:
		return d.decodeStruct(info, target)
	case kind == jsonscan.Object && info.Kind == reflect.Map:
		return d.decodeMap(info, target)
	case kind == jsonscan.Array && (info.Kind == reflect.Slice || info.Kind == reflect.Array):
		return d.decodeList(info, target)
	}
	token, err := d.scanner.ReadValue()
	if err != nil {
		return err
	}
	isStoredString := d.isStored && kind == jsonscan.String && info.Form == typeinfo.Plain && len(token) > len(`""`)
	if isStoredString && isEncodedBytes(token) != (info.Kind == reflect.Slice) {
		return newTypeMismatchError(info, kind)
	}
	if !setScalar(info, target, kind, token) {
		return newTypeMismatchError(info, kind)
	}
	return nil
}

func (d *decoder) decodeInterface(dynamicType *typeinfo.Type, target reflect.Value) error {
	dynamicValue := reflect.New(dynamicType.Go).Elem()
	isStored := d.isStored
	d.isStored = false // in an interface, bytes are decoded as a string
	err := d.decodeValue(dynamicType, dynamicValue)
	d.isStored = isStored
	target.Set(dynamicValue)
	return err
}

// decodeUnmarshaler calls the JSON method of target. It omits the method's error, which may contain the value.
func (d *decoder) decodeUnmarshaler(info *typeinfo.Type, target reflect.Value, kind jsonscan.Kind) error {
	start := d.scanner
	token, err := d.scanner.ReadValue()
	if err != nil {
		return err
	}
	err = info.Unmarshal(token, target)
	if info.IsDeclined(err) {
		info, err = info.WithoutMethod()
		if err != nil {
			return err
		}
		d.scanner = start
		return d.decodeValue(info, target)
	}
	if err != nil {
		return newTypeMismatchError(info, kind)
	}
	// By convention the method ignores null. That would silently leave a zero value, unless the zero
	// value is what marshals as null.
	if kind == jsonscan.Null && !isNullable(info.Kind) {
		if marshaled, _ := json.Marshal(target.Addr().Interface()); string(marshaled) != "null" {
			return newTypeMismatchError(info, kind)
		}
	}
	return nil
}

// isEncodedBytes reports whether a string token starts with an escape that only encodeBytes writes.
func isEncodedBytes(token []byte) bool {
	return len(token) > 6 && string(token[:5]) == `"\u00` && '2' <= token[5] && token[5] <= '7'
}

// setScalar stores token in target, and reports whether target can hold it. The set functions return no
// error, because the errors of the parsers contain the value.
func setScalar(info *typeinfo.Type, target reflect.Value, kind jsonscan.Kind, token []byte) bool {
	switch {
	case kind == jsonscan.Null:
		return isNullable(info.Kind) || info.Go == numberType
	case kind == jsonscan.String:
		text := jsonscan.Unquote(token)
		switch {
		case info.Form == typeinfo.Text:
			return setText(info, target, text)
		case info.Kind == reflect.Slice && info.Elem.Kind == reflect.Uint8:
			data, err := base64.StdEncoding.AppendDecode([]byte{}, text)
			target.SetBytes(data)
			return err == nil
		}
		return info.Kind == reflect.String && info.Go != numberType && setString(target, text)
	case info.Form == typeinfo.Text:
	case kind == jsonscan.Bool && info.Kind == reflect.Bool:
		target.SetBool(token[0] == 't')
		return true
	case kind == jsonscan.Number && info.Go == numberType:
		return setString(target, token)
	case kind == jsonscan.Number:
		return setNumber(target, token)
	}
	return false
}

func setText(info *typeinfo.Type, target reflect.Value, text []byte) bool {
	return utf8.Valid(text) && info.Unmarshal(text, target) == nil
}

func setString(target reflect.Value, text []byte) bool {
	target.SetString(string(text))
	return utf8.Valid(text)
}

func setNumber(target reflect.Value, text []byte) bool {
	switch {
	case target.CanInt():
		number, err := strconv.ParseInt(string(text), 10, target.Type().Bits())
		target.SetInt(number)
		return err == nil
	case target.CanUint():
		number, err := strconv.ParseUint(string(text), 10, target.Type().Bits())
		target.SetUint(number)
		return err == nil
	case target.CanFloat():
		return setFloat(target, text)
	}
	return false
}

// setFloat reports false if target would lose any significant digit of text.
func setFloat(target reflect.Value, text []byte) bool {
	bitSize := target.Type().Bits()
	number, err := strconv.ParseFloat(string(text), bitSize)
	if err != nil {
		return false
	}
	target.SetFloat(number)
	// A float32 preserves any 6 digits and a float64 any 12, unless the number underflows.
	if len(text) <= bitSize*3/16 && number != 0 {
		return true
	}
	var inputDigits, outputDigits, formatBuffer [32]byte
	formatted := strconv.AppendFloat(formatBuffer[:0], number, 'e', -1, bitSize)
	return bytes.Equal(
		appendSignificantDigits(inputDigits[:0], text),
		appendSignificantDigits(outputDigits[:0], formatted),
	)
}

func appendSignificantDigits(dst, number []byte) []byte {
	for _, c := range number {
		if c == 'e' || c == 'E' {
			break
		}
		if c >= '0' {
			dst = append(dst, c)
		}
	}
	return bytes.Trim(dst, "0")
}
