package typeinfo

import (
	"math/bits"
	"reflect"
	"unsafe"

	"github.com/idem/idem/internal/encoding/jsonscan"
)

// MaxIndirections is the number of pointers and interfaces that one path through a value may follow.
const MaxIndirections = 10 * jsonscan.MaxDepth

// ErrTooDeep reports a value that exceeds the limits of a [Depth].
var ErrTooDeep = NewPathError("is part of a cycle, or nested more than 1,000 levels deep")

// Depth is the position of a traversal in a value. It limits nesting and detects cycles.
type Depth struct {
	Levels int // enclosing structs, maps, slices and arrays

	indirections   int       // enclosing pointers and interfaces, which can form a cycle by themselves
	checkpoint     Reference // a reference on the path, replaced each time that the path's length doubles
	checkpointBits int       // the bit length of the path's length at checkpoint
}

// Enter returns the depth inside value, whose form is Plain, and reports whether it is within the limits.
// It detects a cycle within a few iterations (Brent's algorithm), because each iteration may be expensive.
func (d Depth) Enter(value reflect.Value) (Depth, bool) {
	kind := value.Kind()
	if kind == reflect.Pointer || kind == reflect.Interface {
		d.indirections++
	} else {
		d.Levels++
	}
	lengthBits := bits.Len(uint(d.Levels + d.indirections))
	if lengthBits > 3 && (kind == reflect.Pointer || kind == reflect.Map || kind == reflect.Slice) {
		reference := NewReference(value)
		if reference == d.checkpoint {
			return d, false
		}
		if lengthBits > d.checkpointBits {
			d.checkpoint = reference
			d.checkpointBits = lengthBits
		}
	}
	return d, d.Levels <= jsonscan.MaxDepth && d.indirections <= MaxIndirections
}

// A Reference identifies the data that a pointer, interface, slice or map refers to.
type Reference struct {
	goType  reflect.Type
	address unsafe.Pointer
	length  int
}

// NewReference returns the Reference of value.
func NewReference(value reflect.Value) Reference {
	switch value.Kind() {
	case reflect.Interface:
		// Copies of an interface share their data word, which reflect does not expose. The length
		// of -1 distinguishes the interface from a pointer of its dynamic type.
		dynamic := value.Interface()
		return Reference{value.Elem().Type(), (*[2]unsafe.Pointer)(unsafe.Pointer(&dynamic))[1], -1}
	case reflect.Slice:
		return Reference{value.Type(), value.UnsafePointer(), value.Len()}
	}
	return Reference{value.Type(), value.UnsafePointer(), 0}
}
