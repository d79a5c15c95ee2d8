package boltfile

import (
	"cmp"
	"errors"
	"fmt"
)

// maxDepth limits the length of the path from the file's root to a page, through all nested buckets.
const maxDepth = 10_000

// A ProgressFunc is called frequently during a long task.
type ProgressFunc func(task string, done, total uint64)

// Report calls p, unless it is nil.
func (p ProgressFunc) Report(task string, done, total uint64) {
	if p != nil {
		p(task, done, total)
	}
}

// A CheckResult is the result of [Snapshot.Check].
type CheckResult struct {
	UsedBytes  int64 // by the pages of all buckets
	IsReadable bool  // bbolt can follow every page, although keys may be out of order
}

// Check reads every page, and calls onCorruption with a description of each defect. It replaces bbolt's
// Tx.Check, which runs on a goroutine where a fault terminates the process.
func (s *Snapshot) Check(onCorruption func(detail string), progress ProgressFunc) CheckResult {
	result := CheckResult{IsReadable: true}
	for page := range uint64(metaPageCount) { // their checksums do not cover the page headers
		if stored, _ := readMeta(s.file, s.pageOffset(page)); stored.Header != (pageHeader{ID: page, Flags: metaPage}) {
			onCorruption(fmt.Sprintf("meta page %d: %v", page, errMalformed))
		}
	}
	w := newWalker(s)
	w.progress = progress
	w.onDefect = func(at subtree, err error) {
		result.IsReadable = result.IsReadable && errors.Is(err, errKeyOrder)
		onCorruption(at.describe(err))
	}
	w.visit(subtree{page: s.Root})
	result.UsedBytes = s.pageOffset(w.usedCount)
	if !result.IsReadable || !s.HasFreelist() {
		return result
	}
	if err := w.checkFreelist(); err != nil {
		onCorruption(Describe(err))
	} else if leakedCount := s.PageCount - metaPageCount - w.usedCount; leakedCount > 0 {
		onCorruption(fmt.Sprintf("pages that are neither free nor in use: %d", leakedCount))
	}
	return result
}

// Validate checks the list of buckets, the branch pages and the freelist of a mapped snapshot, which are
// about 1% of a file. It ignores a corrupt leaf, since that affects only its own keys.
func (s *Snapshot) Validate() error {
	w := newWalker(s)
	w.skipLeaves = true
	return w.validate()
}

// validate walks a mapped snapshot, and returns the first defect that is not confined to one leaf.
func (w *walker) validate() (first error) {
	w.onDefect = func(at subtree, err error) {
		if !at.isLeaf || errors.Is(err, errOutOfRange) || errors.Is(err, errUsedTwice) {
			first = cmp.Or(first, NewCorruptionError("%s", at.describe(err)))
		}
	}
	w.visit(subtree{page: w.snapshot.Root})
	if first != nil {
		return first
	}
	w.snapshot.locateFreelist()
	return w.checkFreelist()
}

// A walker visits each page that is in use, once.
type walker struct {
	snapshot   *Snapshot
	skipLeaves bool // do not read leaves without nested buckets, or the nested buckets themselves
	onDefect   func(at subtree, err error)
	progress   ProgressFunc

	pages     []pageUse
	usedCount uint64
}

type pageUse uint8

const (
	pageUnused pageUse = iota
	pageUsed
	pageUnread // used, and may overflow into the following pages
)

func newWalker(snapshot *Snapshot) *walker {
	return &walker{snapshot: snapshot, pages: make([]pageUse, snapshot.PageCount)}
}

// A subtree is a page, and what its ancestors specify about it.
type subtree struct {
	keyRange
	page   uint64
	bucket []byte // the name of the top-level bucket; nil in the list of buckets
	depth  int
	isLeaf bool // the page is known to be a leaf of a bucket
}

func (s subtree) describe(err error) string {
	if s.bucket == nil {
		return fmt.Sprintf("page %d in the list of buckets: %v", s.page, err)
	}
	return fmt.Sprintf("page %d in bucket %.64q: %v", s.page, s.bucket, err)
}

func (w *walker) visit(at subtree) {
	w.progress.Report("checking pages", w.usedCount, w.snapshot.PageCount)
	current, err := w.snapshot.readNode(at.page)
	if at.bucket != nil && at.First == nil && current.Flags == leafPage {
		at.isLeaf = true
	}
	if err == nil {
		err = current.validate(at.keyRange, int(w.snapshot.PageSize))
	}
	if err == nil && at.depth > maxDepth {
		err = errTooDeep
	}
	canFollow := err == nil || errors.Is(err, errKeyOrder)
	overflow := current.Overflow
	if !canFollow {
		overflow = 0
	}
	if useErr := w.markUsed(at.page, overflow, pageUsed); useErr != nil {
		w.onDefect(at, useErr)
		return
	}
	if err != nil {
		w.onDefect(at, err)
	}
	switch {
	case canFollow && current.Flags == branchPage:
		w.visitChildren(at, &current)
	case canFollow:
		w.visitBuckets(at, &current)
	}
}

func (w *walker) visitChildren(at subtree, branch *node) {
	sample := w.sampleChild(at, branch)
	child := subtree{bucket: at.bucket, depth: at.depth + 1, isLeaf: at.bucket != nil && sample.Flags == leafPage}
	skip := w.skipLeaves && child.isLeaf && !sample.containsBucket()
	for index := range int(branch.Count) {
		child.page = branch.element(index).child
		if skip {
			w.skip(child)
		} else {
			child.keyRange = at.childRange(branch, index)
			w.visit(child)
		}
	}
}

// sampleChild returns the first valid child of branch, or the zero node. All children are of one kind.
func (w *walker) sampleChild(at subtree, branch *node) node {
	for index := range int(branch.Count) {
		child, err := w.snapshot.readNode(branch.element(index).child)
		if err == nil && child.validate(at.childRange(branch, index), int(w.snapshot.PageSize)) == nil {
			return child
		}
	}
	return node{}
}

// visitBuckets visits the buckets in a leaf whose bucket headers are valid.
func (w *walker) visitBuckets(at subtree, leaf *node) {
	for index := range int(leaf.Count) {
		element := leaf.element(index)
		if !element.isBucket {
			continue
		}
		nested := subtree{page: element.rootPage(), bucket: at.bucket, depth: at.depth + 1, isLeaf: at.isLeaf}
		if at.bucket == nil {
			nested.bucket = element.Key
		}
		switch {
		case nested.page == 0:
			inline, _ := element.inlineLeaf()
			if err := inline.validate(keyRange{}, len(element.Value)); err != nil {
				w.onDefect(subtree{page: at.page, bucket: nested.bucket, isLeaf: true}, err)
			}
		case w.skipLeaves && at.bucket != nil:
			w.skip(nested)
		default:
			w.visit(nested)
		}
	}
}

// skip marks a page as used without reading it.
func (w *walker) skip(at subtree) {
	if err := w.markUsed(at.page, 0, pageUnread); err != nil {
		w.onDefect(at, err)
	}
}

// markUsed marks a page and its overflow pages, unless one of them is already marked.
func (w *walker) markUsed(first uint64, overflow uint32, use pageUse) error {
	if first < metaPageCount || first >= w.snapshot.PageCount || first+uint64(overflow) >= w.snapshot.PageCount {
		return errOutOfRange
	}
	for page := first; page <= first+uint64(overflow); page++ {
		if w.pages[page] != pageUnused {
			return errUsedTwice
		}
		w.pages[page] = use
		w.usedCount++
	}
	return nil
}

// checkFreelist checks that no page is both free and in use, and marks the free pages.
func (w *walker) checkFreelist() error {
	list, err := w.snapshot.readFreelist()
	if err != nil || !w.snapshot.HasFreelist() {
		return err
	}
	if w.markUsed(list.ID, list.Overflow, pageUsed) != nil {
		return NewCorruptionError("page %d of the freelist is also in a bucket", list.ID)
	}
	for _, page := range list.freePages {
		if w.isOverflowOfUnreadPage(page) || w.markUsed(page, 0, pageUsed) != nil {
			return NewCorruptionError("page %d is both free and in use, so a write could overwrite it", page)
		}
	}
	return nil
}

// isOverflowOfUnreadPage reports whether the nearest marked page before page overflows into it.
func (w *walker) isOverflowOfUnreadPage(page uint64) bool {
	owner := page - 1
	for owner >= metaPageCount && w.pages[owner] == pageUnused {
		owner--
	}
	if w.pages[owner] != pageUnread {
		return false
	}
	unread, err := w.snapshot.readNode(owner)
	return err == nil && owner+uint64(unread.Overflow) >= page &&
		unread.validate(keyRange{}, int(w.snapshot.PageSize)) == nil
}
