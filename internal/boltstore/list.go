package boltstore

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/boltfile"
	"github.com/idem/idem/internal/claimtable"
)

// The limits of one page of List.
const (
	maxPageVisits = 1024
	maxPageBytes  = 1 << 20
)

// smallFileSize is the size up to which even a PinnedOnly listing without a Limit verifies the entry count.
const smallFileSize = 4 << 20

// A listPage is the result of one call of List.
type listPage struct {
	entries []driver.Entry
	next    string // a bucket number, and the address at which to continue

	corruptElements []corruptElement
	visitCount      int
	byteCount       int
}

// List implements [driver.Store].
func (s *Store) List(ctx context.Context, query driver.Query) (entries []driver.Entry, next string, err error) {
	var page listPage
	if s.isReadBlockable(ctx) {
		page, err = runUntilDone(ctx, s, func() (listPage, error) { return s.list(ctx, query) })
	} else {
		page, err = s.list(ctx, query)
	}
	return page.entries, page.next, err
}

func (s *Store) list(ctx context.Context, query driver.Query) (page listPage, err error) {
	var commit *pendingCommit
	err = s.view(func(t *transaction) (err error) {
		s.mu.RLock()
		commit = s.findVisibleCommit(t)
		s.mu.RUnlock()
		page, err = t.readPage(query)
		return err
	})
	if err == nil {
		err = s.waitUntilDurable(ctx, commit)
	}
	for i, entry := range page.entries {
		if err == nil && entry.Held && !claimtable.IsHeld(&s.claimTable, entry) {
			page.entries[i], err = s.refreshClaim(ctx, entry)
		}
	}
	if err != nil {
		return listPage{}, err
	}
	for _, element := range page.corruptElements {
		page.entries = append(page.entries, element.identify(func(key string) (driver.Entry, error) {
			return s.get(ctx, key)
		}))
	}
	page.entries = slices.DeleteFunc(page.entries, func(entry driver.Entry) bool { return !isSelected(entry, query) })
	return page, nil
}

// refreshClaim reads a listed claim that is not held again, since its owner may have just replaced it.
func (s *Store) refreshClaim(ctx context.Context, claim driver.Entry) (driver.Entry, error) {
	entry, err := s.get(ctx, claim.Key)
	if errors.Is(err, driver.ErrCorrupt) && s.loadFatalError() == nil { // only its index block is unreadable
		claim.Held = false
		return claim, nil
	}
	return entry, err
}

func isSelected(entry driver.Entry, query driver.Query) bool {
	if entry.Err != nil && entry.Key == "" {
		return true
	}
	return entry.Version != 0 && strings.HasPrefix(entry.Key, query.Prefix) &&
		(entry.Expires == driver.Pinned || !query.PinnedOnly)
}

// isBeyondPrefix reports whether key is greater than every key with prefix.
func isBeyondPrefix(key, prefix []byte) bool {
	return bytes.Compare(key, prefix) > 0 && !bytes.HasPrefix(key, prefix)
}

// readPage lists pinnedBucket, and in later pages datedBucket.
func (t *transaction) readPage(query driver.Query) (page listPage, err error) {
	staged, err := t.loadStagingIndex()
	if err != nil {
		return page, err
	}
	scan := t.newBucketScan(&page, query)
	for leaf := range t.openTree(scan.bucket).Leaves(scan.start) {
		if !scan.addLeaf(leaf) {
			break
		}
		scan.isResumed = false
	}
	if err := scan.mergeStagedEntries(staged); err != nil {
		return page, err
	}
	switch {
	case page.next != "":
	case scan.bucket == pinnedBucket && !query.PinnedOnly:
		page.next = encodeCursor(datedBucket, "")
	default:
		t.reportLostEntries(&page, query)
	}
	return page, nil
}

func encodeCursor(b bucket, address string) string { return string(rune(b)) + address }

// A bucketScan adds the entries of one bucket to a page.
type bucketScan struct {
	*transaction
	page          *listPage
	bucket        bucket
	prefix, start []byte
	visitLimit    int
	isResumed     bool // an earlier page has covered the current leaf up to start
}

func (t *transaction) newBucketScan(page *listPage, query driver.Query) bucketScan {
	scan := bucketScan{transaction: t, page: page, bucket: pinnedBucket, visitLimit: maxPageVisits}
	scan.prefix = []byte(query.Prefix)
	scan.start = scan.prefix
	if query.Cursor != "" {
		scan.bucket = bucket(query.Cursor[0])
		scan.start = []byte(query.Cursor[1:])
		scan.isResumed = true
	} else if query.PinnedOnly && query.Start > query.Prefix {
		scan.start = []byte(query.Start)
	}
	if query.PinnedOnly && query.Limit > 0 {
		scan.visitLimit = min(query.Limit, maxPageVisits)
	}
	return scan
}

func (s *bucketScan) isFull(page *listPage) bool {
	return page.visitCount >= s.visitLimit || page.byteCount > maxPageBytes
}

// mergeStagedEntries removes the entries that the staging log replaces from the page. Staged entries are pinned,
// so it adds those in the page's range to a page of pinnedBucket, and shortens that range if they are too many.
func (s *bucketScan) mergeStagedEntries(staged *stagingIndex) error {
	if staged == emptyStagingIndex {
		return nil
	}
	page := s.page
	page.entries = slices.DeleteFunc(page.entries, func(entry driver.Entry) bool { return staged.contains(entry.Key) })
	if s.bucket != pinnedBucket {
		return nil
	}
	var added listPage
	for key := range staged.keysFrom(string(s.start)) {
		if !strings.HasPrefix(key, string(s.prefix)) || page.next != "" && key >= page.next[1:] {
			break
		}
		if s.isFull(&added) {
			page.next = encodeCursor(pinnedBucket, key)
			page.entries = slices.DeleteFunc(page.entries, func(entry driver.Entry) bool { return entry.Key >= key })
			break
		}
		entry, err := s.readStagedEntry(staged, key)
		if err != nil {
			return err
		}
		added.addEntry(entry)
		added.visitCount++
	}
	page.entries = append(page.entries, added.entries...)
	slices.SortFunc(page.entries, func(a, b driver.Entry) int { return strings.Compare(a.Key, b.Key) })
	return nil
}

// addLeaf adds the selected and the corrupt elements of leaf, and reports whether the scan continues.
func (s *bucketScan) addLeaf(leaf *boltfile.Leaf) (more bool) {
	if s.bucket == pinnedBucket && !leaf.IsComplete() && isBeyondPrefix(leaf.First, s.prefix) {
		return false
	}
	leafErr := leaf.Validate()
	corruptCount := len(s.page.corruptElements)
	more = true
	for element := range leaf.Elements() {
		isBeforeStart := bytes.Compare(element.Key, s.start) < 0
		if isBeforeStart && s.isResumed && leafErr == nil {
			continue
		}
		entry, key, ok := decodeElement(s.bucket, element)
		switch {
		case !ok: // its address may be corrupt too, so it is not compared with the prefix
			s.page.corruptElements = append(s.page.corruptElements, s.store.newCorruptElement(s.bucket, element))
		case isBeforeStart:
			continue
		case s.bucket == pinnedBucket && !bytes.HasPrefix(key, s.prefix):
			more = false
		case leafErr == nil && s.isFull(s.page):
			s.page.next = encodeCursor(s.bucket, string(element.Key))
			return false
		case bytes.HasPrefix(key, s.prefix):
			s.setKeyAndSlot(&entry, key, element.Key)
			s.page.addEntry(s.exportEntry(entry))
		}
		s.page.visitCount++
	}
	// In a complete leaf, a corrupt element explains the defect. Otherwise, entries may be missing.
	if leafErr != nil && (!leaf.IsComplete() || len(s.page.corruptElements) == corruptCount) {
		s.page.addError("page %d in bucket %q: %v", leaf.Page, bucketNames[s.bucket], leafErr)
	}
	return more
}

func (p *listPage) addEntry(entry driver.Entry) {
	p.entries = append(p.entries, entry)
	p.byteCount += len(entry.Data)
}

// addError adds an entry that stands for entries whose keys are unknown.
func (p *listPage) addError(format string, args ...any) {
	p.addEntry(driver.Entry{Err: boltfile.NewCorruptionError(format, args...)})
}

// reportLostEntries adds errors, to the last page of a listing, for entries of which no leaf has a trace.
func (t *transaction) reportLostEntries(page *listPage, query driver.Query) {
	records := t.readLossRecords()
	for _, record := range records {
		if record.affectsQuery(query) {
			page.addError("%s", record.describe())
		}
	}
	isAffordable := !query.PinnedOnly || query.Limit <= 0 && t.snapshot.Size() <= smallFileSize
	if len(records) > 0 || !isAffordable || t.store.isCountVerified.Load() {
		return
	}
	if err := t.verifyEntryCount(); err != nil {
		page.addEntry(driver.Entry{Err: err})
	} else {
		t.store.isCountVerified.Store(true)
	}
}

// verifyEntryCount detects a leaf that is valid but outdated, as after a write that the disk lost.
func (t *transaction) verifyEntryCount() error {
	stored, err := t.readHeader()
	if err != nil {
		return err
	}
	var count uint64
	for _, b := range []bucket{pinnedBucket, datedBucket} {
		for leaf := range t.openTree(b).Leaves(nil) {
			if !leaf.IsComplete() {
				return nil // the listings that reach this leaf report it
			}
			count += uint64(leaf.Count())
		}
	}
	if count < stored.entryCount {
		return newEntryCountError(count, stored.entryCount)
	}
	return nil
}

func newEntryCountError(actual, expected uint64) error {
	return boltfile.NewCorruptionError("the file has %d records, and its header counts %d", actual, expected)
}
