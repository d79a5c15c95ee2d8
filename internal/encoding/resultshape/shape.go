package resultshape

import (
	"encoding/json"
	"math/big"
	"reflect"
	"time"

	"github.com/idem/idem/internal/encoding/record"
	"github.com/idem/idem/internal/encoding/typeinfo"
)

// MaxSize is the maximum size of an encoded shape, in bytes.
const MaxSize = 2048

const (
	encodingVersion = 1
	headerSize      = 6

	flagQuoted        = 1
	flagCaseSensitive = 2
)

// Unknown is a result type for which a claim records no shape. It is for a call that stands in for
// calls of any result type.
type Unknown struct{}

// A Shape describes the result type of a call.
type Shape struct {
	Format record.Format // in which the call stores its result
	Root   *Node

	typeHash uint32
}

// A Node describes one type. The nodes of a recursive type form a cycle.
type Node struct {
	Kind      Kind
	Length    int   // of an Array
	Key, Elem *Node // Key of a Map; Elem of a Pointer, Slice, Array or Map

	// Of a Struct. Only Name, Quoted and CaseSensitive are set in Fields. FieldNodes has the same indexes.
	Fields       []*typeinfo.Field
	FieldNodes   []*Node
	ExtraMembers *Node // nil unless the struct accepts members that match no field
}

// A Kind identifies the sort of a Node. The package comment describes each.
type Kind byte

// The kinds.
const (
	Bool      Kind = 'b'
	String    Kind = 's'
	Bytes     Kind = 'y'
	Int8      Kind = '1'
	Int16     Kind = '2'
	Int32     Kind = '4'
	Int64     Kind = '8'
	Uint8     Kind = 'B'
	Uint16    Kind = 'H'
	Uint32    Kind = 'I'
	Uint64    Kind = 'L'
	Float32   Kind = 'f'
	Float64   Kind = 'd'
	Number    Kind = 'n'
	BigInt    Kind = 'N'
	Time      Kind = 't'
	Text      Kind = 'T'
	Interface Kind = 'a'
	AnyJSON   Kind = '?'
	CodecOnly Kind = 'x'
	Pointer   Kind = '*'
	Slice     Kind = '['
	Array     Kind = '('
	Map       Kind = 'm'
	Struct    Kind = '{'

	kindReference Kind = '@' // only in the encoding
)

// leafTypes holds, for each kind without operands, a Go type that decodes the same JSON.
var leafTypes = map[Kind]reflect.Type{
	Bool:      reflect.TypeFor[bool](),
	String:    reflect.TypeFor[string](),
	Bytes:     reflect.TypeFor[[]byte](),
	Int8:      reflect.TypeFor[int8](),
	Int16:     reflect.TypeFor[int16](),
	Int32:     reflect.TypeFor[int32](),
	Int64:     reflect.TypeFor[int64](),
	Uint8:     reflect.TypeFor[uint8](),
	Uint16:    reflect.TypeFor[uint16](),
	Uint32:    reflect.TypeFor[uint32](),
	Uint64:    reflect.TypeFor[uint64](),
	Float32:   reflect.TypeFor[float32](),
	Float64:   reflect.TypeFor[float64](),
	Number:    reflect.TypeFor[json.Number](),
	BigInt:    reflect.TypeFor[big.Int](),
	Time:      reflect.TypeFor[time.Time](),
	Text:      reflect.TypeFor[text](),
	Interface: reflect.TypeFor[any](),
	AnyJSON:   reflect.TypeFor[json.RawMessage](),
}

// text stands in for any type with an UnmarshalText method.
type text string

func (t *text) UnmarshalText(data []byte) error {
	*t = text(data)
	return nil
}
