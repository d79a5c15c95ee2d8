package boltfile

import (
	"bytes"
	"os"
	"slices"
)

// A Repair replaces a corrupt leaf with a valid one that holds what is left of its elements. bbolt cannot
// do that, because it reads a page before it frees it; and until it is done, no write can touch the leaf
// or its neighbors.
type Repair struct {
	IsLossless bool   // every element is kept, although a corrupt one may have another key
	Original   []byte // the corrupt leaf

	offset      int64
	replacement []byte
}

// PlanRepair returns the repair of an invalid leaf of a mapped snapshot. isIntact reports whether an
// element is as it was written. It reads the whole file, and returns a [CorruptionError] if the defect may
// be in another page, such as the leaf's parent.
func (l *Leaf) PlanRepair(isIntact func(Element) bool) (*Repair, error) {
	if l.Page == 0 {
		return nil, NewCorruptionError("a bucket is missing")
	}
	if err := newWalker(l.snapshot).validate(); err != nil { // otherwise the page may belong to another node
		return nil, err
	}
	elements, ok := l.salvageElements(isIntact)
	if !ok {
		return nil, NewCorruptionError("the keys of page %d do not match its parent", l.Page)
	}
	pageSize := int(l.snapshot.PageSize)
	pageCount := (elements[len(elements)-1].end-1)/pageSize + 1 // the overflow count may be wrong
	original, err := l.snapshot.readBytes(l.Page, uint64(pageCount*pageSize))
	if err != nil {
		return nil, err
	}
	repair := &Repair{IsLossless: l.IsComplete(), Original: bytes.Clone(original)}
	repair.offset = l.snapshot.pageOffset(l.Page)
	for ; len(elements) > 0; elements = elements[:len(elements)-1] {
		repair.replacement = encodeNode(l.Page, leafPage, elements, pageSize)
		if len(repair.replacement) <= len(original) {
			return repair, nil
		}
		repair.IsLossless = false
	}
	return nil, NewCorruptionError("the first key of page %d does not fit into it", l.Page)
}

// salvageElements returns at least one element, in order and starting with l.First. It returns false if
// intact elements contradict the leaf's range.
func (l *Leaf) salvageElements(isIntact func(Element) bool) (elements []Element, ok bool) {
	nextKey := l.First // the least key that the next element may have
	if nextKey == nil {
		nextKey = []byte{0}
	}
	placeholder := Element{Key: nextKey, end: 1}
	isComplete := l.IsComplete()
	for element := range l.Elements() {
		intact := isIntact(element)
		if !intact && !isComplete {
			continue
		}
		if !intact {
			element.Key = nextKey
		}
		if bytes.Compare(element.Key, nextKey) < 0 || !l.isBelowLimit(element.Key) {
			return nil, false
		}
		element.isBucket = element.isBucket && intact && element.hasValidBucketHeader()
		elements = append(elements, element)
		nextKey = append(slices.Clip(element.Key), 0)
	}
	if len(elements) > 0 && (l.First == nil || bytes.Equal(elements[0].Key, l.First)) {
		return elements, true
	}
	return slices.Insert(elements, 0, placeholder), !isComplete
}

// Apply overwrites the leaf in file. No commit may have changed the leaf since PlanRepair.
func (r *Repair) Apply(file *os.File) error { return writeAndSync(file, r.replacement, r.offset) }
