package typeinfo

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
)

// A Field is a struct field that encoding/json reads and writes.
type Field struct {
	Name string // in JSON
	Path string // in Go, such as ".Base.ID"
	Type *Type

	ViaEmbeddedPointer bool // whether the path to the field follows an embedded pointer

	// The tag options omitempty, omitzero, string and case:strict, where they apply to the field's type.
	OmitEmpty, OmitZero, Quoted, CaseSensitive bool

	index []int
}

// Value returns the field of structValue, or the zero Value if an embedded pointer on its path is nil.
func (f *Field) Value(structValue reflect.Value) reflect.Value {
	value := structValue
	for _, i := range f.index {
		if value.Kind() == reflect.Pointer {
			value = value.Elem()
			if !value.IsValid() {
				break
			}
		}
		value = value.Field(i)
	}
	return value
}

// AllocateValue returns the field of structValue, and allocates the nil embedded pointers on its path.
func (f *Field) AllocateValue(structValue reflect.Value) reflect.Value {
	value := structValue
	for _, i := range f.index {
		if value.Kind() == reflect.Pointer {
			if value.IsNil() {
				makeAccessible(value).Set(reflect.New(value.Type().Elem()))
			}
			value = value.Elem()
		}
		value = value.Field(i)
	}
	return value
}

// Contains reports whether f, an embedded field, contains other, a field of the same struct.
func (f *Field) Contains(other *Field) bool { return strings.HasPrefix(other.Path, f.Path+".") }

// FindField returns the index of the field that matches the member name: exactly if possible, and otherwise
// ignoring case. It returns -1 if none does. The search begins at start, since members are usually in order.
func FindField(fields []*Field, name []byte, start int) int {
	for offset := range fields {
		index := start + offset
		if index >= len(fields) {
			index -= len(fields)
		}
		if fields[index].Name == string(name) {
			return index
		}
	}
	return slices.IndexFunc(fields, func(field *Field) bool {
		return !field.CaseSensitive && strings.EqualFold(field.Name, string(name))
	})
}

// Unwrap returns the embedded field of value, whose type t is a Wrapper.
func (t *Type) Unwrap(value reflect.Value) (*Type, reflect.Value) {
	field := t.Fields[0]
	return field.Type, makeAccessible(field.Value(MakeAddressable(value)))
}

// fillWrapper makes info, a struct, a Wrapper of embedded, whose method is promoted. It rejects any other
// field, because that method cannot encode it.
func (b *builder) fillWrapper(info *Type, embedded reflect.StructField) (err error) {
	for _, sibling := range listDataFields(info.Go) {
		if sibling.Name != embedded.Name {
			err := NewPathError("is hidden by the marshaling method of the embedded %v", embedded.Type)
			return PrependPath("."+sibling.Name, err)
		}
	}
	field := &Field{Path: "." + embedded.Name, index: embedded.Index}
	info.Form = Wrapper
	info.Fields = []*Field{field}
	field.Type, err = b.buildType(embedded.Type)
	return PrependPath(field.Path, err)
}

// fillFields sets the fields of info, a Plain struct.
func (b *builder) fillFields(info *Type) error {
	if err := b.flattenStruct(info, &Field{}, []reflect.Type{info.Go}); err != nil {
		return err
	}
	sorted := slices.Clone(info.Fields)
	if info.ExtraMembers != nil {
		sorted = append(sorted, info.ExtraMembers)
	}
	slices.SortStableFunc(sorted, func(a, b *Field) int { return strings.Compare(a.Name, b.Name) })
	for i := 1; i < len(sorted); i++ {
		if first, second := sorted[i-1], sorted[i]; first.Name == second.Name {
			err := NewPathError("shares the JSON name %q with %s, so one would be dropped", first.Name, second.Path[1:])
			return PrependPath(first.Path, err)
		}
	}
	info.SortedFields = sorted
	return nil
}

// flattenStruct adds to info the fields of the last struct in ancestors, which is the type of parent.
func (b *builder) flattenStruct(info *Type, parent *Field, ancestors []reflect.Type) error {
	for _, declared := range listDataFields(ancestors[len(ancestors)-1]) {
		target := dereferenceType(declared.Type)
		tag := b.parseTag(declared)
		field := newField(parent, declared, tag)
		isEmbeddedStruct := declared.Anonymous && target.Kind() == reflect.Struct
		isTaggedEmbed := tag.name == "" && tag.hasOption("embed") && declared.IsExported()
		method := b.FindMethod(target, b.Methods...)

		var err error
		switch {
		case isEmbeddedStruct && tag.name == "":
			err = b.addEmbeddedStruct(info, field, declared.Type, ancestors)
		case isTaggedEmbed && target.Kind() == reflect.Struct:
			b.noteDivergence(MayDiffer)
			err = b.addEmbeddedStruct(info, field, declared.Type, ancestors)
		case isTaggedEmbed && b.canHoldExtraMembers(target):
			b.noteDivergence(MayDiffer)
			err = b.addExtraMembers(info, field, declared.Type)
		case declared.IsExported() || isEmbeddedStruct && target == declared.Type && method == NoMethod:
			if method.isNew() && !method.predecessor().isImplementedBy(target) {
				field.Quoted = false // as in encoding/json; with a legacy method, stored results are quoted
			}
			info.Fields = append(info.Fields, field)
			field.Type, err = b.buildType(declared.Type)
			err = PrependPath(field.Path, err)
		default:
			err = PrependPath(field.Path, NewPathError("is unexported, so it cannot be encoded"))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func newField(parent *Field, declared reflect.StructField, tag jsonTag) *Field {
	kind := declared.Type.Kind()
	targetKind := dereferenceType(declared.Type).Kind()
	return &Field{
		Name:               cmp.Or(tag.name, declared.Name),
		Path:               parent.Path + "." + declared.Name,
		ViaEmbeddedPointer: parent.ViaEmbeddedPointer,
		OmitEmpty:          tag.hasOption("omitempty") && kind != reflect.Struct && kind != reflect.Array,
		OmitZero:           tag.hasOption("omitzero"),
		Quoted:             tag.hasOption("string") && (targetKind <= reflect.Float64 || targetKind == reflect.String),
		CaseSensitive:      tag.hasOption("case:strict"),
		index:              slices.Concat(parent.index, declared.Index),
	}
}

func (b *builder) addEmbeddedStruct(info *Type, field *Field, fieldType reflect.Type, ancestors []reflect.Type) error {
	target := dereferenceType(fieldType)
	if slices.Contains(ancestors, target) {
		return PrependPath(field.Path, NewPathError("embeds its own type, so its fields would be dropped"))
	}
	if !b.Legacy && b.FindMethod(target, b.Methods...) != NoMethod && hasIgnoredField(target) {
		err := NewPathError("is flattened, so the marshaling method that encodes its `json:\"-\"` fields is not called")
		return PrependPath(field.Path, err)
	}
	if target != fieldType {
		field.ViaEmbeddedPointer = true
		info.EmbeddedPointers = append(info.EmbeddedPointers, field)
	}
	return b.flattenStruct(info, field, append(ancestors, target))
}

// canHoldExtraMembers reports whether goType is json.RawMessage, or a map whose keys are strings with no methods.
func (b *builder) canHoldExtraMembers(goType reflect.Type) bool {
	if goType.Kind() != reflect.Map {
		return goType == reflect.TypeFor[json.RawMessage]()
	}
	allMethods := slices.Concat(MarshalMethods, UnmarshalMethods)
	return goType.Key().Kind() == reflect.String && b.FindMethod(goType.Key(), allMethods...) == NoMethod &&
		b.FindMethod(goType, allMethods...) == NoMethod
}

func (b *builder) addExtraMembers(info *Type, field *Field, fieldType reflect.Type) (err error) {
	if other := info.ExtraMembers; other != nil {
		err := NewPathError("and %s are both tagged embed, so one would be dropped", other.Path[1:])
		return PrependPath(field.Path, err)
	}
	info.ExtraMembers = field
	field.Type, err = b.buildType(fieldType)
	return PrependPath(field.Path, err)
}

// dereferenceType returns the element type of an unnamed pointer type, and any other type unchanged.
func dereferenceType(goType reflect.Type) reflect.Type {
	if goType.Kind() == reflect.Pointer && goType.Name() == "" {
		return goType.Elem()
	}
	return goType
}

func isIgnored(field reflect.StructField) bool { return field.Tag.Get("json") == "-" }

func hasIgnoredField(structType reflect.Type) bool {
	return slices.ContainsFunc(slices.Collect(structType.Fields()), isIgnored)
}

// listDataFields returns the fields of structType, except those that are tagged `json:"-"`, are blank, or are
// unexported and have size zero.
func listDataFields(structType reflect.Type) []reflect.StructField {
	return slices.DeleteFunc(slices.Collect(structType.Fields()), func(field reflect.StructField) bool {
		isEmptyUnexported := !field.IsExported() && !field.Anonymous && field.Type.Size() == 0
		return isIgnored(field) || field.Name == "_" || isEmptyUnexported
	})
}
