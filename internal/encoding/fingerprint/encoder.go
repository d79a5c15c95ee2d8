package fingerprint

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/idem/idem/internal/encoding/canonjson"
	"github.com/idem/idem/internal/encoding/typeinfo"
)

// maxPayloadSize is the size above which a payload is replaced by its hash.
const maxPayloadSize = 254

// The item tags, which the package comment specifies.
const (
	tagNil         = 'n'
	tagBool        = 'b'
	tagJSON        = 'j'
	tagInvalidJSON = 'x'
	tagFloat       = 'f'
	tagComplex     = 'c'
	tagString      = 's'
	tagBytes       = 'y'
	tagTime        = 't'
	tagList        = 'l'
	tagMap         = 'm'
	tagStruct      = 'o'
	tagPointer     = 'p'
	tagInterface   = 'i'
	tagUnderlying  = 'u'
)

var (
	timeType       = reflect.TypeFor[time.Time]()
	urlType        = reflect.TypeFor[url.URL]()
	numberType     = reflect.TypeFor[json.Number]()
	rawMessageType = reflect.TypeFor[json.RawMessage]()

	version1Types = typeinfo.Cache{Methods: typeinfo.MarshalMethods, Rule: markCustomType, Legacy: true}
	version2Types = typeinfo.Cache{Methods: typeinfo.MarshalMethods, Rule: markCustomType}
)

func markCustomType(_ *typeinfo.Cache, info *typeinfo.Type) error {
	switch info.Go {
	case timeType, urlType, numberType, rawMessageType:
		info.Form = typeinfo.Custom
	}
	return nil
}

// options select a variant of the encoding. The zero value is version 2.
type options struct {
	version1       bool
	go126TypeNames bool
}

// observations are the reasons why another variant of the encoding may give a different hash.
type observations struct {
	divergence     typeinfo.Divergence
	hasRenamedType bool // a type's name differs between Go 1.26 and Go 1.27
}

type encoder struct {
	options
	observations

	buffer      []byte
	hashedBytes int64                            // the total size of the payloads that were replaced by a hash
	maxLevel    int                              // the deepest level reached within the current reference
	memo        map[typeinfo.Reference]memoEntry // see encodeReference
}

func (e *encoder) describeType(goType reflect.Type) (*typeinfo.Type, error) {
	if e.version1 {
		return version1Types.Describe(goType)
	}
	info, err := version2Types.Describe(goType)
	if err == nil {
		e.divergence = max(e.divergence, info.Divergence)
	}
	return info, err
}

// finishItem completes the item whose payload is buffer[start:].
func (e *encoder) finishItem(tag byte, start int) {
	payload := e.buffer[start:]
	if len(payload) > maxPayloadSize {
		e.buffer = e.buffer[:start]
		e.appendItem(tag, payload)
	} else {
		e.buffer = append(e.buffer, byte(len(payload)), tag)
	}
}

func (e *encoder) appendItem(tag byte, payload []byte) {
	if len(payload) > maxPayloadSize {
		hash := sha256.Sum256(payload)
		e.hashedBytes += int64(len(payload))
		e.buffer = append(append(e.buffer, hash[:]...), maxPayloadSize+1, tag)
	} else {
		e.buffer = appendShortItem(e.buffer, tag, payload)
	}
}

func appendShortItem(dst []byte, tag byte, payload []byte) []byte {
	return append(append(dst, payload...), byte(len(payload)), tag)
}

func (e *encoder) appendStringItem(tag byte, payload string) {
	e.appendItem(tag, typeinfo.StringBytes(payload))
}

// encodeRoot appends the item of root, after following its pointers and interfaces.
func (e *encoder) encodeRoot(root any) error {
	switch root := root.(type) {
	case string:
		e.appendStringItem(tagString, root)
		return nil
	case []byte:
		e.appendItem(tagBytes, root)
		return nil
	}
	value := reflect.ValueOf(root)
	for range typeinfo.MaxIndirections {
		if !value.IsValid() {
			e.appendItem(tagNil, nil)
			return nil
		}
		info, err := e.describeType(value.Type())
		if err != nil {
			return err
		}
		if info.Kind == reflect.Pointer && !value.IsNil() {
			info, value = info.Elem, value.Elem() // saves a cache lookup
		}
		if !isIndirect(info.Kind) {
			_, err = e.encodeValue(info, value, typeinfo.Depth{})
			return err
		}
		value = value.Elem()
	}
	return typeinfo.ErrTooDeep
}

func isIndirect(kind reflect.Kind) bool { return kind == reflect.Pointer || kind == reflect.Interface }

// encodeValue appends the item of value, and reports whether a field that holds value counts as zero.
func (e *encoder) encodeValue(info *typeinfo.Type, value reflect.Value, depth typeinfo.Depth) (isZero bool, _ error) {
	switch info.Form {
	case typeinfo.Custom:
		return e.encodeCustom(info, value)
	case typeinfo.JSON, typeinfo.Text:
		return e.encodeMarshaler(info, value, depth)
	case typeinfo.Wrapper:
		info, value = info.Unwrap(value)
		return e.encodeValue(info, value, depth)
	}
	start := len(e.buffer)
	switch {
	case info.Kind == reflect.String:
		text := value.String()
		e.appendStringItem(tagString, text)
		return text == "", nil
	case value.CanInt():
		e.buffer = strconv.AppendInt(e.buffer, value.Int(), 10)
		e.finishItem(tagJSON, start)
	case value.CanUint():
		e.buffer = strconv.AppendUint(e.buffer, value.Uint(), 10)
		e.finishItem(tagJSON, start)
	case info.Kind == reflect.Bool && value.Bool():
		e.appendStringItem(tagBool, "\x01")
	case info.Kind == reflect.Bool:
		e.appendStringItem(tagBool, "\x00")
	case value.CanFloat():
		e.buffer = appendFloat(e.buffer, value.Float())
		e.finishItem(tagFloat, start)
	case value.CanComplex():
		e.buffer = appendFloat(e.buffer, real(value.Complex()))
		e.buffer = appendFloat(e.buffer, imag(value.Complex()))
		e.finishItem(tagComplex, start)
	case info.Kind == reflect.Array && info.IsBytes():
		e.appendItem(tagBytes, typeinfo.MakeAddressable(value).Bytes())
	case info.Kind == reflect.Slice && info.IsBytes():
		e.appendItem(tagBytes, value.Bytes())
		return value.Len() == 0, nil
	case isIndirect(info.Kind) && value.IsNil():
		e.appendItem(tagNil, nil)
	default:
		return e.encodeComposite(info, value, depth)
	}
	return value.IsZero(), nil
}

func appendFloat(dst []byte, number float64) []byte {
	bits := math.Float64bits(number)
	if number == 0 {
		bits = 0
	} else if math.IsNaN(number) {
		bits = 0x7ff8 << 48
	}
	return binary.BigEndian.AppendUint64(dst, bits)
}

// encodeCustom encodes the types that markCustomType selects.
func (e *encoder) encodeCustom(info *typeinfo.Type, value reflect.Value) (isZero bool, _ error) {
	switch info.Go {
	case timeType:
		instant, _ := reflect.TypeAssert[time.Time](value)
		start := len(e.buffer)
		e.buffer = binary.BigEndian.AppendUint64(e.buffer, uint64(instant.Unix()))
		e.buffer = binary.BigEndian.AppendUint32(e.buffer, uint32(instant.Nanosecond()))
		e.finishItem(tagTime, start)
		return instant.IsZero(), nil
	case urlType:
		address, _ := reflect.TypeAssert[url.URL](value)
		e.appendStringItem(tagString, address.String())
		return value.IsZero(), nil
	case numberType:
		return value.Len() == 0, e.encodeJSON(typeinfo.StringBytes(value.String()))
	}
	return value.Len() == 0, e.encodeJSON(value.Bytes())
}

func (e *encoder) encodeJSON(text []byte) (err error) {
	start := len(e.buffer)
	e.buffer, err = canonjson.AppendJSON(e.buffer, text)
	switch {
	case errors.Is(err, canonjson.ErrTooDeep):
		return err
	case err != nil:
		e.appendItem(tagInvalidJSON, text)
	default:
		e.finishItem(tagJSON, start)
	}
	return nil
}

func (e *encoder) encodeMarshaler(info *typeinfo.Type, value reflect.Value, depth typeinfo.Depth) (bool, error) {
	marshaled, err := info.Marshal(value)
	if info.IsDeclined(err) {
		info, err = info.WithoutMethod()
		if err != nil {
			return false, err
		}
		return e.encodeValue(info, value, depth)
	}
	if err != nil {
		return false, fmt.Errorf("its marshal method failed: %w", err)
	}
	if info.WrapsBytes && info.LosesData(value, marshaled) {
		e.divergence = typeinfo.LegacyDropsData
		e.appendItem(tagUnderlying, typeinfo.WrappedBytes(value))
		return isEmpty(value), nil
	}
	isZero := isEmpty(value) || marshalsAsZero(info, marshaled)
	if info.Form == typeinfo.JSON {
		return isZero, e.encodeJSON(marshaled)
	}
	e.appendItem(tagString, marshaled)
	return isZero, nil
}

// isEmpty reports whether value is the zero value of its type, or an empty slice or map.
func isEmpty(value reflect.Value) bool {
	switch value.Kind() {
	case reflect.Slice, reflect.Map:
		return value.Len() == 0
	case reflect.String:
		return value.String() == "" // faster than IsZero
	}
	return value.IsZero()
}

// marshaledZeros maps a *typeinfo.Type to the marshaled form of its zero value as a []byte, or to nil if that
// is null or an error.
var marshaledZeros sync.Map

// marshalsAsZero detects a value that equals zero but is not Go's zero value, such as a big.Int after 1-1.
func marshalsAsZero(info *typeinfo.Type, marshaled []byte) bool {
	cached, ok := marshaledZeros.Load(info)
	if !ok {
		if text, err := info.Marshal(reflect.Zero(info.Go)); err == nil && string(text) != "null" {
			cached = slices.Clone(text)
		}
		marshaledZeros.Store(info, cached)
	}
	zeroText, ok := cached.([]byte)
	return ok && bytes.Equal(zeroText, marshaled)
}
