package jsontypes

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"pgregory.net/rapid"
)

var leafTypes = []reflect.Type{
	reflect.TypeFor[bool](), reflect.TypeFor[int8](), reflect.TypeFor[uint64](), reflect.TypeFor[string](),
	reflect.TypeFor[[]byte](), reflect.TypeFor[Money](), reflect.TypeFor[Serial](), reflect.TypeFor[Code](),
	reflect.TypeFor[Declining](),
}

// DrawType draws a type of at most the given depth that combines the methods, map keys and tag options of
// encoding/json, and whose values round-trip through that package.
func DrawType(t *rapid.T, depth int) reflect.Type {
	return (&typeGenerator{t: t}).drawType(depth)
}

type typeGenerator struct {
	t          *rapid.T
	fieldCount int // makes every field name unique
}

func (g *typeGenerator) drawType(depth int) reflect.Type {
	kind := "leaf"
	if depth > 0 {
		kinds := []string{"struct", "struct", "leaf", "pointer", "slice", "array", "map"}
		kind = rapid.SampledFrom(kinds).Draw(g.t, "kind")
	}
	switch kind {
	case "struct":
		return g.drawStruct(depth-1, true)
	case "pointer":
		return reflect.PointerTo(g.drawType(0))
	case "slice":
		return reflect.SliceOf(g.drawType(depth - 1))
	case "array":
		return reflect.ArrayOf(2, g.drawType(depth-1))
	case "map":
		keyTypes := []reflect.Type{reflect.TypeFor[Code](), reflect.TypeFor[int8](), reflect.TypeFor[Serial]()}
		return reflect.MapOf(rapid.SampledFrom(keyTypes).Draw(g.t, "key"), g.drawType(depth-1))
	}
	return rapid.SampledFrom(leafTypes).Draw(g.t, "leaf")
}

func (g *typeGenerator) drawStruct(depth int, allowExtraMembers bool) reflect.Type {
	var fields []reflect.StructField
	addField := func(fieldType reflect.Type, tag string) {
		g.fieldCount++
		tag = strings.ReplaceAll(tag, "#", fmt.Sprint(g.fieldCount))
		fields = append(fields, reflect.StructField{
			Name: fmt.Sprint("F", g.fieldCount),
			Type: fieldType,
			Tag:  reflect.StructTag(fmt.Sprintf("json:%q", tag)),
		})
	}
	for range rapid.IntRange(1, 3).Draw(g.t, "fieldCount") {
		tag := rapid.SampledFrom([]string{
			"", "name#", "€#", "name#'quote", "'#'", ",omitempty", ",omitzero", ",string", ",case:strict",
			",case:ignore", "name#,embed", ",embed",
		}).Draw(g.t, "tag")
		if tag == ",embed" {
			addField(g.drawStruct(0, false), tag)
		} else if fieldType := g.drawType(depth); tag != ",string" || !callsUnmarshalDecode(fieldType) {
			addField(fieldType, tag)
		}
	}
	if allowExtraMembers && rapid.Bool().Draw(g.t, "hasExtraMembers") {
		extraTypes := []reflect.Type{reflect.TypeFor[map[string]Money](), reflect.TypeFor[json.RawMessage]()}
		addField(rapid.SampledFrom(extraTypes).Draw(g.t, "extraMembers"), ",embed")
	}
	return reflect.StructOf(fields)
}

// callsUnmarshalDecode identifies the types that encoding/json cannot round-trip with the string tag option.
func callsUnmarshalDecode(goType reflect.Type) bool {
	if goType.Kind() == reflect.Pointer {
		goType = goType.Elem()
	}
	return goType == reflect.TypeFor[Money]() || goType == reflect.TypeFor[Code]()
}

// DrawValue returns a pointer to a random value of goType, which is from [DrawType]. Slices and maps are nil
// or not empty, because omitempty does not preserve that difference.
func DrawValue(t *rapid.T, goType reflect.Type) reflect.Value {
	pointer := reflect.New(goType)
	fillValue(t, pointer.Elem())
	return pointer
}

func fillValue(t *rapid.T, value reflect.Value) {
	choice := rapid.IntRange(0, 2).Draw(t, "choice")
	switch kind := value.Kind(); {
	case kind == reflect.Struct:
		for _, field := range value.Fields() {
			fillValue(t, field)
		}
	case choice == 0:
	case value.Type() == reflect.TypeFor[json.RawMessage]():
		value.SetBytes(fmt.Appendf(nil, `{"extra":%d,"more":[]}`, choice))
	case kind == reflect.Bool:
		value.SetBool(true)
	case value.CanInt():
		value.SetInt(int64(choice))
	case value.CanUint():
		value.SetUint(uint64(choice))
	case kind == reflect.String:
		value.SetString(strings.Repeat("<é\"", choice))
	case kind == reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		if value.Elem().Kind() == reflect.Slice { // a pointer to nil does not round-trip
			value.Elem().SetBytes([]byte{1})
		}
		fillValue(t, value.Elem())
	case kind == reflect.Map:
		value.Set(reflect.MakeMap(value.Type()))
		for range choice {
			value.SetMapIndex(DrawValue(t, value.Type().Key()).Elem(), DrawValue(t, value.Type().Elem()).Elem())
		}
	default:
		if kind == reflect.Slice {
			value.Set(reflect.MakeSlice(value.Type(), choice, choice))
		}
		for _, element := range value.Seq2() {
			fillValue(t, element)
		}
	}
}
