package boltfile

import (
	"bytes"
	"encoding/binary"
)

// The values of pageHeader.Flags.
const (
	branchPage   = 0x01
	leafPage     = 0x02
	metaPage     = 0x04
	freelistPage = 0x10
)

const (
	pageHeaderSize    = 16
	elementHeaderSize = 16
	bucketHeaderSize  = 16   // the root page, or 0 if the leaf follows inline; then the sequence
	bucketFlag        = 0x01 // in the header of a leaf element
)

var nativeEndian = binary.NativeEndian

type pageHeader struct {
	ID           uint64
	Flags, Count uint16
	Overflow     uint32 // the number of further pages that the node occupies
}

func (h *pageHeader) decode(data []byte) {
	h.ID = nativeEndian.Uint64(data)
	h.Flags = nativeEndian.Uint16(data[8:])
	h.Count = nativeEndian.Uint16(data[10:])
	h.Overflow = nativeEndian.Uint32(data[12:])
}

// A node is a branch or a leaf: a page header, a table of element headers, and the keys and values.
type node struct {
	pageHeader
	data []byte // from the page header on
}

// An Element is a key of a node, with its value or its child.
type Element struct {
	Key, Value []byte

	isBucket bool   // in a leaf: Value starts with a bucket header
	child    uint64 // in a branch
	end      int    // the offset in the node after Value
}

func (e Element) size() int { return elementHeaderSize + len(e.Key) + len(e.Value) }

// rootPage returns the root page of the bucket that e is, or 0 if e is no bucket or an inline one.
func (e Element) rootPage() uint64 {
	if !e.isBucket || len(e.Value) < bucketHeaderSize {
		return 0
	}
	return nativeEndian.Uint64(e.Value)
}

// inlineLeaf returns the leaf of the inline bucket that e is.
func (e Element) inlineLeaf() (node, error) {
	leaf, err := parseNode(e.Value[min(bucketHeaderSize, len(e.Value)):])
	if err != nil || leaf.ID != 0 || leaf.Flags != leafPage {
		return node{}, errBucketHeader
	}
	return leaf, nil
}

// hasValidBucketHeader reports whether bbolt can open the bucket that e is.
func (e Element) hasValidBucketHeader() bool {
	if e.rootPage() != 0 {
		return len(e.Value) == bucketHeaderSize
	}
	leaf, err := e.inlineLeaf()
	size, ok := leaf.measure()
	return err == nil && ok && size == len(leaf.data) && !leaf.containsBucket()
}

// parseNode decodes the page header at the start of data.
func parseNode(data []byte) (node, error) {
	if len(data) < pageHeaderSize {
		return node{}, errMalformed
	}
	var header pageHeader
	header.decode(data)
	if header.Flags != leafPage && header.Flags != branchPage {
		return node{}, errMalformed
	}
	return node{header, data}, nil
}

func (n *node) tableEnd() int { return pageHeaderSize + elementHeaderSize*int(n.Count) }

// locate returns the offsets of the key and the value of an element, which may lie outside n.data. They
// are zero if the element's header does.
func (n *node) locate(index int) (keyStart, keyEnd, valueEnd uint64) {
	offset := pageHeaderSize + elementHeaderSize*index
	if offset+elementHeaderSize > len(n.data) {
		return 0, 0, 0
	}
	header := n.data[offset : offset+elementHeaderSize]
	var valueSize uint32
	if n.Flags == leafPage { // flags, position, key size, value size; in a branch: position, key size, child
		valueSize = nativeEndian.Uint32(header[12:])
		header = header[4:]
	}
	keyStart = uint64(offset) + uint64(nativeEndian.Uint32(header))
	keyEnd = keyStart + uint64(nativeEndian.Uint32(header[4:]))
	return keyStart, keyEnd, keyEnd + uint64(valueSize)
}

// key returns the key of an element, which is empty if it lies outside the node.
func (n *node) key(index int) []byte {
	start, end, _ := n.locate(index)
	if end > uint64(len(n.data)) {
		return nil
	}
	return n.data[start:end:end]
}

// element returns an element, whose Key is nil if it is empty or the element lies outside the node.
func (n *node) element(index int) Element {
	keyStart, keyEnd, valueEnd := n.locate(index)
	if keyStart == keyEnd || valueEnd > uint64(len(n.data)) {
		return Element{}
	}
	element := Element{Key: n.data[keyStart:keyEnd:keyEnd], Value: n.data[keyEnd:valueEnd:valueEnd], end: int(valueEnd)}
	header := n.data[pageHeaderSize+elementHeaderSize*index:]
	if n.Flags == leafPage {
		element.isBucket = nativeEndian.Uint32(header)&bucketFlag != 0
	} else {
		element.child = nativeEndian.Uint64(header[8:])
	}
	return element
}

// search returns the index of the first key that is greater than key or, if orEqual is set, not less.
func (n *node) search(key []byte, orEqual bool) int {
	// This loop dominates a lookup, so it decodes the position and size of each key itself.
	data := n.data
	firstPosition := pageHeaderSize
	if n.Flags == leafPage {
		firstPosition += 4
	}
	low, high := 0, min(int(n.Count), (len(data)-pageHeaderSize)/elementHeaderSize)
	for low < high {
		middle := int(uint(low+high) / 2)
		fields := data[firstPosition+elementHeaderSize*middle:][:8]
		start := uint64(pageHeaderSize+elementHeaderSize*middle) + uint64(nativeEndian.Uint32(fields))
		end := start + uint64(nativeEndian.Uint32(fields[4:]))
		order := -1
		if end <= uint64(len(data)) {
			order = bytes.Compare(data[start:end], key)
		}
		if order > 0 || order == 0 && orEqual {
			high = middle
		} else {
			low = middle + 1
		}
	}
	return low
}

// measure returns the size of the node, and whether its elements follow the table and each other without
// gaps. bbolt always writes them so, which makes a wrong count, position or size detectable.
func (n *node) measure() (size int, ok bool) {
	next := uint64(n.tableEnd())
	for index := range int(n.Count) {
		keyStart, keyEnd, valueEnd := n.locate(index)
		if keyStart != next || keyStart == keyEnd || valueEnd > uint64(len(n.data)) {
			return 0, false
		}
		next = valueEnd
	}
	return int(next), true
}

func (n *node) containsBucket() bool {
	for index := range int(n.Count) {
		if n.element(index).isBucket {
			return true
		}
	}
	return false
}

// A keyRange is what the ancestors of a node specify about its keys. A nil bound is unknown.
type keyRange struct {
	First []byte // the node's first key, by which a write finds the node in its parent
	Limit []byte // the first key after the node
}

// childRange returns the range of a child of the branch n, whose own range is r.
func (r keyRange) childRange(n *node, index int) keyRange {
	r.First = n.key(index)
	if index+1 < int(n.Count) {
		r.Limit = n.key(index + 1)
	}
	return r
}

func (r keyRange) matchesFirstKey(n *node) bool {
	return r.First == nil || n.Count > 0 && bytes.Equal(n.key(0), r.First)
}

func (r keyRange) isBelowLimit(key []byte) bool {
	return r.Limit == nil || bytes.Compare(key, r.Limit) < 0
}

// validate checks the layout, the bucket headers and the key order of n, which has the range keys.
func (n *node) validate(keys keyRange, pageSize int) error {
	size, ok := n.measure()
	if !ok {
		return errMalformed
	}
	// Old versions of bbolt add a page if the size is a multiple of the page size.
	if overflow := int(n.Overflow); overflow != (size-1)/pageSize && overflow != size/pageSize {
		return errOverflowCount
	}
	var previous []byte
	inOrder := keys.matchesFirstKey(n)
	for index := range int(n.Count) {
		element := n.element(index)
		if element.isBucket && !element.hasValidBucketHeader() {
			return errBucketHeader
		}
		inOrder = inOrder && bytes.Compare(previous, element.Key) < 0
		previous = element.Key
	}
	if !inOrder || !keys.isBelowLimit(previous) {
		return errKeyOrder
	}
	return nil
}

// encodeNode returns the whole pages of a node that is to be written at page.
func encodeNode(page uint64, flags uint16, elements []Element, pageSize int) []byte {
	size := pageHeaderSize
	for _, element := range elements {
		size += element.size()
	}
	overflow := (size - 1) / pageSize
	encoded := make([]byte, (overflow+1)*pageSize)
	_, _ = binary.Encode(encoded, nativeEndian, pageHeader{page, flags, uint16(len(elements)), uint32(overflow)})
	dataOffset := pageHeaderSize + elementHeaderSize*len(elements)
	for index, element := range elements {
		headerOffset := pageHeaderSize + elementHeaderSize*index
		header := encoded[headerOffset:]
		if flags == leafPage {
			if element.isBucket {
				nativeEndian.PutUint32(header, bucketFlag)
			}
			nativeEndian.PutUint32(header[12:], uint32(len(element.Value)))
			header = header[4:]
		} else {
			nativeEndian.PutUint64(header[8:], element.child)
		}
		nativeEndian.PutUint32(header, uint32(dataOffset-headerOffset))
		nativeEndian.PutUint32(header[4:], uint32(len(element.Key)))
		dataOffset += copy(encoded[dataOffset:], element.Key)
		dataOffset += copy(encoded[dataOffset:], element.Value)
	}
	return encoded
}
