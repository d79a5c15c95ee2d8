package boltfile

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

// Compact shrinks the file of a snapshot from [ReadSnapshot] to the size that its buckets need, and updates
// the snapshot. The file must have passed [Snapshot.Check].
//
// It works in place: if a smaller copy were renamed over the file, a process that is waiting in bbolt's
// Open would commit to the old one. The file is valid at every moment:
//
//  1. Pack everything into new pages after the last page, and commit those.
//  2. Pack it again, into the pages at the start, which are now free, and commit those.
//  3. Truncate the file.
func (s *Snapshot) Compact(progress ProgressFunc) error {
	const freelistID, firstNodeID = metaPageCount, metaPageCount + 1
	originalCount := s.PageCount
	// A killed process can leave a commit that is not durable, and that frees pages of the previous one.
	if err := s.file.Sync(); err != nil {
		return err
	}
	atEnd := packer{snapshot: s, nextPage: originalCount}
	atEnd.onProgress = func() { progress.Report("packing", atEnd.readCount, originalCount) }
	root, err := atEnd.packBucket(s.Root)
	packedCount := atEnd.nextPage - originalCount
	if err != nil || firstNodeID+packedCount >= originalCount { // the disk is full, or nothing is gained
		return errors.Join(err, s.file.Truncate(s.pageOffset(originalCount)))
	}
	if err := s.commit(root, noFreelist, atEnd.nextPage); err != nil { // bbolt would compute the free pages
		return err
	}

	atStart := packer{snapshot: s, nextPage: firstNodeID}
	atStart.onProgress = func() { progress.Report("moving", atStart.readCount, packedCount) }
	root, err = atStart.packBucket(root)
	if err != nil {
		return err
	}
	if _, err := s.writeNode(freelistID, freelistPage, nil); err != nil {
		return err
	}
	if err := s.commit(root, freelistID, atStart.nextPage); err != nil {
		return err
	}
	return errors.Join(s.file.Truncate(s.Size()), s.file.Sync())
}

// commit syncs the written pages, and then points both meta pages at them, because the tree to which bbolt
// would fall back is about to be overwritten.
func (s *Snapshot) commit(root, freelist, pageCount uint64) error {
	s.Root = root
	s.Freelist = freelist
	s.PageCount = pageCount
	if err := s.file.Sync(); err != nil {
		return err
	}
	for range metaPageCount {
		s.TxID++
		s.Header.ID = s.TxID % metaPageCount
		s.Checksum = s.computeChecksum()
		if err := writeAndSync(s.file, s.encode(), s.pageOffset(s.Header.ID)); err != nil {
			return err
		}
	}
	return nil
}

// writeNode writes elements as a node at page, and returns the number of pages that it occupies.
func (s *Snapshot) writeNode(page uint64, flags uint16, elements []Element) (pageCount uint64, err error) {
	encoded := encodeNode(page, flags, elements, int(s.PageSize))
	_, err = s.file.WriteAt(encoded, s.pageOffset(page))
	return uint64(len(encoded)) / uint64(s.PageSize), err
}

// A packer copies buckets into full nodes on consecutive pages. The number of pages depends only on the
// contents of the buckets.
type packer struct {
	snapshot   *Snapshot
	nextPage   uint64 // the next page to write
	readCount  uint64 // the number of pages read
	onProgress func()
}

// A treeBuilder holds, for each level of a new tree from the leaves up, the elements that are not yet in a
// written node.
type treeBuilder struct {
	*packer
	levels []pendingNode
}

type pendingNode struct {
	elements []Element
	size     int // of all elements
}

// packBucket copies the bucket with this root page, and returns the root page of the copy.
func (p *packer) packBucket(root uint64) (uint64, error) {
	builder := treeBuilder{p, make([]pendingNode, 1)}
	if err := builder.copySubtree(root); err != nil {
		return 0, err
	}
	for height := 0; ; height++ {
		remaining := builder.levels[height].elements
		if height == len(builder.levels)-1 {
			return p.appendNode(height, remaining)
		}
		if err := builder.flushNode(height, remaining); err != nil {
			return 0, err
		}
	}
}

// packNestedBucket copies the bucket that element is, unless it is inline, and points element at the copy.
func (p *packer) packNestedBucket(element Element) error {
	if element.rootPage() == 0 {
		return nil
	}
	root, err := p.packBucket(element.rootPage())
	nativeEndian.PutUint64(element.Value, root)
	return err
}

func (p *packer) appendNode(height int, elements []Element) (page uint64, err error) {
	var flags uint16 = branchPage
	if height == 0 {
		flags = leafPage
	}
	page = p.nextPage
	pageCount, err := p.snapshot.writeNode(page, flags, elements)
	p.nextPage += pageCount
	return page, err
}

// copySubtree adds the elements of the leaves below page.
func (b *treeBuilder) copySubtree(page uint64) error {
	source, err := b.snapshot.readNode(page)
	if err == nil {
		err = source.validate(keyRange{}, int(b.snapshot.PageSize))
	}
	if err != nil {
		return fmt.Errorf("page %d: %w", page, err)
	}
	b.readCount += 1 + uint64(source.Overflow)
	b.onProgress()
	for index := range int(source.Count) {
		if err := b.copyElement(source.Flags, source.element(index)); err != nil {
			return err
		}
	}
	return nil
}

func (b *treeBuilder) copyElement(pageFlags uint16, element Element) error {
	if pageFlags == branchPage {
		return b.copySubtree(element.child)
	}
	if err := b.packNestedBucket(element); err != nil {
		return err
	}
	return b.addElement(0, element)
}

// addElement appends element to a level. bbolt needs two elements in a node, so two always stay pending.
func (b *treeBuilder) addElement(height int, element Element) error {
	if height == len(b.levels) {
		b.levels = append(b.levels, pendingNode{})
	}
	level := &b.levels[height]
	isFull := pageHeaderSize+level.size > int(b.snapshot.PageSize) || len(level.elements) == math.MaxUint16-1
	level.elements = append(level.elements, element)
	level.size += element.size()
	flushCount := len(level.elements) - 2
	if !isFull || flushCount < 2 {
		return nil
	}
	flushed := level.elements[:flushCount]
	*level = pendingNode{slices.Clone(level.elements[flushCount:]), level.elements[flushCount].size() + element.size()}
	return b.flushNode(height, flushed)
}

// flushNode writes a node, and adds it to the level above.
func (b *treeBuilder) flushNode(height int, elements []Element) error {
	page, err := b.appendNode(height, elements)
	if err != nil {
		return err
	}
	return b.addElement(height+1, Element{Key: slices.Clone(elements[0].Key), child: page})
}
