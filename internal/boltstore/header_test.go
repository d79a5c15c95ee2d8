package boltstore

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestOpenRejectsNewerFormatWithoutChangingIt(t *testing.T) {
	f := newFixture(t, nil)
	f.edit(func(t *transaction) error {
		return t.putWithChecksum(headerBucket, headerKey, bigEndian.AppendUint32(nil, formatVersion+1))
	})
	before := f.readFile()
	_, err := Open(f.path, Create, 0)
	assert.ErrorContains(t, err, "upgrade")
	assert.Equal(t, errors.Is(err, driver.ErrCorrupt), false)
	assert.Equal(t, bytes.Equal(before, f.readFile()), true)
}

// The target calls the decoders outside recoverCorruption, which would hide a panic.
func FuzzHeaderAndJournal(f *testing.F) {
	db := assert.Must(bolt.Open(f.TempDir()+"/idem.db", 0o600, nil))
	defer db.Close()
	store := assert.Must(Attach(db))
	db.NoSync = true
	for size := range 2 * slotSize {
		encoded := (&header{nextSegment: 1}).encode()
		f.Add(encoded, make([]byte, size))
		f.Add(append(encoded, make([]byte, size)...)[size%2:], make([]byte, 8))
	}
	f.Add(bigEndian.AppendUint32(nil, formatVersion+1), []byte{})
	f.Add([]byte{0}, []byte{})
	f.Fuzz(func(t *testing.T, encoded, segment []byte) {
		assert.NoError(t, db.Update(func(tx *bolt.Tx) error {
			return store.newTransaction(tx).putWithChecksum(journalBucket, encodeNumberKey(0), bytes.Clone(segment))
		}))
		decoded, err := decodeHeader(appendChecksum(headerKey, slices.Clone(encoded)))
		if err == nil {
			assert.DeepEqual(t, decoded.encode()[4:], encoded[4:])
			err = db.View(func(tx *bolt.Tx) error { return new(memtable).load(store.newTransaction(tx), &decoded) })
		}
		if _, isNewer := errors.AsType[newerFormatError](err); err != nil && !isNewer {
			assert.ErrorIs(t, err, driver.ErrCorrupt)
		}
	})
}
