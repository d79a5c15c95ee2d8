package boltstore

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem/internal/boltfile"
	"github.com/idem/idem/internal/storeclock"
)

// The header is rewritten by every commit.
type header struct {
	salt       [16]byte // prevents clients from choosing keys that all fall into one partition
	serial     uint64   // increases with every commit
	entryCount uint64
	splitCount uint64 // of index blocks, which are never joined again

	firstSegment, nextSegment uint64
	mergeCount                uint64 // the number of partition merges
	recentSlots               []byte // the changes that are not in a journal segment yet
}

const headerSize = 4 + 16 + 6*8 // without recentSlots

func (h *header) counters() [6]*uint64 {
	return [...]*uint64{&h.serial, &h.entryCount, &h.splitCount, &h.firstSegment, &h.nextSegment, &h.mergeCount}
}

func (h *header) encode() []byte {
	encoded := bigEndian.AppendUint32(make([]byte, 0, headerSize+len(h.recentSlots)+checksumSize), formatVersion)
	encoded = append(encoded, h.salt[:]...)
	for _, counter := range h.counters() {
		encoded = bigEndian.AppendUint64(encoded, *counter)
	}
	return append(encoded, h.recentSlots...)
}

// A newerFormatError is the layout version of a file that this version of idem cannot read.
type newerFormatError uint32

func (e newerFormatError) Error() string {
	return fmt.Sprintf("the file has format %d, and this version of idem reads up to %d; upgrade the program",
		uint32(e), formatVersion)
}

// decodeHeader decodes a stored value, which includes the checksum.
func decodeHeader(value []byte) (header, error) {
	encoded, ok := verifyChecksum(headerKey, value, 4)
	if ok && bigEndian.Uint32(encoded) > formatVersion {
		return header{}, newerFormatError(bigEndian.Uint32(encoded))
	}
	if !ok || len(encoded) < headerSize || (len(encoded)-headerSize)%slotSize != 0 {
		return header{}, boltfile.NewCorruptionError("the header fails its checksum")
	}
	decoded := header{salt: [16]byte(encoded[4:]), recentSlots: bytes.Clone(encoded[headerSize:])}
	for i, counter := range decoded.counters() {
		*counter = bigEndian.Uint64(encoded[4+16+8*i:])
	}
	return decoded, nil
}

// writeHeader stores the header and the clock's state.
func (t *transaction) writeHeader() error {
	if err := t.putWithChecksum(headerBucket, headerKey, t.header.encode()); err != nil {
		return err
	}
	if err := t.writeClock(); err != nil {
		return err
	}
	// The sequence is stored in the parent page, so it exposes a pointer to an older header.
	return t.openBucket(headerBucket).SetSequence(t.header.serial)
}

// clockSaveInterval is how outdated the stored state of the clock may be. An older state only verifies less.
const clockSaveInterval = time.Second

func (t *transaction) writeClock() error {
	s := t.store
	now := s.clock.Now()
	if !t.mustCommit && time.Duration(now-s.clockSavedAt).Abs() < clockSaveInterval {
		return nil
	}
	s.clockSavedAt = now
	return t.putWithChecksum(headerBucket, clockKey, s.clock.Snapshot())
}

func (t *transaction) readHeader() (header, error) {
	tree := t.openTree(headerBucket)
	stored, err := decodeHeader(tree.Get(headerKey))
	if err == nil && stored.serial != tree.Sequence() {
		err = boltfile.NewCorruptionError("the header has serial number %d, expected %d",
			stored.serial, tree.Sequence())
	}
	return stored, err
}

// readClock restores the clock. Without a valid state, it starts with no verified time, which is safe.
func (t *transaction) readClock() *storeclock.Clock {
	snapshot, _ := verifyChecksum(clockKey, t.openTree(headerBucket).Get(clockKey), 0)
	return storeclock.Restore(snapshot)
}

// checkBuckets returns ErrNoData if the file has none of idem's buckets, and an error if it has only some.
func (t *transaction) checkBuckets() error {
	var missing [][]byte
	for b := range bucketCount {
		if !t.openTree(b).Exists() {
			missing = append(missing, bucketNames[b])
		}
	}
	switch len(missing) {
	case 0:
		return nil
	case int(bucketCount):
		return boltfile.ErrNoData
	}
	return boltfile.NewCorruptionError("bucket %s is missing", missing[0])
}

// createBuckets writes an empty store.
func (s *Store) createBuckets(tx *bolt.Tx) error {
	for _, name := range bucketNames {
		if _, err := tx.CreateBucket(name); err != nil {
			return err
		}
	}
	t := s.newTransaction(tx)
	for b := range bucketCount {
		t.validatedLeaves[b] = []*boltfile.Leaf{{}} // it covers all keys; the buckets have no pages yet
	}
	rand.Read(t.header.salt[:])
	if err := t.writeHeader(); err != nil {
		return err
	}
	return t.putBlock(indexBlock{last: maxKeyHash})
}
