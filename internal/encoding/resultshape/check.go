package resultshape

import (
	"reflect"

	"github.com/idem/idem/internal/encoding/jsonscan"
	"github.com/idem/idem/internal/encoding/resultjson"
	"github.com/idem/idem/internal/encoding/typeinfo"
)

// HasTypeName reports whether the shape was encoded from a type with the name of goType. Its fields
// may have changed since.
func (s *Shape) HasTypeName(goType reflect.Type) bool { return s.typeHash == hashTypeName(goType) }

// IsCodecOnly reports whether only a codec can decode the type.
func (s *Shape) IsCodecOnly() bool {
	return s.Root.Kind == CodecOnly || s.Root.Kind == Pointer && s.Root.Elem.Kind == CodecOnly
}

// CheckJSON returns an error that names the field, and contains no data, if the type cannot hold data.
// isStored states whether data is from [resultjson.Marshal] or was entered manually.
func (s *Shape) CheckJSON(data []byte, isStored bool) error {
	if isStored {
		data = resultjson.TrimPrefix(data)
	}
	return typeinfo.PrependPath("result", checkText(s.Root, data, isStored))
}

func checkText(node *Node, data []byte, isStored bool) error {
	c := checker{scanner: jsonscan.Scanner{Source: data}, isStored: isStored}
	if err := c.checkValue(node); err != nil {
		return err
	}
	return c.scanner.ExpectEnd()
}

// A checker follows the structure of the JSON, and passes scalars and map keys to the decoder of resultjson.
type checker struct {
	scanner  jsonscan.Scanner
	isStored bool
}

var kindNames = map[Kind]string{
	Slice: "a slice", Array: "an array", Map: "a map", Struct: "a struct", CodecOnly: "decoded only by a codec",
}

func (c *checker) checkValue(node *Node) error {
	if goType := leafTypes[node.Kind]; goType != nil {
		return resultjson.CheckValue(&c.scanner, goType, c.isStored)
	}
	kind := c.scanner.PeekKind()
	switch {
	case kind == jsonscan.Null && (node.Kind == Pointer || node.Kind == Slice || node.Kind == Map):
		_, err := c.scanner.ReadValue()
		return err
	case node.Kind == Pointer:
		return c.checkValue(node.Elem)
	case kind == jsonscan.Array && (node.Kind == Slice || node.Kind == Array):
		return c.checkList(node)
	case kind == jsonscan.Object && (node.Kind == Struct || node.Kind == Map):
		return c.checkObject(node)
	}
	return typeinfo.NewPathError("is %s, and cannot hold this JSON %v", kindNames[node.Kind], kind)
}

func (c *checker) checkList(node *Node) error {
	length := 0
	err := c.scanner.ReadItems(func([]byte) error {
		if err := c.checkValue(node.Elem); err != nil {
			return typeinfo.PrependIndex(length, err)
		}
		length++
		return nil
	})
	if err == nil && node.Kind == Array && length != node.Length {
		return typeinfo.NewPathError("has %d elements; expected %d", length, node.Length)
	}
	return err
}

// checkObject checks a Struct, or a Map, which is treated as a struct that has only extra members.
func (c *checker) checkObject(node *Node) error {
	extraMembers := node.ExtraMembers
	if node.Kind == Map {
		extraMembers = node
	}
	isSeen := make([]bool, len(node.Fields))
	var keys []byte // the map's members, each with a null value and a leading comma
	err := c.scanner.ReadItems(func(nameToken []byte) error {
		name := jsonscan.Unquote(nameToken)
		index := typeinfo.FindField(node.Fields, name, 0)
		switch {
		case index >= 0 && isSeen[index]:
			return typeinfo.PrependPath("."+node.Fields[index].Name, resultjson.ErrDuplicateMember)
		case index >= 0:
			isSeen[index] = true
			return typeinfo.PrependPath("."+node.Fields[index].Name, c.checkField(node, index))
		case extraMembers == nil:
			return resultjson.NewUnknownMemberError(name)
		case extraMembers.Kind != Map:
			return c.checkValue(extraMembers)
		}
		keys = append(keys, ","+string(nameToken)+":null"...)
		return typeinfo.PrependPath("[]", c.checkValue(extraMembers.Elem))
	})
	if err != nil || keys == nil {
		return err
	}
	keys[0] = '{'
	mapType := reflect.MapOf(leafTypes[extraMembers.Key.Kind], leafTypes[Interface])
	return resultjson.CheckValue(&jsonscan.Scanner{Source: append(keys, '}')}, mapType, c.isStored)
}

func (c *checker) checkField(structNode *Node, index int) error {
	node := structNode.FieldNodes[index]
	kind := c.scanner.PeekKind()
	if !structNode.Fields[index].Quoted || kind == jsonscan.Null {
		return c.checkValue(node)
	}
	token, err := c.scanner.ReadValue()
	if err != nil {
		return err
	}
	if kind != jsonscan.String {
		return typeinfo.NewPathError("has the string tag option, so its value must be inside a JSON string")
	}
	return checkText(node, jsonscan.Unquote(token), false)
}
