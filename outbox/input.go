package outbox

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"

	"github.com/idem/idem/internal/encoding/resultjson"
)

// The first byte of a stored input states its format.
const (
	formatJSON   = 'j' // that of a stored result
	formatString = 's'
	formatBytes  = 'b'
)

const maxInputBytes = resultjson.MaxSize

// checkInputType returns an error if values of type In cannot be stored.
func checkInputType[In any]() error {
	if err := resultjson.CheckInputType(reflect.TypeFor[In]()); err != nil {
		return fmt.Errorf("input %w; use plain exported data", err)
	}
	return nil
}

// encodeInput returns the stored form of input, or an error if decodeInput would not restore all of it.
func encodeInput[In any](input In) ([]byte, error) {
	switch raw := any(&input).(type) {
	case *string:
		return encodeRaw(formatString, *raw)
	case *[]byte:
		if *raw != nil {
			return encodeRaw(formatBytes, *raw)
		}
	}
	data, err := resultjson.MarshalInput(&input)
	if err != nil {
		return nil, fmt.Errorf("input %w", err)
	}
	return encodeRaw(formatJSON, data)
}

func encodeRaw[Bytes string | []byte](format byte, data Bytes) ([]byte, error) {
	if len(data) > maxInputBytes {
		return nil, fmt.Errorf("input has %d bytes; the limit is %d", len(data), maxInputBytes)
	}
	return append(append(make([]byte, 0, 1+len(data)), format), data...), nil
}

// decodeInput fails unless an In can hold all of stored, which it does not retain.
func decodeInput[In any](stored []byte) (input In, err error) {
	if len(stored) == 0 {
		return input, errors.New("input is missing")
	}
	format, data := stored[0], stored[1:]
	target := reflect.ValueOf(&input).Elem()
	switch {
	case format == formatJSON:
		if err := resultjson.UnmarshalInput(data, &input); err != nil {
			return input, fmt.Errorf("input %w", err)
		}
	case format == formatString && target.Kind() == reflect.String:
		target.SetString(string(data))
	case format == formatBytes && target.Kind() == reflect.Slice && target.Type().Elem() == reflect.TypeFor[byte]():
		target.SetBytes(bytes.Clone(data))
	default:
		return input, fmt.Errorf("input is stored as a string or as bytes, which %v cannot hold", target.Type())
	}
	return input, nil
}
