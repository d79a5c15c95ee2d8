package resultshape

import (
	"encoding/binary"
	"hash/fnv"
	"math/bits"
	"reflect"
	"slices"

	"github.com/idem/idem/internal/encoding/record"
	"github.com/idem/idem/internal/encoding/resultjson"
	"github.com/idem/idem/internal/encoding/typeinfo"
)

// maxDepth is the depth below which nodes are always truncated.
const maxDepth = 32

// Encode returns the shape of goType, for a call that stores its result in format. It returns nil for
// [Unknown]. The caller should cache the shape.
func Encode(goType reflect.Type, format record.Format) []byte {
	if goType == reflect.TypeFor[Unknown]() {
		return nil
	}
	header := binary.BigEndian.AppendUint32([]byte{encodingVersion, byte(format)}, hashTypeName(goType))
	info, err := resultjson.DescribeDecodable(goType)
	if err != nil {
		if goType.Kind() == reflect.Pointer {
			header = append(header, byte(Pointer))
		}
		return append(header, byte(CodecOnly))
	}
	for depth := maxDepth; ; depth-- { // at depth 0, the root itself is truncated
		e := encoder{buffer: slices.Clone(header), indexes: map[*typeinfo.Type]int{}}
		e.encodeNode(info, depth)
		if len(e.buffer) <= MaxSize {
			return slices.Clip(e.buffer)
		}
	}
}

func hashTypeName(goType reflect.Type) uint32 {
	hash := fnv.New32a()
	hash.Write([]byte(goType.PkgPath() + " " + goType.String()))
	return hash.Sum32()
}

type encoder struct {
	buffer  []byte
	indexes map[*typeinfo.Type]int // of the nodes that a reference can refer to
}

func (e *encoder) writeKind(kind Kind) { e.buffer = append(e.buffer, byte(kind)) }

func (e *encoder) writeCount(count int) { e.buffer = binary.AppendUvarint(e.buffer, uint64(count)) }

func (e *encoder) encodeNode(info *typeinfo.Type, remainingDepth int) {
	info, isPointer := skipIndirections(info)
	if isPointer {
		e.writeKind(Pointer)
	}
	if kind, ok := findLeafKind(info); ok {
		e.writeKind(kind)
		return
	}
	if index, ok := e.indexes[info]; ok {
		e.writeKind(kindReference)
		e.writeCount(index)
		return
	}
	if remainingDepth == 0 {
		e.writeKind(AnyJSON)
		return
	}
	e.indexes[info] = len(e.indexes)
	switch info.Kind {
	case reflect.Struct:
		e.encodeStruct(info, remainingDepth-1)
		return
	case reflect.Slice:
		e.writeKind(Slice)
	case reflect.Array:
		e.writeKind(Array)
		e.writeCount(info.Go.Len())
	default:
		e.writeKind(Map)
		e.writeKind(findKeyKind(info))
	}
	e.encodeNode(info.Elem, remainingDepth-1)
}

func (e *encoder) encodeStruct(info *typeinfo.Type, remainingDepth int) {
	e.writeKind(Struct)
	e.writeCount(len(info.Fields))
	for _, field := range info.Fields {
		var flags byte
		if field.Quoted {
			flags |= flagQuoted
		}
		if field.CaseSensitive {
			flags |= flagCaseSensitive
		}
		e.writeCount(len(field.Name))
		e.buffer = append(e.buffer, field.Name...)
		e.buffer = append(e.buffer, flags)
		e.encodeNode(field.Type, remainingDepth)
	}
	if info.ExtraMembers == nil {
		e.writeCount(0)
		return
	}
	e.writeCount(1)
	extraMembers, _ := skipIndirections(info.ExtraMembers.Type)
	e.encodeNode(extraMembers, remainingDepth)
}

// skipIndirections follows pointers and wrappers, and reports whether it followed a pointer.
func skipIndirections(info *typeinfo.Type) (_ *typeinfo.Type, isPointer bool) {
	for range maxDepth { // a pointer type may be its own target
		switch {
		case info.Form == typeinfo.Wrapper:
			info = info.Fields[0].Type
		case info.Form == typeinfo.Plain && info.Kind == reflect.Pointer:
			info = info.Elem
			isPointer = true
		}
	}
	return info, isPointer
}

// findLeafKind returns the kind of info if its node has no operands.
func findLeafKind(info *typeinfo.Type) (Kind, bool) {
	for _, kind := range []Kind{Number, BigInt, Time} {
		if info.Go == leafTypes[kind] {
			return kind, true
		}
	}
	switch {
	case info.Form == typeinfo.Text && (info.Kind == reflect.Slice || info.Kind == reflect.Map):
		return AnyJSON, true // it accepts null as well as a string
	case info.Form == typeinfo.Text:
		return Text, true
	case info.Form != typeinfo.Plain || info.Kind == reflect.Pointer:
		return AnyJSON, true
	case info.Kind == reflect.Slice && info.IsBytes():
		return Bytes, true
	case info.Kind == reflect.Slice && info.Elem.Kind == reflect.Uint8:
		return AnyJSON, true // it accepts base64 as well as an array
	}
	return findScalarKind(info.Go)
}

func findScalarKind(goType reflect.Type) (Kind, bool) {
	switch kind := goType.Kind(); {
	case kind == reflect.Bool:
		return Bool, true
	case kind == reflect.String:
		return String, true
	case kind == reflect.Interface:
		return Interface, true
	case kind == reflect.Complex64 || kind == reflect.Complex128:
		return CodecOnly, true
	case kind == reflect.Float32:
		return Float32, true
	case kind == reflect.Float64:
		return Float64, true
	case reflect.Int <= kind && kind <= reflect.Int64:
		return []Kind{Int8, Int16, Int32, Int64}[bits.TrailingZeros(uint(goType.Size()))], true
	case reflect.Uint <= kind && kind <= reflect.Uintptr:
		return []Kind{Uint8, Uint16, Uint32, Uint64}[bits.TrailingZeros(uint(goType.Size()))], true
	}
	return 0, false
}

func findKeyKind(mapInfo *typeinfo.Type) Kind {
	if kind, ok := findScalarKind(mapInfo.Key.Go); ok && isKeyKind(kind) && mapInfo.KeyText == nil {
		return kind
	}
	return Text
}
