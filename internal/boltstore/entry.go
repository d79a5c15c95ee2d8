package boltstore

import (
	"bytes"
	"slices"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/boltfile"
)

// The encoding of an entry: version (8), expiry (8), flags (1), key size (2), key, data.
const (
	entryFlagsOffset   = 16
	entryKeySizeOffset = 17
	entryHeaderSize    = 19

	heldFlag  = 1
	largeFlag = 2
)

// A storedEntry is an entry as the file stores it. Its Data is valid only during the transaction.
type storedEntry struct {
	driver.Entry
	slot
	isLarge bool // Data is only the checksum of the data, which is in largeBucket
}

// address returns the bucket, and the key in it, of the entry that has this slot and key.
func (s slot) address(key string) (bucket, []byte) {
	if s.location >= locationPinned {
		return pinnedBucket, []byte(key)
	}
	return datedBucket, append(bigEndian.AppendUint64(make([]byte, 0, slotSize), uint64(s.location)), s.hash[:]...)
}

// decodeEntry decodes a value, except for Key and slot. It returns the key as bytes, so that a scan can skip
// the entry without allocating.
func decodeEntry(address, value []byte) (entry storedEntry, key []byte, ok bool) {
	encoded, ok := verifyChecksum(address, value, entryHeaderSize)
	if !ok {
		return entry, nil, false
	}
	keyEnd := entryHeaderSize + int(bigEndian.Uint16(encoded[entryKeySizeOffset:]))
	if len(encoded) < keyEnd {
		return entry, nil, false
	}
	entry.Version = driver.Version(bigEndian.Uint64(encoded))
	entry.Expires = int64(bigEndian.Uint64(encoded[8:]))
	entry.Held = encoded[entryFlagsOffset]&heldFlag != 0
	entry.isLarge = encoded[entryFlagsOffset]&largeFlag != 0
	entry.Data = encoded[keyEnd:]
	return entry, encoded[entryHeaderSize:keyEnd], true
}

// decodeElement is decodeEntry for a scan of b. It also rejects an entry of the other bucket, to which a
// corrupt pointer can lead.
func decodeElement(b bucket, element boltfile.Element) (entry storedEntry, key []byte, ok bool) {
	entry, key, ok = decodeEntry(element.Key, element.Value)
	if b == pinnedBucket {
		return entry, key, ok && entry.Expires == driver.Pinned && bytes.Equal(key, element.Key)
	}
	return entry, key, ok && entry.Expires != driver.Pinned && len(element.Key) == slotSize
}

func (e *storedEntry) encode() []byte {
	var flags byte
	if e.Held {
		flags |= heldFlag
	}
	if e.isLarge {
		flags |= largeFlag
	}
	encoded := make([]byte, 0, entryHeaderSize+len(e.Key)+len(e.Data)+checksumSize)
	encoded = bigEndian.AppendUint64(encoded, uint64(e.Version))
	encoded = bigEndian.AppendUint64(encoded, uint64(e.Expires))
	encoded = append(encoded, flags)
	encoded = bigEndian.AppendUint16(encoded, uint16(len(e.Key)))
	encoded = append(encoded, e.Key...)
	return append(encoded, e.Data...)
}

// setKeyAndSlot completes an entry that a scan found at address.
func (t *transaction) setKeyAndSlot(entry *storedEntry, key, address []byte) {
	entry.Key = string(key)
	if entry.Expires == driver.Pinned {
		entry.slot = slot{t.store.hashKey(entry.Key), locationPinned | location(entry.Version)}
	} else {
		entry.slot = slot{keyHash(address[8:]), location(bigEndian.Uint64(address))}
	}
}

// readEntry returns the entry that the index locates at indexed. If that is unreadable, it has Err set, and
// its location serves as its version.
func (t *transaction) readEntry(key string, indexed slot) storedEntry {
	if indexed.location == locationNone {
		return storedEntry{slot: indexed}
	}
	b, address := indexed.address(key)
	entry, storedKey, ok := decodeEntry(address, t.readEntryValue(b, address, indexed.hash))
	isOutdated := b == pinnedBucket && indexed.location != locationPinned|location(entry.Version)
	if !ok || string(storedKey) != key || isOutdated {
		err := newUnreadableEntryError("the record is missing or fails its checksum")
		entry = storedEntry{Version: driver.Version(indexed.location), Err: err}
	}
	entry.Key = key
	entry.slot = indexed
	return entry
}

func newUnreadableEntryError(detail string) error {
	return &boltfile.CorruptionError{Detail: detail, Advice: "resolve the key, or restore a backup"}
}

func (t *transaction) readEntryValue(b bucket, address []byte, hash keyHash) []byte {
	if t.writeState != nil && t.changes[hash] != locationNone {
		return t.openBucket(b).Get(bytes.Clone(address)) // the copy keeps address on the caller's stack
	}
	return t.openTree(b).Get(address)
}

// findLocation returns the location of an entry. Only the writer may call it.
func (t *transaction) findLocation(hash keyHash) (location, error) {
	if t.writeState != nil {
		if changed, ok := t.changes[hash]; ok {
			return changed, nil
		}
	}
	if change := t.store.memtable.find(hash); change != nil {
		return change.location, nil
	}
	return t.searchIndex(hash, t.store.header.mergeCount)
}

// findEntry returns the entry under key. Only the writer may call it.
func (t *transaction) findEntry(key string) (storedEntry, error) {
	hash := t.store.hashKey(key)
	found, err := t.findLocation(hash)
	if err != nil {
		return storedEntry{}, err
	}
	return t.readEntry(key, slot{hash, found}), nil
}

// exportEntry returns the entry with a copy of its data.
func (t *transaction) exportEntry(entry storedEntry) driver.Entry {
	if entry.isLarge {
		data, ok := t.readLargeData(entry.hash, entry.Data)
		if !ok {
			err := newUnreadableEntryError("the large record is missing or fails its checksum")
			return driver.Entry{Key: entry.Key, Version: entry.Version, Err: err}
		}
		entry.Data = data
	}
	entry.Data = bytes.Clone(entry.Data)
	return entry.Entry
}

// replaceEntry stores entry in place of old, which may be absent.
func (t *transaction) replaceEntry(old storedEntry, entry driver.Entry) error {
	if old.location >= locationPinned && entry.Expires == driver.Pinned && !old.isLarge && old.Err == nil {
		t.header.entryCount-- // the new entry overwrites the old one, which spares bbolt a delete and a rebalance
	} else if err := t.deleteEntryAndData(old); err != nil {
		return err
	}
	stored := storedEntry{Entry: entry, slot: old.slot}
	if len(entry.Data) >= largeDataSize {
		if err := t.moveToLargeBucket(&stored); err != nil {
			return err
		}
	}
	return t.insertEntry(stored)
}

// deleteEntryAndData deletes an entry, which may be absent or unreadable, and its large data.
func (t *transaction) deleteEntryAndData(entry storedEntry) error {
	if entry.location == locationNone {
		return nil
	}
	if entry.isLarge || entry.Err != nil {
		if err := t.deleteLargeData(entry.hash); err != nil {
			return err
		}
	}
	return t.deleteEntry(entry)
}

// insertEntry stores entry at the location for its expiry.
func (t *transaction) insertEntry(entry storedEntry) error {
	t.header.serial++
	t.header.entryCount++
	switch entry.Expires {
	case driver.Pinned:
		entry.location = locationPinned | location(entry.Version)
	case driver.Never:
		entry.location = locationPermanent | location(t.header.serial)
	default:
		entry.location = location(entry.Expires)
	}
	t.changes[entry.hash] = entry.location
	b, address := entry.address(entry.Key)
	return t.putWithChecksum(b, address, entry.encode())
}

func (t *transaction) deleteEntry(entry storedEntry) error {
	t.header.serial++
	t.header.entryCount--
	t.changes[entry.hash] = locationNone
	return t.deleteKey(entry.address(entry.Key))
}

// unpinEntries applies write.Unpin. An unreadable entry stays pinned.
func (t *transaction) unpinEntries(write driver.Write) error {
	entries, err := t.collectPinnedEntries([]byte(write.Unpin))
	if err != nil {
		return err
	}
	// A bbolt node is a slice until the commit splits it, so delete from the end and insert in order.
	for _, entry := range slices.Backward(entries) {
		if err := t.deleteEntry(entry); err != nil {
			return err
		}
	}
	slices.SortFunc(entries, func(a, b storedEntry) int { return a.hash.compare(b.hash) })
	for _, entry := range entries {
		entry.Version = write.Version
		entry.Expires = write.Expires
		entry.Held = false
		if err := t.insertEntry(entry); err != nil {
			return err
		}
	}
	return nil
}

// collectPinnedEntries returns the readable pinned entries with prefix, including those of this transaction.
func (t *transaction) collectPinnedEntries(prefix []byte) (entries []storedEntry, err error) {
	for key := prefix; bytes.HasPrefix(key, prefix); {
		leaf, err := t.validateLeaf(pinnedBucket, key)
		if err != nil {
			return nil, err
		}
		key = leaf.Limit
	}
	cursor := t.openBucket(pinnedBucket).Cursor()
	for address, value := cursor.Seek(prefix); bytes.HasPrefix(address, prefix); address, value = cursor.Next() {
		if entry, key, ok := decodeElement(pinnedBucket, boltfile.Element{Key: address, Value: value}); ok {
			t.setKeyAndSlot(&entry, key, address)
			entries = append(entries, entry)
		}
	}
	return entries, nil
}
