// Package boltstore stores idem's entries in a bbolt file. docs/format.md specifies the bytes.
//
// In a B+tree each random key dirties a page of its own, which dominates the cost of a commit. So only
// pinned entries, which are few, are stored by key:
//
//   - The other entries are appended in order of expiry, so a sweep deletes from the front (entry.go).
//   - An index maps the hash of each key to the location of its entry. Each index block states the range
//     of hashes that it covers, so a checksum also protects the absence of a key (index.go).
//   - Changes to the index collect in a memtable, backed by a journal, and are merged into the index one
//     partition of the hash space at a time (memtable.go).
//
// store.go and list.go contain the read path, and swap.go and commit.go the write path. Writes inside the
// application's transactions are in tx_writer.go and staging_log.go. Committed pages are read through package
// boltfile, which tolerates corruption; bbolt is used to change them.
package boltstore

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"hash/crc32"
)

const formatVersion = 1

type bucket uint8

const (
	headerBucket  bucket = iota // the header, the clock's state and the loss records
	pinnedBucket                // pinned entries, by key
	datedBucket                 // the other entries, by location and key hash
	largeBucket                 // the data of large entries, each in a nested bucket, by key hash
	indexBucket                 // index blocks, by the last key hash that they cover
	journalBucket               // journal segments, by number
	bucketCount
)

var bucketNames = [bucketCount][]byte{
	[]byte("idem.head"), []byte("idem.pinned"), []byte("idem.dated"),
	[]byte("idem.large"), []byte("idem.index"), []byte("idem.journal"),
}

// The keys in headerBucket.
var (
	headerKey     = []byte("head")
	clockKey      = []byte("clock")
	lossBucketKey = []byte("lost")
)

var bigEndian = binary.BigEndian

// bbolt has no checksums on data pages, so every value ends in one that also covers its key.
const checksumSize = 4

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func computeChecksum(key, value []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value)
}

func appendChecksum(key, value []byte) []byte {
	return bigEndian.AppendUint32(value, computeChecksum(key, value))
}

// verifyChecksum returns value without its checksum, if that is correct and at least minSize bytes remain.
func verifyChecksum(key, value []byte, minSize int) (payload []byte, ok bool) {
	size := len(value) - checksumSize
	if size < minSize || bigEndian.Uint32(value[size:]) != computeChecksum(key, value[:size]) {
		return nil, false
	}
	return value[:size], true
}

// A keyHash identifies a key in the index. An entry contains its whole key, so if two keys ever collide,
// the second is reported as corrupt.
type keyHash [keyHashSize]byte

const keyHashSize = 12

var maxKeyHash = keyHash(bytes.Repeat([]byte{0xff}, keyHashSize))

func (h keyHash) compare(other keyHash) int { return bytes.Compare(h[:], other[:]) }

// toBytes returns a copy of h, so that only the copy escapes to the heap.
func (h keyHash) toBytes() []byte { return h[:] }

func (s *Store) hashKey(key string) keyHash {
	salted := append(append(make([]byte, 0, 128), s.salt[:]...), key...)
	sum := sha256.Sum256(salted)
	return keyHash(sum[:])
}

// A location specifies where an entry is stored. Below locationPermanent it is the entry's expiry.
type location uint64

const (
	locationNone      location = 0
	locationPermanent location = 2 << 62 // plus a serial number
	locationPinned    location = 3 << 62 // combined with the entry's version
)

// A slot is a key hash and its location, as the index and the journal store them.
type slot struct {
	hash     keyHash
	location location
}

const slotSize = keyHashSize + 8

func (s slot) appendTo(encoded []byte) []byte {
	return bigEndian.AppendUint64(append(encoded, s.hash[:]...), uint64(s.location))
}

func decodeSlot(encoded []byte) slot {
	return slot{keyHash(encoded), location(bigEndian.Uint64(encoded[keyHashSize:]))}
}
