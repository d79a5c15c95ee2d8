package resultjson

import (
	"encoding/base64"
	"encoding/hex"
	"math"
	"math/big"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/idem/idem/internal/encoding/jsonscan"
	"github.com/idem/idem/internal/encoding/typeinfo"
)

// maxPooledSize is the capacity of the largest buffer that is reused.
const maxPooledSize = 64 << 10

var (
	errNotUTF8  = typeinfo.NewPathError("is not valid UTF-8; store such data in a []byte")
	errTooLarge = typeinfo.NewPathError("makes the result exceed 64 MiB; store it elsewhere and return a reference")
	errRedacted = typeinfo.NewPathError("cannot be recovered from the output of its marshal method; " +
		"return it as a plain string or []byte, or tag the field `json:\"-\"`")

	// errMarshal omits the method's own error, which may contain the value.
	errMarshal = typeinfo.NewPathError("failed to marshal itself")

	encoderPool = sync.Pool{New: func() any { return new(encoder) }}
)

type encoder struct {
	rules  *rules
	buffer []byte
}

// encode returns value, which info describes under rules, as JSON.
func encode(rules *rules, info *typeinfo.Type, value reflect.Value) ([]byte, error) {
	e := encoderPool.Get().(*encoder)
	e.rules = rules
	err := e.encodeValue(info, value, typeinfo.Depth{})
	data := e.buffer
	if cap(data) <= maxPooledSize {
		data = slices.Clone(data)
		e.buffer = e.buffer[:0]
		encoderPool.Put(e)
	}
	return data, err
}

func (e *encoder) writeText(text string) { e.buffer = append(e.buffer, text...) }

// encodeDynamicValue encodes the value that an interface holds.
func (e *encoder) encodeDynamicValue(value reflect.Value, depth typeinfo.Depth) error {
	info, err := e.rules.encodable.Describe(value.Type())
	if err != nil {
		return err
	}
	return e.encodeValue(info, value, depth)
}

func (e *encoder) encodeValue(info *typeinfo.Type, value reflect.Value, depth typeinfo.Depth) (err error) {
	switch {
	case info.Form == typeinfo.Wrapper:
		info, value = info.Unwrap(value)
		return e.encodeValue(info, value, depth)
	case info.Form != typeinfo.Plain:
		err = e.encodeMarshaler(info, value, depth)
	case info.Go == numberType:
		err = e.encodeNumber(value.String())
	case info.Kind == reflect.String:
		err = e.encodeString(value.String())
	case value.CanInt():
		e.buffer = strconv.AppendInt(e.buffer, value.Int(), 10)
	case value.CanUint():
		e.buffer = strconv.AppendUint(e.buffer, value.Uint(), 10)
	case info.Kind == reflect.Bool:
		e.buffer = strconv.AppendBool(e.buffer, value.Bool())
	case value.CanFloat():
		err = e.encodeFloat(value.Float(), info.Go.Bits())
	case isNullable(info.Kind) && value.IsNil():
		e.writeText("null")
	default:
		err = e.encodeComposite(info, value, depth)
	}
	if err == nil && len(e.buffer) > MaxSize {
		return errTooLarge
	}
	return err
}

func isNullable(kind reflect.Kind) bool {
	return kind == reflect.Pointer || kind == reflect.Interface || kind == reflect.Map || kind == reflect.Slice
}

func (e *encoder) encodeString(text string) error {
	if len(text) > MaxSize {
		return errTooLarge
	}
	if !utf8.ValidString(text) {
		return errNotUTF8
	}
	e.buffer = jsonscan.AppendQuote(e.buffer, text)
	return nil
}

// encodeBytes writes base64, as encoding/json does, but escapes the first character. Every JSON decoder
// reads the same text, and UnmarshalStored uses the escape to distinguish bytes from a string.
func (e *encoder) encodeBytes(data []byte) error {
	if len(data) > MaxSize {
		return errTooLarge
	}
	if len(data) == 0 {
		e.writeText(`""`)
		return nil
	}
	var firstBlock [4]byte
	firstBlockSize := min(len(data), 3)
	base64.StdEncoding.Encode(firstBlock[:], data[:firstBlockSize])
	e.writeText(`"\u00`)
	e.buffer = hex.AppendEncode(e.buffer, firstBlock[:1])
	e.buffer = append(e.buffer, firstBlock[1:]...)
	e.buffer = base64.StdEncoding.AppendEncode(e.buffer, data[firstBlockSize:])
	e.writeText(`"`)
	return nil
}

func (e *encoder) encodeFloat(number float64, bitSize int) error {
	if math.IsNaN(number) || math.IsInf(number, 0) {
		return typeinfo.NewPathError("is NaN or infinite, which JSON cannot represent")
	}
	format := byte('f')
	if magnitude := math.Abs(number); magnitude != 0 && magnitude < 1e-6 || magnitude >= 1e21 {
		format = 'e'
	}
	e.buffer = strconv.AppendFloat(e.buffer, number, format, -1, bitSize)
	return nil
}

// encodeNumber encodes a json.Number.
func (e *encoder) encodeNumber(text string) error {
	if text == "" {
		e.writeText("null") // not 0, which would decode as "0"
		return nil
	}
	scanner := jsonscan.Scanner{Source: typeinfo.StringBytes(text)}
	kind := scanner.PeekKind()
	token, err := scanner.ReadValue()
	if err != nil || kind != jsonscan.Number || len(token) != len(text) {
		return typeinfo.NewPathError("is a json.Number that holds no number")
	}
	e.writeText(text)
	return nil
}

// encodeRawJSON appends text, which must be one JSON value.
func (e *encoder) encodeRawJSON(text []byte, depth typeinfo.Depth) error {
	scanner := jsonscan.Scanner{Source: text, Depth: depth.Levels}
	token, err := scanner.ReadValue()
	if err != nil {
		return err
	}
	e.buffer = append(e.buffer, token...)
	return scanner.ExpectEnd()
}

func (e *encoder) encodeMarshaler(info *typeinfo.Type, value reflect.Value, depth typeinfo.Depth) error {
	value = typeinfo.MakeAddressable(value)
	marshaled, err := info.Marshal(value)
	switch {
	case info.IsDeclined(err):
		info, err = info.WithoutMethod()
		if err != nil {
			return err
		}
		return e.encodeValue(info, value, depth)
	case info.Form == typeinfo.JSON && len(marshaled) == 0 && info.Kind == reflect.Slice && value.Len() == 0:
		e.writeText("null") // an empty json.RawMessage
		return nil
	case err != nil:
		return errMarshal
	case len(marshaled) > MaxSize:
		return errTooLarge
	}
	if err := checkRoundTrip(info, value, marshaled); err != nil {
		return err
	}
	if info.Form == typeinfo.JSON {
		return e.encodeRawJSON(marshaled, depth)
	}
	return e.encodeString(string(marshaled))
}

// checkRoundTrip returns an error if value, which is addressable, is known to lose data in marshaled,
// the output of its own method.
func checkRoundTrip(info *typeinfo.Type, value reflect.Value, marshaled []byte) error {
	if info.WrapsBytes && info.LosesData(value, marshaled) {
		return errRedacted
	}
	switch pointer := value.Addr().Interface().(type) {
	case *time.Time:
		if _, offset := pointer.Zone(); offset%60 != 0 {
			return typeinfo.NewPathError("has a zone offset with seconds, which RFC 3339 drops; use UTC")
		}
	case *big.Float:
		decoded, ok := new(big.Float).SetString(string(marshaled))
		if !ok || decoded.Text('g', -1) != string(marshaled) {
			return typeinfo.NewPathError("has more digits than a decoded big.Float keeps; use a string or a big.Rat")
		}
	}
	return nil
}
