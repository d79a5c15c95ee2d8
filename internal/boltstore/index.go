package boltstore

import (
	"bytes"
	"sort"

	"github.com/idem/idem/internal/boltfile"
)

// maxBlockSlots limits the size of an index block, so that its checksum is cheap and a page holds several.
const maxBlockSlots = 32

// An indexBlock holds, in order, the slot of every key hash in the range (after, last]. The ranges of all
// blocks cover the hash space, so every lookup verifies a checksum, even one that finds nothing.
type indexBlock struct {
	after, last keyHash
	mergeCount  uint64 // the header's, when the block was written
	slots       []byte
}

const blockHeaderSize = keyHashSize + 8

// isOutdated reports whether one of the block's partitions has been merged since the block was written. An
// earlier copy of a block passes its checksum, and a corrupt page can lead to one.
func (b indexBlock) isOutdated(mergeCount uint64) bool {
	if next := b.mergeCount % partitionCount; next < b.after.partition() || next > b.last.partition() {
		return mergeCount > b.mergeCount+(b.after.partition()-next)%partitionCount
	}
	return mergeCount > b.mergeCount
}

func decodeBlock(key, value []byte) (block indexBlock, ok bool) {
	encoded, ok := verifyChecksum(key, value, blockHeaderSize)
	if !ok || len(key) != keyHashSize || (len(encoded)-blockHeaderSize)%slotSize != 0 {
		return indexBlock{}, false
	}
	return indexBlock{
		after: keyHash(encoded), last: keyHash(key),
		mergeCount: bigEndian.Uint64(encoded[keyHashSize:]), slots: encoded[blockHeaderSize:],
	}, true
}

// findBlock returns the committed block that covers hash, in a file with at least mergeCount merges.
func (t *transaction) findBlock(hash keyHash, mergeCount uint64) (indexBlock, error) {
	element := t.openTree(indexBucket).Seek(hash[:])
	block, ok := decodeBlock(element.Key, element.Value)
	if !ok || hash.compare(block.after) <= 0 || hash.compare(block.last) > 0 || block.isOutdated(mergeCount) {
		return block, boltfile.NewCorruptionError("the key's index block is missing, outdated or fails its checksum")
	}
	return block, nil
}

// searchSlots returns the offset at which the slot of hash is, or would be inserted.
func searchSlots(slots []byte, hash keyHash) (offset int, found bool) {
	index, found := sort.Find(len(slots)/slotSize, func(i int) int {
		return bytes.Compare(hash[:], slots[i*slotSize:][:keyHashSize])
	})
	return index * slotSize, found
}

// searchIndex returns the location that the index has for hash. It ignores the memtable.
func (t *transaction) searchIndex(hash keyHash, mergeCount uint64) (location, error) {
	block, err := t.findBlock(hash, mergeCount)
	if err != nil {
		return locationNone, err
	}
	if offset, found := searchSlots(block.slots, hash); found {
		return decodeSlot(block.slots[offset:]).location, nil
	}
	return locationNone, nil
}

// mergePartitions rewrites every block that overlaps the partitions from first to last, and applies changes,
// which are in those partitions, distinct and sorted.
//
// It leaves a corrupt block as it is and discards the changes in its range. Lookups in that range keep
// failing, and all other keys keep working.
func (t *transaction) mergePartitions(first, last uint64, changes []slot) error {
	var merged []byte
	// Appending a zero byte to a key gives the next possible key.
	for start := append(firstHashOfPartition(first).toBytes(), 0); ; {
		if err := t.validateForWrite(indexBucket, start); err != nil {
			return err
		}
		key, value := t.openBucket(indexBucket).Cursor().Seek(start)
		if bytes.Compare(key, start) < 0 {
			return nil // the last block is missing
		}
		start = append(start[:0], key...)
		start = append(start, 0)
		block, ok := decodeBlock(key, value)
		if !ok || block.isOutdated(t.store.header.mergeCount) {
			continue
		}
		merged, changes = block.applyChanges(merged[:0], changes)
		err := t.putBlock(indexBlock{block.after, block.last, t.header.mergeCount, merged})
		if err != nil || block.last == maxKeyHash || block.last.partition() > last {
			return err
		}
	}
}

// applyChanges appends the block's slots, with the sorted changes applied, to merged. It also returns the
// changes that are beyond the block.
func (b indexBlock) applyChanges(merged []byte, changes []slot) (_ []byte, remaining []slot) {
	unmerged := b.slots
	for ; len(changes) > 0 && changes[0].hash.compare(b.last) <= 0; changes = changes[1:] {
		change := changes[0]
		offset, found := searchSlots(unmerged, change.hash)
		merged = append(merged, unmerged[:offset]...)
		unmerged = unmerged[offset:]
		if found {
			unmerged = unmerged[slotSize:]
		}
		if change.location != locationNone && change.hash.compare(b.after) > 0 {
			merged = change.appendTo(merged)
		}
	}
	return append(merged, unmerged...), changes
}

// putBlock stores block, split in halves until none exceeds maxBlockSlots.
func (t *transaction) putBlock(block indexBlock) error {
	if slotCount := len(block.slots) / slotSize; slotCount > maxBlockSlots {
		t.header.splitCount++
		half := slotCount / 2 * slotSize
		middle := keyHash(block.slots[half-slotSize:])
		if err := t.putBlock(indexBlock{block.after, middle, block.mergeCount, block.slots[:half]}); err != nil {
			return err
		}
		return t.putBlock(indexBlock{middle, block.last, block.mergeCount, block.slots[half:]})
	}
	value := append(make([]byte, 0, blockHeaderSize+len(block.slots)+checksumSize), block.after[:]...)
	value = bigEndian.AppendUint64(value, block.mergeCount)
	return t.putWithChecksum(indexBucket, block.last.toBytes(), append(value, block.slots...))
}
