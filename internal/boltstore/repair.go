package boltstore

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/boltfile"
)

// bbolt cannot change a corrupt leaf or its neighbors, so one such leaf would eventually stop all sweeps,
// merges or appends. The writer therefore replaces it with a valid leaf. The index still lists the keys
// that were lost, so they remain unreadable instead of becoming absent; and a loss record keeps List from
// omitting them silently.

// A corruptLeafError makes the writer roll back, repair a leaf, and try again.
type corruptLeafError struct {
	error
	bucket   bucket
	page     uint64
	firstKey []byte
}

func (e *corruptLeafError) Unwrap() error { return e.error }

var errEffectRolledBack = errors.New("the transaction was rolled back to repair a corrupt page; retry")

// newLeafError returns the error for an invalid leaf, which is a corruptLeafError only the first time.
func (s *Store) newLeafError(b bucket, leaf *boltfile.Leaf) error {
	err := boltfile.NewCorruptionError("page %d in bucket %q: %v", leaf.Page, bucketNames[b], leaf.Validate())
	if s.repairAttempts[leaf.Page] {
		return err
	}
	return &corruptLeafError{err, b, leaf.Page, bytes.Clone(leaf.First)}
}

// repairLeaf repairs a leaf if that is safe. Otherwise, writes that reach it fail with ErrCorrupt.
func (w *writer) repairLeaf(corrupt *corruptLeafError) error {
	var repair *boltfile.Repair
	err := w.update(func(t *transaction) (err error) {
		leaf := t.openTree(corrupt.bucket).FindLeaf(corrupt.firstKey)
		repair, err = leaf.PlanRepair(func(element boltfile.Element) bool {
			return t.isIntact(corrupt.bucket, element)
		})
		if err != nil || repair.IsLossless {
			return err
		}
		return t.putLossRecord(corrupt.bucket, leaf, repair.Original)
	}, nil)
	if err == nil {
		err = w.store.applyRepair(repair)
	}
	if err != nil && !errors.Is(err, driver.ErrCorrupt) {
		return fmt.Errorf("repairing page %d: %w", corrupt.page, err)
	}
	w.store.repairAttempts[corrupt.page] = true
	return nil
}

func (s *Store) applyRepair(repair *boltfile.Repair) error {
	if s.ownedFile != nil {
		return repair.Apply(s.ownedFile)
	}
	file, err := s.identity.Open()
	if err != nil {
		return err
	}
	return errors.Join(repair.Apply(file), file.Close())
}

func (t *transaction) isIntact(b bucket, element boltfile.Element) bool {
	if b == largeBucket {
		return t.openTree(b).OpenBucket(element).Get(element.Key) != nil
	}
	_, ok := verifyChecksum(element.Key, element.Value, 0)
	return ok
}

// A lossRecord states that keys in a range of a bucket are lost. Loss records are in a nested bucket of
// headerBucket, so that ordinary commits do not rewrite them.
type lossRecord struct {
	bucket       bucket
	first, limit []byte // limit is empty if the range has no end
}

// putLossRecord records the loss of keys in leaf, and preserves the leaf's original bytes.
func (t *transaction) putLossRecord(b bucket, leaf *boltfile.Leaf, original []byte) error {
	if err := t.validateForWrite(headerBucket, lossBucketKey); err != nil {
		return err
	}
	records, err := t.openBucket(headerBucket).CreateBucketIfNotExists(lossBucketKey)
	if err != nil {
		return err
	}
	t.mustCommit = true
	key := slices.Concat([]byte{byte(b)}, bigEndian.AppendUint64(nil, t.header.serial), leaf.First)
	value := slices.Concat(bigEndian.AppendUint16(nil, uint16(len(leaf.Limit))), leaf.Limit, original)
	return records.Put(key, appendChecksum(key, value))
}

// readLossRecords returns the loss records. In place of an unreadable one, it returns a loss of everything.
func (t *transaction) readLossRecords() (records []lossRecord) {
	const firstOffset = 1 + 8
	tree := t.openTree(headerBucket).Bucket(lossBucketKey)
	if !tree.Exists() {
		return nil
	}
	for leaf := range tree.Leaves(nil) {
		if !leaf.IsComplete() {
			records = append(records, lossRecord{bucket: pinnedBucket})
		}
		for element := range leaf.Elements() {
			value, ok := verifyChecksum(element.Key, element.Value, 2)
			record := lossRecord{bucket: pinnedBucket}
			if ok && len(element.Key) >= firstOffset && bucket(element.Key[0]) < bucketCount {
				limit := value[2:][:bigEndian.Uint16(value)]
				record = lossRecord{bucket(element.Key[0]), element.Key[firstOffset:], limit}
			}
			records = append(records, record)
		}
	}
	return records
}

// affectsQuery reports whether query could have selected one of the lost entries.
func (r lossRecord) affectsQuery(query driver.Query) bool {
	if r.bucket != pinnedBucket {
		return r.bucket == datedBucket && !query.PinnedOnly
	}
	prefix := []byte(query.Prefix)
	return !isBeyondPrefix(r.first, prefix) && (len(r.limit) == 0 || bytes.Compare(r.limit, prefix) > 0)
}

func (r lossRecord) describe() string {
	return fmt.Sprintf("keys in bucket %q were lost with a corrupt page", bucketNames[r.bucket])
}
