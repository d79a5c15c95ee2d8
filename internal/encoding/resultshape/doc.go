// Package resultshape describes which results a call can decode, so that a process that does not have the
// call's Go type can validate a result before it stores one.
//
// A claim holds the encoded shape in its record's Result, with the format None. The record keeps it while it
// is in doubt or unfinished. A program that does not know about shapes ignores those bytes.
//
// A shape never rejects a result that the call can decode. It may accept one that the call cannot, wherever
// an unmarshal method or a codec decides, and wherever the shape was truncated.
//
// # Encoding
//
// A shape is a header and one node. Counts, lengths and indexes are uvarints.
//
//	1 byte   the version of this encoding: 1
//	1 byte   the record.Format in which the call stores its result: JSON, String, Bytes or Codec
//	4 bytes  the FNV-1a hash of the Go type's import path and name, big-endian
//
// A node is a byte that states its [Kind], followed by its operands:
//
//	b        bool
//	s        string
//	y        bytes, as base64 or as an array of numbers
//	1 2 4 8  signed integer of that many bytes
//	B H I L  unsigned integer of 1, 2, 4 or 8 bytes
//	f d      float32, float64
//	n        json.Number
//	N        big.Int
//	t        time.Time
//	T        a string that an UnmarshalText method decodes
//	a        empty interface
//	?        any JSON: json.RawMessage, a type with a JSON method, or a truncated node
//	x        no JSON: only the codec can decode the type
//	*        pointer; the node of its target, which is not a pointer
//	[        slice; the node of its elements
//	(        array; its length, and the node of its elements
//	m        map; the node of its keys (s, T or an integer), and the node of its elements
//	{        struct; the count of its fields, the fields, and then the byte 0, or the byte 1 and the
//	         node (m or ?) of the field that holds all other members
//	@        reference; the index of an earlier node among the [, (, m and { nodes, counted from 0 in the
//	         order in which they begin. A recursive type refers to a node that encloses the reference.
//
// A field is the length and the bytes of its JSON name, a byte of flags (1 for the string tag option,
// 2 for case:strict), and its node. Fields are in declaration order.
//
// A shape has at most [MaxSize] bytes. If the whole type needs more, the nodes below some depth are
// truncated.
package resultshape
