package resultjson

import (
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/idem/idem/internal/encoding/jsonscan"
	"github.com/idem/idem/internal/encoding/typeinfo"
)

// encodeComposite is encodeValue for a Plain type that contains other values.
func (e *encoder) encodeComposite(info *typeinfo.Type, value reflect.Value, depth typeinfo.Depth) error {
	if info.Kind == reflect.Slice && info.IsBytes() {
		return e.encodeBytes(value.Bytes())
	}
	depth, ok := depth.Enter(value)
	if !ok {
		return typeinfo.ErrTooDeep
	}
	switch info.Kind {
	case reflect.Struct:
		return e.encodeStruct(info, value, depth)
	case reflect.Map:
		return e.encodeMap(info, value, depth)
	case reflect.Interface:
		return e.encodeDynamicValue(value.Elem(), depth)
	case reflect.Pointer:
		return e.encodePointerTarget(info.Elem, value.Elem(), depth)
	}
	e.writeText("[")
	for i := range value.Len() {
		if i > 0 {
			e.writeText(",")
		}
		if err := e.encodeValue(info.Elem, value.Index(i), depth); err != nil {
			return typeinfo.PrependIndex(i, err)
		}
	}
	e.writeText("]")
	return nil
}

// encodePointerTarget never encodes a nil target as null, because that would decode as a nil pointer.
func (e *encoder) encodePointerTarget(info *typeinfo.Type, target reflect.Value, depth typeinfo.Depth) error {
	if info.Form != typeinfo.Plain || !isNullable(info.Kind) || !target.IsNil() {
		return e.encodeValue(info, target, depth)
	}
	if info.Kind == reflect.Slice || info.Kind == reflect.Map {
		return e.encodeComposite(info, target, depth)
	}
	return typeinfo.NewPathError("points to nil, which JSON cannot distinguish from a nil pointer")
}

func (e *encoder) encodeStruct(info *typeinfo.Type, value reflect.Value, depth typeinfo.Depth) error {
	e.writeText("{")
	start := len(e.buffer)
	for _, field := range info.Fields {
		// A field is omitted only if decoding restores both it and its embedded pointer.
		fieldValue := field.Value(value)
		canOmit := (field.OmitEmpty || field.OmitZero) && !field.ViaEmbeddedPointer
		if !fieldValue.IsValid() || canOmit && fieldValue.IsZero() {
			continue
		}
		if len(e.buffer) > start {
			e.writeText(",")
		}
		e.buffer = append(jsonscan.AppendQuote(e.buffer, field.Name), ':')
		valueStart := len(e.buffer)
		if err := e.encodeValue(field.Type, fieldValue, depth); err != nil {
			return typeinfo.PrependPath(field.Path, err)
		}
		if field.Quoted && e.buffer[valueStart] != 'n' { // null is not quoted
			e.buffer = jsonscan.AppendQuote(e.buffer[:valueStart], string(e.buffer[valueStart:]))
		}
	}
	if field := info.ExtraMembers; field != nil {
		if err := e.encodeExtraMembers(info, field.Value(value), len(e.buffer) > start, depth); err != nil {
			return typeinfo.PrependPath(field.Path, err)
		}
	}
	e.writeText("}")
	return nil
}

// encodeExtraMembers adds the members of extra, the ExtraMembers field of structInfo, to the open object.
func (e *encoder) encodeExtraMembers(
	structInfo *typeinfo.Type, extra reflect.Value, needsComma bool, depth typeinfo.Depth,
) error {
	if target := reflect.Indirect(extra); !target.IsValid() || target.Len() == 0 {
		return nil
	}
	start := len(e.buffer)
	if err := e.encodeValue(structInfo.ExtraMembers.Type, extra, depth); err != nil {
		return err
	}
	scanner := jsonscan.Scanner{Source: slices.Clone(e.buffer[start:])}
	e.buffer = e.buffer[:start]
	if scanner.PeekKind() != jsonscan.Object {
		return typeinfo.NewPathError("is tagged embed, but is not a JSON object")
	}
	return scanner.ReadItems(func(nameToken []byte) error {
		if index := typeinfo.FindField(structInfo.Fields, jsonscan.Unquote(nameToken), 0); index >= 0 {
			fieldPath := structInfo.Fields[index].Path[1:]
			return typeinfo.NewPathError("has a member that would be decoded into %s", fieldPath)
		}
		if needsComma {
			e.writeText(",")
		}
		needsComma = true
		token, err := scanner.ReadValue()
		e.buffer = appendMember(e.buffer, nameToken, token)
		return err
	})
}

func appendMember(dst, nameToken, valueToken []byte) []byte {
	dst = append(dst, nameToken...)
	dst = append(dst, ':')
	return append(dst, valueToken...)
}

func (e *encoder) encodeMap(info *typeinfo.Type, value reflect.Value, depth typeinfo.Depth) error {
	type member struct {
		name  string
		value reflect.Value
	}
	members := make([]member, 0, value.Len())
	key := reflect.New(info.Key.Go).Elem()
	for iterator := value.MapRange(); iterator.Next(); {
		key.SetIterKey(iterator)
		name, err := formatKey(info, key)
		if err != nil {
			return typeinfo.PrependPath("[key]", err)
		}
		members = append(members, member{name, iterator.Value()})
	}
	slices.SortFunc(members, func(a, b member) int { return strings.Compare(a.name, b.name) })
	e.writeText("{")
	for i, member := range members {
		if i > 0 {
			if member.name == members[i-1].name {
				return typeinfo.NewPathError("has two keys with the same text")
			}
			e.writeText(",")
		}
		if err := e.encodeString(member.name); err != nil {
			return typeinfo.PrependPath("[key]", err)
		}
		e.writeText(":")
		if err := e.encodeValue(info.Elem, member.value, depth); err != nil {
			return typeinfo.PrependPath("[]", err)
		}
	}
	e.writeText("}")
	return nil
}

// formatKey returns the member name for key, an addressable key of the map that mapInfo describes.
func formatKey(mapInfo *typeinfo.Type, key reflect.Value) (string, error) {
	switch {
	case mapInfo.KeyText != nil:
		name, err := mapInfo.KeyText.Marshal(key)
		if err != nil {
			return "", errMarshal
		}
		return string(name), checkRoundTrip(mapInfo.KeyText, key, name)
	case key.CanInt():
		return strconv.FormatInt(key.Int(), 10), nil
	case key.CanUint():
		return strconv.FormatUint(key.Uint(), 10), nil
	}
	return key.String(), nil
}
