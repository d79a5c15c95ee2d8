package resultshape

import (
	"encoding/binary"
	"math"

	"github.com/idem/idem/internal/encoding/record"
	"github.com/idem/idem/internal/encoding/typeinfo"
)

// Decode is the inverse of [Encode]. It reports false if data is empty, malformed or of a newer version.
func Decode(data []byte) (*Shape, bool) {
	if len(data) < headerSize || len(data) > MaxSize || data[0] != encodingVersion {
		return nil, false
	}
	d := decoder{remaining: data[headerSize:]}
	shape := &Shape{Format: record.Format(data[1]), Root: d.decodeNode(), typeHash: binary.BigEndian.Uint32(data[2:])}
	if d.isMalformed || len(d.remaining) > 0 || shape.Format > record.Codec {
		return nil, false
	}
	return shape, true
}

// A decoder's methods set isMalformed instead of returning an error, and never return a nil Node.
type decoder struct {
	remaining   []byte
	nodes       []*Node // that a reference can refer to
	isMalformed bool
}

// require marks the shape as malformed, and ends the input, unless condition is true.
func (d *decoder) require(condition bool) bool {
	if !condition {
		d.isMalformed = true
		d.remaining = nil
	}
	return condition
}

func (d *decoder) readBytes(length int) []byte {
	if !d.require(length <= len(d.remaining)) {
		return make([]byte, length)
	}
	data := d.remaining[:length]
	d.remaining = d.remaining[length:]
	return data
}

func (d *decoder) readCount(limit int) int {
	count, size := binary.Uvarint(d.remaining)
	if !d.require(size > 0 && limit >= 0 && count <= uint64(limit)) {
		return 0
	}
	d.remaining = d.remaining[size:]
	return int(count)
}

func (d *decoder) decodeNode() *Node {
	node := &Node{Kind: Kind(d.readBytes(1)[0])}
	switch node.Kind {
	case kindReference:
		if index := d.readCount(len(d.nodes) - 1); !d.isMalformed {
			return d.nodes[index]
		}
	case Pointer:
		node.Elem = d.decodeNode()
		d.require(node.Elem.Kind != Pointer)
	case Slice, Array, Map:
		d.nodes = append(d.nodes, node)
		if node.Kind == Array {
			node.Length = d.readCount(math.MaxInt)
		}
		if node.Kind == Map {
			node.Key = d.decodeNode()
			d.require(isKeyKind(node.Key.Kind))
		}
		node.Elem = d.decodeNode()
	case Struct:
		d.nodes = append(d.nodes, node)
		d.decodeFields(node)
	default:
		d.require(node.Kind == CodecOnly || leafTypes[node.Kind] != nil)
	}
	return node
}

func (d *decoder) decodeFields(node *Node) {
	fieldCount := d.readCount(len(d.remaining))
	for i := 0; i < fieldCount && !d.isMalformed; i++ {
		name := string(d.readBytes(d.readCount(len(d.remaining))))
		flags := d.readBytes(1)[0]
		node.Fields = append(node.Fields, &typeinfo.Field{
			Name:          name,
			Quoted:        flags&flagQuoted != 0,
			CaseSensitive: flags&flagCaseSensitive != 0,
		})
		node.FieldNodes = append(node.FieldNodes, d.decodeNode())
	}
	if d.readCount(1) == 1 {
		node.ExtraMembers = d.decodeNode()
		d.require(node.ExtraMembers.Kind == Map || node.ExtraMembers.Kind == AnyJSON)
	}
}

func isKeyKind(kind Kind) bool {
	switch kind {
	case String, Text, Int8, Int16, Int32, Int64, Uint8, Uint16, Uint32, Uint64:
		return true
	}
	return false
}
