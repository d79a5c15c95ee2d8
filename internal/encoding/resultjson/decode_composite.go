package resultjson

import (
	"reflect"

	"github.com/idem/idem/internal/encoding/jsonscan"
	"github.com/idem/idem/internal/encoding/typeinfo"
)

// ErrDuplicateMember is the path error for a field that two members of one object match.
var ErrDuplicateMember = typeinfo.NewPathError("appears twice in the JSON")

// NewUnknownMemberError returns the path error for a member that matches no field.
func NewUnknownMemberError(name []byte) error {
	return typeinfo.NewPathError("has no field for the JSON member %.64q", name)
}

func (d *decoder) decodeList(info *typeinfo.Type, target reflect.Value) error {
	if info.Kind == reflect.Slice {
		target.Set(reflect.MakeSlice(info.Go, 0, 0))
	}
	length := 0
	err := d.scanner.ReadItems(func([]byte) error {
		if info.Kind == reflect.Slice {
			if length == target.Cap() {
				target.Grow(max(length, 4))
			}
			target.SetLen(length + 1)
		} else if length == target.Len() {
			return newTypeMismatchError(info, jsonscan.Array)
		}
		if err := d.decodeValue(info.Elem, target.Index(length)); err != nil {
			return typeinfo.PrependIndex(length, err)
		}
		length++
		return nil
	})
	if err == nil && length < target.Len() {
		return newTypeMismatchError(info, jsonscan.Array)
	}
	return err
}

func (d *decoder) decodeStruct(info *typeinfo.Type, target reflect.Value) error {
	isDecoded := make([]bool, len(info.Fields))
	index := -1
	return d.scanner.ReadItems(func(nameToken []byte) error {
		name := jsonscan.Unquote(nameToken)
		index = typeinfo.FindField(info.Fields, name, index+1)
		if index < 0 {
			if info.ExtraMembers == nil {
				return NewUnknownMemberError(name)
			}
			err := d.decodeExtraMember(info.ExtraMembers, target, nameToken)
			return typeinfo.PrependPath(info.ExtraMembers.Path, err)
		}
		field := info.Fields[index]
		if isDecoded[index] {
			return typeinfo.PrependPath(field.Path, ErrDuplicateMember)
		}
		isDecoded[index] = true
		if field.Quoted && d.scanner.PeekKind() != jsonscan.Null {
			return typeinfo.PrependPath(field.Path, d.decodeQuoted(field.Type, field.AllocateValue(target)))
		}
		return typeinfo.PrependPath(field.Path, d.decodeValue(field.Type, field.AllocateValue(target)))
	})
}

// decodeQuoted decodes a field with the string option, whose JSON is inside a JSON string.
func (d *decoder) decodeQuoted(info *typeinfo.Type, target reflect.Value) error {
	kind := d.scanner.PeekKind()
	token, err := d.scanner.ReadValue()
	if err != nil {
		return err
	}
	if kind != jsonscan.String || decodeAs(info, jsonscan.Unquote(token), target, false) != nil {
		return newTypeMismatchError(info, kind)
	}
	return nil
}

// decodeExtraMember adds one member to field, the ExtraMembers field of structValue.
func (d *decoder) decodeExtraMember(field *typeinfo.Field, structValue reflect.Value, nameToken []byte) error {
	info, target := field.Type, field.AllocateValue(structValue)
	if info.Kind == reflect.Pointer {
		if target.IsNil() {
			target.Set(reflect.New(info.Elem.Go))
		}
		info, target = info.Elem, target.Elem()
	}
	if info.Kind == reflect.Map {
		if target.IsNil() {
			target.Set(reflect.MakeMap(info.Go))
		}
		return d.decodeMapEntry(info, target, newMapEntry(info), nameToken)
	}
	token, err := d.scanner.ReadValue()
	object := target.Bytes() // a json.RawMessage
	if len(object) == 0 {
		object = []byte("{")
	} else {
		object[len(object)-1] = ','
	}
	target.SetBytes(append(appendMember(object, nameToken, token), '}'))
	return err
}

// A mapEntry is reusable storage for one key and one element of a map.
type mapEntry struct{ key, element reflect.Value }

func newMapEntry(info *typeinfo.Type) mapEntry {
	return mapEntry{reflect.New(info.Key.Go).Elem(), reflect.New(info.Elem.Go).Elem()}
}

func (d *decoder) decodeMap(info *typeinfo.Type, target reflect.Value) error {
	target.Set(reflect.MakeMap(info.Go))
	entry := newMapEntry(info)
	return d.scanner.ReadItems(func(nameToken []byte) error {
		return d.decodeMapEntry(info, target, entry, nameToken)
	})
}

func (d *decoder) decodeMapEntry(info *typeinfo.Type, target reflect.Value, entry mapEntry, nameToken []byte) error {
	entry.key.SetZero()
	entry.element.SetZero()
	if !setKey(info, entry.key, jsonscan.Unquote(nameToken)) {
		return typeinfo.PrependPath("[key]", newTypeMismatchError(info.Key, jsonscan.String))
	}
	if err := d.decodeValue(info.Elem, entry.element); err != nil {
		return typeinfo.PrependPath("[]", err)
	}
	lengthBefore := target.Len()
	target.SetMapIndex(entry.key, entry.element)
	if target.Len() == lengthBefore {
		return typeinfo.PrependPath("[key]", ErrDuplicateMember)
	}
	return nil
}

func setKey(mapInfo *typeinfo.Type, key reflect.Value, name []byte) bool {
	switch {
	case mapInfo.KeyText != nil:
		return setText(mapInfo.KeyText, key, name)
	case mapInfo.Key.Kind == reflect.String:
		return setString(key, name)
	}
	return setNumber(key, name)
}
