package boltfile

import (
	"bytes"
	"iter"
)

// maxTreeHeight exceeds the height of any valid tree, and so ends a cycle of pointers.
const maxTreeHeight = 64

// A Tree reads one bucket of a mapped [Snapshot]. Whatever the pages contain, its methods return, and read
// nothing outside the snapshot. In the zero Tree, which stands for a missing bucket, every leaf is corrupt.
type Tree struct {
	snapshot *Snapshot
	root     uint64 // 0 for an inline bucket
	header   []byte // the bucket's value in its parent
}

// Bucket returns the top-level bucket with this name, or the zero Tree.
func (s *Snapshot) Bucket(name []byte) Tree { return Tree{snapshot: s, root: s.Root}.Bucket(name) }

// Bucket returns the nested bucket with this name, or the zero Tree.
func (t Tree) Bucket(name []byte) Tree { return t.OpenBucket(t.findElement(name)) }

// OpenBucket returns the nested bucket that an element of t is, or the zero Tree.
func (t Tree) OpenBucket(element Element) Tree {
	if !element.isBucket || len(element.Value) < bucketHeaderSize {
		return Tree{}
	}
	return Tree{t.snapshot, element.rootPage(), element.Value}
}

// Exists reports whether t is not the zero Tree.
func (t Tree) Exists() bool { return t.snapshot != nil }

// Sequence returns the sequence number of the bucket, or 0 if it does not exist.
func (t Tree) Sequence() uint64 {
	if t.header == nil {
		return 0
	}
	return nativeEndian.Uint64(t.header[8:])
}

// Get returns the value of key, or nil if it is absent or unreadable.
func (t Tree) Get(key []byte) []byte { return t.findElement(key).Value }

func (t Tree) findElement(key []byte) Element {
	var leaf node
	t.findLeafNode(&leaf, key)
	if index := leaf.search(key, true); index < int(leaf.Count) {
		if element := leaf.element(index); bytes.Equal(element.Key, key) {
			return element
		}
	}
	for index := range int(leaf.Count) { // one corrupt key can mislead the binary search
		if bytes.Equal(leaf.key(index), key) {
			return leaf.element(index)
		}
	}
	return Element{}
}

// Seek returns the first element whose key is not less than key. If there is none or it is unreadable, Seek
// returns a later element or the zero Element.
func (t Tree) Seek(key []byte) Element {
	var leaf node
	t.findLeafNode(&leaf, key)
	index := leaf.search(key, true)
	if index == int(leaf.Count) {
		var current Leaf
		t.descend(&current, key, false)
		if current.Limit == nil {
			return Element{}
		}
		t.findLeafNode(&leaf, current.Limit)
		index = 0
	}
	if index == int(leaf.Count) {
		return Element{}
	}
	return leaf.element(index)
}

// findLeafNode sets *result to the leaf for key, or to the zero node. It is the fast path of lookups, whose
// results the caller verifies: unlike descend, it checks only that it stays within the snapshot.
func (t Tree) findLeafNode(result *node, key []byte) {
	if t.root == 0 {
		*result, _ = Element{Value: t.header}.inlineLeaf()
		return
	}
	page := t.root
	for height := 0; height < maxTreeHeight && page < t.snapshot.PageCount; height++ {
		result.data = t.snapshot.mapped[t.snapshot.pageOffset(page):]
		result.decode(result.data)
		if result.ID != page {
			break
		}
		if result.Flags == leafPage {
			return
		}
		index := max(result.search(key, false)-1, 0)
		page = nativeEndian.Uint64(result.data[pageHeaderSize+elementHeaderSize*index+8:])
	}
	*result = node{}
}

// FindLeaf returns the leaf in which key is or would be stored.
func (t Tree) FindLeaf(key []byte) *Leaf {
	leaf := new(Leaf)
	t.descend(leaf, key, false)
	return leaf
}

// Leaves yields the leaves in key order, from the one that [Tree.FindLeaf] returns for start.
func (t Tree) Leaves(start []byte) iter.Seq[*Leaf] {
	return func(yield func(*Leaf) bool) {
		leaf := t.FindLeaf(start)
		for yield(leaf) && leaf.Limit != nil {
			leaf = t.FindLeaf(leaf.Limit)
		}
	}
}

// Elements yields the elements of all leaves, as [Leaf.Elements] does.
func (t Tree) Elements() iter.Seq[Element] {
	return func(yield func(Element) bool) {
		for leaf := range t.Leaves(nil) {
			for element := range leaf.Elements() {
				if !yield(element) {
					return
				}
			}
		}
	}
}

// descend sets *leaf to the leaf for key or, if before is set, for the keys immediately before key.
func (t Tree) descend(leaf *Leaf, key []byte, before bool) {
	*leaf = Leaf{snapshot: t.snapshot, Page: t.root}
	if t.root == 0 {
		leaf.node, leaf.readErr = Element{Value: t.header}.inlineLeaf()
		return
	}
	for range maxTreeHeight {
		leaf.node, leaf.readErr = t.snapshot.readNode(leaf.Page)
		if leaf.node.Flags != branchPage {
			return
		}
		branch := &leaf.node
		index := max(branch.search(key, before)-1, 0)
		child := branch.element(index)
		dataStart, _, _ := branch.locate(0)
		childKeys := leaf.childRange(branch, index)
		hasLimit := len(childKeys.Limit) > 0 || index+1 == int(branch.Count)
		if child.Key == nil || !hasLimit || dataStart != uint64(branch.tableEnd()) || !leaf.matchesFirstKey(branch) {
			break
		}
		leaf.Page = child.child
		leaf.keyRange = childKeys
	}
	leaf.node = node{}
	leaf.readErr = errMalformed
}

// A Leaf is a leaf of a [Tree], or the unreadable page at which the search for one ended.
type Leaf struct {
	keyRange
	Page uint64 // 0 in an inline bucket

	snapshot *Snapshot
	node     node
	readErr  error
}

// Count returns the number of elements according to the page header.
func (l *Leaf) Count() int { return int(l.node.Count) }

// Covers reports whether key is within the range of the leaf.
func (l *Leaf) Covers(key []byte) bool {
	return bytes.Compare(key, l.First) >= 0 && l.isBelowLimit(key)
}

// Elements yields the elements that lie within the page. Unless the leaf is valid, they may be corrupt.
func (l *Leaf) Elements() iter.Seq[Element] {
	return func(yield func(Element) bool) {
		for index := range l.Count() {
			if element := l.node.element(index); element.Key != nil && !yield(element) {
				return
			}
		}
	}
}

// IsComplete reports whether [Leaf.Elements] yields every element that was written to the page.
func (l *Leaf) IsComplete() bool {
	_, ok := l.node.measure()
	return l.readErr == nil && ok
}

// Validate returns nil if bbolt can safely modify the leaf, and otherwise a description of the defect.
func (l *Leaf) Validate() error {
	if l.readErr != nil {
		return l.readErr
	}
	return l.node.validate(l.keyRange, int(l.snapshot.PageSize))
}
