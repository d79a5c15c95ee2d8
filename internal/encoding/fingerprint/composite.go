package fingerprint

import (
	"bytes"
	"reflect"
	"slices"
	"strings"

	"github.com/idem/idem/internal/encoding/jsonscan"
	"github.com/idem/idem/internal/encoding/typeinfo"
)

const (
	// memoThresholdBytes is the number of hashed bytes from which the item of a reference is memoized.
	memoThresholdBytes = 4 << 10

	// maxElementDepth limits the search for a named struct, since a type may be its own element type.
	maxElementDepth = 16

	// The name of json.RawMessage as a type argument. In Go 1.27 it is an alias.
	rawMessageName      = "encoding/json/jsontext.Value"
	rawMessageNameGo126 = "encoding/json.RawMessage"
)

type memoEntry struct {
	item   string
	levels int // of nesting below the reference
}

// encodeComposite is encodeValue for a Plain type that contains other values.
func (e *encoder) encodeComposite(info *typeinfo.Type, value reflect.Value, depth typeinfo.Depth) (bool, error) {
	depth, ok := depth.Enter(value)
	if !ok {
		return false, typeinfo.ErrTooDeep
	}
	e.maxLevel = max(e.maxLevel, depth.Levels)
	switch info.Kind {
	case reflect.Struct:
		return e.encodeStruct(info, value, depth)
	case reflect.Array:
		return e.encodeList(info, value, depth)
	}
	return isEmpty(value), e.encodeReference(info, value, depth)
}

// encodeReference encodes a slice, map, interface or pointer. It memoizes expensive items, because a graph
// with shared nodes would otherwise take time exponential in its size.
func (e *encoder) encodeReference(info *typeinfo.Type, value reflect.Value, depth typeinfo.Depth) (err error) {
	if e.memo != nil {
		entry, ok := e.memo[typeinfo.NewReference(value)]
		if ok && depth.Levels+entry.levels <= jsonscan.MaxDepth {
			e.buffer = append(e.buffer, entry.item...)
			e.maxLevel = max(e.maxLevel, depth.Levels+entry.levels)
			return nil
		}
	}
	start := len(e.buffer)
	hashedBefore := e.hashedBytes
	outerMaxLevel := e.maxLevel
	e.maxLevel = depth.Levels
	switch info.Kind {
	case reflect.Slice:
		_, err = e.encodeList(info, value, depth)
	case reflect.Map:
		err = e.encodeMap(info, value, depth)
	case reflect.Interface:
		err = e.encodeDynamicValue(value.Elem(), depth)
	default:
		_, err = e.encodeValue(info.Elem, value.Elem(), depth)
		if isIndirect(info.Elem.Kind) && value.Elem().IsNil() {
			e.finishItem(tagPointer, start)
		}
	}
	if err == nil && e.hashedBytes-hashedBefore >= memoThresholdBytes {
		if e.memo == nil {
			e.memo = map[typeinfo.Reference]memoEntry{}
		}
		e.memo[typeinfo.NewReference(value)] = memoEntry{string(e.buffer[start:]), e.maxLevel - depth.Levels}
	}
	e.maxLevel = max(e.maxLevel, outerMaxLevel)
	return err
}

// encodeDynamicValue encodes the value that an interface holds.
func (e *encoder) encodeDynamicValue(value reflect.Value, depth typeinfo.Depth) error {
	info, err := e.describeType(value.Type())
	if err != nil {
		return typeinfo.PrependPath(".("+value.Type().String()+")", err)
	}
	element := info
	for i := 0; element.Elem != nil && i < maxElementDepth; i++ {
		element = element.Elem
	}
	if element.Kind != reflect.Struct || element.Go.Name() == "" {
		_, err = e.encodeValue(info, value, depth)
		return err
	}
	start := len(e.buffer)
	e.appendTypeName(element.Go)
	_, err = e.encodeValue(info, value, depth)
	e.finishItem(tagInterface, start)
	return err
}

func (e *encoder) appendTypeName(goType reflect.Type) {
	name := goType.Name()
	if strings.HasSuffix(name, "]") && strings.Contains(name, rawMessageName) {
		e.hasRenamedType = true
		if e.go126TypeNames {
			name = strings.ReplaceAll(name, rawMessageName, rawMessageNameGo126)
		}
	}
	start := len(e.buffer)
	e.buffer = append(e.buffer, goType.PkgPath()...)
	e.buffer = append(e.buffer, '.')
	e.buffer = append(e.buffer, name...)
	e.finishItem(tagString, start)
}

func (e *encoder) encodeList(info *typeinfo.Type, list reflect.Value, depth typeinfo.Depth) (allZero bool, _ error) {
	start := len(e.buffer)
	allZero = true
	for i := range list.Len() {
		isZero, err := e.encodeValue(info.Elem, list.Index(i), depth)
		if err != nil {
			return false, typeinfo.PrependIndex(i, err)
		}
		allZero = allZero && isZero
	}
	e.finishItem(tagList, start)
	return allZero, nil
}

func (e *encoder) encodeMap(info *typeinfo.Type, value reflect.Value, depth typeinfo.Depth) error {
	type span struct{ start, end int } // of one entry in the buffer
	start := len(e.buffer)
	var smallSpans [8]span // avoids an allocation for a small map
	spans := slices.Grow(smallSpans[:0], value.Len())
	key := reflect.New(info.Key.Go).Elem()
	element := reflect.New(info.Elem.Go).Elem()
	for iterator := value.MapRange(); iterator.Next(); {
		key.SetIterKey(iterator)
		element.SetIterValue(iterator)
		entryStart := len(e.buffer)
		if _, err := e.encodeValue(info.Key, key, depth); err != nil {
			return typeinfo.PrependPath("[key]", err)
		}
		if _, err := e.encodeValue(info.Elem, element, depth); err != nil {
			return typeinfo.PrependPath("[]", err)
		}
		spans = append(spans, span{entryStart, len(e.buffer)})
	}
	slices.SortFunc(spans, func(a, b span) int {
		return bytes.Compare(e.buffer[a.start:a.end], e.buffer[b.start:b.end])
	})
	unsortedEnd := len(e.buffer)
	for _, entry := range spans {
		e.buffer = append(e.buffer, e.buffer[entry.start:entry.end]...)
	}
	e.buffer = append(e.buffer[:start], e.buffer[unsortedEnd:]...)
	e.finishItem(tagMap, start)
	return nil
}

func (e *encoder) encodeStruct(info *typeinfo.Type, value reflect.Value, depth typeinfo.Depth) (allZero bool, _ error) {
	start := len(e.buffer)
	var writtenViaPointer []*typeinfo.Field
	for _, field := range info.SortedFields {
		fieldValue := field.Value(value)
		if !fieldValue.IsValid() || isEmpty(fieldValue) {
			continue
		}
		fieldStart := len(e.buffer)
		e.appendStringItem(tagString, field.Name)
		isZero, err := e.encodeValue(field.Type, fieldValue, depth)
		switch {
		case err != nil:
			return false, typeinfo.PrependPath(field.Path, err)
		case isZero && (!field.OmitZero || field.Type.Form == typeinfo.Plain || field.Type.Form == typeinfo.Custom):
			e.buffer = e.buffer[:fieldStart]
		case field.ViaEmbeddedPointer:
			writtenViaPointer = append(writtenViaPointer, field)
		}
	}
	for _, pointer := range info.EmbeddedPointers {
		pointerValue := pointer.Value(value)
		isSet := pointerValue.IsValid() && !pointerValue.IsNil()
		if isSet && !slices.ContainsFunc(writtenViaPointer, pointer.Contains) {
			e.appendStringItem(tagPointer, pointer.Name)
		}
	}
	allZero = len(e.buffer) == start
	e.finishItem(tagStruct, start)
	return allZero, nil
}
