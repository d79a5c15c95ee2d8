package idem

import (
	"bytes"
	"context"
	"encoding"
	"encoding/json"
	jsonv2 "encoding/json/v2"
	"errors"
	"fmt"
	"reflect"

	"github.com/idem/idem/internal/encoding/jsonscan"
	"github.com/idem/idem/internal/encoding/record"
	"github.com/idem/idem/internal/encoding/resultjson"
)

// A result is the typed part of a call, so that the protocol needs no type parameter.
type result interface {
	// validate returns an error if fn must not run, for example because its type cannot be stored.
	validate(Codec) error
	// isLegacyType reports whether records of this type may exist although validate rejects it.
	isLegacyType() bool
	// describeShape returns the encoded shape of the type, which the caller must not modify.
	describeShape(Codec) []byte
	// run calls fn and retains its value.
	run(context.Context) error
	// encode encodes fn's value, and then decodes it as a replay would.
	encode(Codec) (record.Format, []byte, error)
	// decode decodes a stored result. It retains none of the bytes, which may belong to the store.
	decode(record.Format, []byte, Codec) error
}

// resultOf implements result for the result type T.
type resultOf[T any] struct {
	fn       func(context.Context) (T, error)
	returned T // by fn
	decoded  T // from the record
}

// selectReturnValue returns the value that accompanies err.
func (r *resultOf[T]) selectReturnValue(err error) (T, error) {
	switch {
	case err == nil:
		return r.decoded, nil
	case errors.Is(err, ErrNotSaved):
		return r.returned, err
	}
	var zero T
	return zero, err
}

// selectFormat returns the format in which a T is stored. A string or byte slice is stored raw, unless it
// has a marshal method.
func selectFormat[T any](codec Codec) record.Format {
	if format := findRawFormat[T](); format != record.None {
		switch any((*T)(nil)).(type) {
		case *json.RawMessage, *json.Number:
			return format
		case jsonv2.MarshalerTo, encoding.TextAppender:
		default:
			return format
		}
	}
	if codec != nil {
		return record.Codec
	}
	return record.JSON
}

// findRawFormat returns the raw format from which a T can be decoded, or None. It ignores MarshalJSONTo
// and AppendText, because existing records hold types with those methods in a raw format.
func findRawFormat[T any]() record.Format {
	var format record.Format
	switch goType := reflect.TypeFor[T](); {
	case goType.Kind() == reflect.String:
		format = record.String
	case goType.Kind() == reflect.Slice && goType.Elem() == reflect.TypeFor[byte]():
		format = record.Bytes
	default:
		return record.None
	}
	switch any((*T)(nil)).(type) {
	case *json.RawMessage:
	case json.Marshaler, encoding.TextMarshaler:
		return record.None
	}
	return format
}

func (r *resultOf[T]) validate(codec Codec) error {
	if r.fn == nil {
		return errors.New("fn is nil")
	}
	return r.validateType(codec)
}

// validateType returns an error if values of type T cannot be stored.
func (*resultOf[T]) validateType(codec Codec) error {
	if selectFormat[T](codec) != record.JSON {
		return nil
	}
	return resultjson.CheckType(reflect.TypeFor[T]())
}

func (r *resultOf[T]) isLegacyType() bool {
	return r.fn != nil && resultjson.IsLegacyType(reflect.TypeFor[T]())
}

func (r *resultOf[T]) run(ctx context.Context) (err error) {
	r.returned, err = r.fn(ctx)
	return err
}

func (r *resultOf[T]) encode(codec Codec) (format record.Format, data []byte, err error) {
	format = selectFormat[T](codec)
	switch value := reflect.ValueOf(&r.returned).Elem(); {
	case format == record.JSON:
		data, err = resultjson.Marshal(&r.returned)
	case format == record.String:
		data = []byte(value.String())
	case format == record.Bytes && !value.IsNil():
		data = value.Bytes()
	case format == record.Bytes, value.Kind() == reflect.Pointer && value.IsNil():
		format = record.Nil
	case value.Kind() == reflect.Pointer:
		data, err = codec.Marshal(r.returned)
	default:
		data, err = codec.Marshal(&r.returned)
	}
	if len(data) > resultjson.MaxSize {
		err = fmt.Errorf("the encoded result has %d bytes; the limit is %d", len(data), resultjson.MaxSize)
	}
	if err == nil {
		err = r.decode(format, data, codec)
	}
	return format, data, err
}

// decode and checkAgainstShape must accept the same combinations of formats.
func (r *resultOf[T]) decode(format record.Format, data []byte, codec Codec) error {
	var zero T
	r.decoded = zero // an earlier attempt may have set it
	if format == record.JSON {
		return resultjson.UnmarshalStored(data, &r.decoded)
	}
	if format == record.ManualJSON {
		return r.decodeManualResult(data, codec)
	}
	rawFormat := findRawFormat[T]()
	target := reflect.ValueOf(&r.decoded).Elem()
	switch {
	case format == record.String && rawFormat == record.String:
		target.SetString(string(data))
		return nil
	case format == record.Bytes && rawFormat == record.Bytes:
		target.SetBytes(append([]byte{}, data...))
		return nil
	case format == record.Nil && (rawFormat == record.Bytes || target.Kind() == reflect.Pointer):
		return nil
	}
	switch expected := selectFormat[T](codec); {
	case format == record.String && expected == record.JSON: // the type has become a pointer, or gained methods
		return resultjson.UnmarshalStored(jsonscan.AppendQuote(nil, data), &r.decoded)
	case format != expected:
		return newFormatError(format, expected)
	case target.Kind() == reflect.Pointer:
		target.Set(reflect.New(target.Type().Elem()))
		return codec.Unmarshal(bytes.Clone(data), r.decoded)
	}
	return codec.Unmarshal(bytes.Clone(data), &r.decoded)
}

// decodeManualResult decodes manually entered JSON. For a type that only its codec can store, such as a
// protobuf message, that is either the exported fields or the codec's bytes in base64.
func (r *resultOf[T]) decodeManualResult(data []byte, codec Codec) error {
	goType := reflect.TypeFor[T]()
	if _, err := resultjson.DescribeDecodable(goType); err == nil || selectFormat[T](codec) != record.Codec {
		return resultjson.Unmarshal(data, &r.decoded)
	}
	var codecBytes []byte
	if resultjson.Unmarshal(data, &codecBytes) == nil && codecBytes != nil {
		return r.decode(record.Codec, codecBytes, codec)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	decoder.UseNumber()
	if decoder.Decode(&r.decoded) != nil { // its error may contain the result
		return fmt.Errorf("the JSON is neither the exported fields of %v nor its codec's bytes in base64", goType)
	}
	return nil
}

var formatNames = map[record.Format]string{
	record.None: "nothing", record.JSON: "JSON", record.String: "a string", record.Bytes: "bytes",
	record.Nil: "nil", record.Codec: "a codec's bytes", record.ManualJSON: "JSON",
}

func newFormatError(actual, expected record.Format) error {
	return fmt.Errorf("the result is encoded as %s; expected %s", formatNames[actual], formatNames[expected])
}

// exportResult returns the value of [Record.Result] for a record that is Done.
func exportResult(rec *record.Record) []byte {
	if rec.Format == record.JSON {
		return bytes.Clone(resultjson.TrimPrefix(rec.Result))
	}
	return bytes.Clone(rec.Result)
}
