package boltstore

import (
	"slices"

	"github.com/idem/idem/internal/boltfile"
)

const (
	partitionCount = 1 << 12
	segmentSlots   = 96 // the number of slots in the header from which they are moved to a segment
)

// A memtable holds the changes that are not in the index yet: for each partition of the hash space, the
// latest change to each key. On disk they form a journal, with the most recent changes in the header and
// the others in numbered segments.
//
// Whenever a segment is written, the next few partitions are merged into the index, in rotation. One merge
// cycle rewrites the whole index, and makes all segments from before the cycle obsolete.
type memtable [partitionCount][]slot

func (h keyHash) partition() uint64 { return uint64(bigEndian.Uint16(h[:])) >> 4 }

func firstHashOfPartition(partition uint64) (hash keyHash) {
	bigEndian.PutUint16(hash[:], uint16(partition<<4))
	return hash
}

// mergeCycleLength returns the number of changes per merge cycle. Open reads that many and the memtable
// holds half as many, so the length stops growing at about 250,000 keys. From 17 million keys it grows
// again, slowly, because otherwise each change would cost more than one page of the index.
func (h *header) mergeCycleLength() uint64 {
	return max(min(12*h.splitCount, 1<<17), h.splitCount/6)
}

// find returns the change to hash, or nil.
func (m *memtable) find(hash keyHash) *slot {
	changes := m[hash.partition()]
	for i := range changes {
		if changes[i].hash == hash {
			return &changes[i]
		}
	}
	return nil
}

func (m *memtable) set(change slot) {
	if existing := m.find(change.hash); existing != nil {
		*existing = change
	} else {
		m[change.hash.partition()] = append(m[change.hash.partition()], change)
	}
}

// countEntries returns the number of changes that are not deletions.
func (m *memtable) countEntries() (count uint64) {
	for _, changes := range m {
		for _, change := range changes {
			if change.location != locationNone {
				count++
			}
		}
	}
	return count
}

// applyCommit updates the memtable, which matches the header previous, for a durable commit.
func (m *memtable) applyCommit(previous *header, commit *writeState) {
	for merge := previous.mergeCount; merge < commit.header.mergeCount; merge++ {
		m[merge%partitionCount] = nil
	}
	for hash, changed := range commit.changes {
		m.set(slot{hash, changed})
	}
}

// load rebuilds the memtable from the journal.
func (m *memtable) load(t *transaction, h *header) error {
	for number := h.firstSegment; number < h.nextSegment; number++ {
		mergeCount, slots, err := t.readSegment(number)
		if err != nil {
			return err
		}
		for encoded := range slices.Chunk(slots, slotSize) {
			change := decodeSlot(encoded)
			mergesUntilPartition := (change.hash.partition() - mergeCount) % partitionCount
			if mergesUntilPartition >= h.mergeCount-mergeCount { // it has not been merged since
				m.set(change)
			}
		}
	}
	for encoded := range slices.Chunk(h.recentSlots, slotSize) {
		m.set(decodeSlot(encoded))
	}
	return nil
}

// writeJournal adds the transaction's changes to the header, and stores that. If the header is full, it
// first moves the earlier changes to a segment.
func (t *transaction) writeJournal() error {
	if len(t.header.recentSlots) >= segmentSlots*slotSize {
		if err := t.rotateJournal(); err != nil {
			return err
		}
	}
	for hash, changed := range t.changes {
		t.header.recentSlots = slot{hash, changed}.appendTo(t.header.recentSlots)
	}
	return t.writeHeader()
}

// rotateJournal writes a segment, merges its share of a merge cycle, and deletes obsolete segments.
func (t *transaction) rotateJournal() error {
	slotCount, err := t.writeSegment()
	if err != nil {
		return err
	}
	cycleLength := max(t.header.mergeCycleLength(), slotCount)
	if err := t.mergeNextPartitions((slotCount*partitionCount + cycleLength - 1) / cycleLength); err != nil {
		return err
	}
	return t.deleteObsoleteSegments()
}

// writeSegment moves the header's slots to a new segment, except those that a later change has replaced.
func (t *transaction) writeSegment() (slotCount uint64, err error) {
	h := &t.header
	segment := bigEndian.AppendUint64(make([]byte, 0, 8+len(h.recentSlots)+checksumSize), h.mergeCount)
	for encoded := range slices.Chunk(h.recentSlots, slotSize) {
		if change := decodeSlot(encoded); *t.store.memtable.find(change.hash) == change {
			segment = append(segment, encoded...)
			slotCount++
		}
	}
	key := encodeNumberKey(h.nextSegment)
	h.nextSegment++
	h.recentSlots = make([]byte, 0, 2*segmentSlots*slotSize)
	return slotCount, t.putWithChecksum(journalBucket, key, segment)
}

func (t *transaction) mergeNextPartitions(count uint64) error {
	for count > 0 { // twice, if a merge cycle ends
		first := t.header.mergeCount % partitionCount
		end := min(first+count, partitionCount)
		changes := slices.Concat(t.store.memtable[first:end]...)
		slices.SortFunc(changes, func(a, b slot) int { return a.hash.compare(b.hash) })
		t.header.mergeCount += end - first
		count -= end - first
		if err := t.mergePartitions(first, end-1, changes); err != nil {
			return err
		}
	}
	return nil
}

// deleteObsoleteSegments deletes the committed segments since which every partition has been merged.
func (t *transaction) deleteObsoleteSegments() error {
	h := &t.header
	for ; h.firstSegment < t.store.header.nextSegment; h.firstSegment++ {
		mergeCount, _, err := t.readSegment(h.firstSegment)
		if err != nil || h.mergeCount-mergeCount < partitionCount {
			return err
		}
		if err := t.deleteKey(journalBucket, encodeNumberKey(h.firstSegment)); err != nil {
			return err
		}
	}
	return nil
}

func encodeNumberKey(number uint64) []byte { return bigEndian.AppendUint64(nil, number) }

// readSegment returns the slots of a committed segment, and the header's mergeCount when it was written.
func (t *transaction) readSegment(number uint64) (mergeCount uint64, slots []byte, err error) {
	key := encodeNumberKey(number)
	encoded, ok := verifyChecksum(key, t.openTree(journalBucket).Get(key), 8)
	if !ok || (len(encoded)-8)%slotSize != 0 {
		return 0, nil, boltfile.NewCorruptionError("journal segment %d is missing or fails its checksum", number)
	}
	return bigEndian.Uint64(encoded), encoded[8:], nil
}
