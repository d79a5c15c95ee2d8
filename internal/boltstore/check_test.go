package boltstore

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/testsupport/assert"
)

var boltOptionVariants = []*bolt.Options{nil, {NoFreelistSync: true}, {PageSize: 1024}, {PageSize: 16384}}

func TestCheckAcceptsIntactFileWithoutChangingIt(t *testing.T) {
	for _, options := range boltOptionVariants {
		f := newFixture(t, options)
		before := f.readFile()
		assert.Equal(t, assert.Must(Check(f.path, 0, CheckCallbacks{})), fixtureRecordCount)
		assert.Equal(t, bytes.Equal(before, f.readFile()), true)
	}
}

func replaceText(old, replacement string) func(fixture) {
	return func(f fixture) { f.replaceText(old, replacement) }
}

func editEntry(number int, change func(*transaction, storedEntry) error) func(fixture) {
	return func(f fixture) {
		f.edit(func(t *transaction) error { return change(t, assert.Must(t.findEntry(formatFixtureKey(number)))) })
	}
}

func editBlock(change func(*transaction, indexBlock) error) func(fixture) {
	return func(f fixture) {
		f.edit(func(t *transaction) error { return change(t, assert.Must(t.findBlock(keyHash{0x80}, 0))) })
	}
}

func editPages(change func(branch, freelist []byte)) func(fixture) {
	return func(f fixture) { f.editPages(change) }
}

var corruptionCases = []struct {
	expected string
	corrupt  func(fixture)
}{
	{"key mail/user-007: the record fails its checksum", replaceText("result-007", "result-XXX")},
	{"key mail/user-020: the record fails its checksum", replaceText("result-020", "result-XXX")},
	{"key mail/user-030: the record fails its checksum", replaceText("user-030\x01", "user-XXX\x01")},
	{`an unreadable key, in bucket "idem.dated"`, replaceText("user-007", "user-XXX")},
	{"key mail/user-101: the large record is missing or fails its checksum", replaceText("result-101", "result-XXX")},
	{"key mail/user-007: the record is malformed", editEntry(7, func(t *transaction, stored storedEntry) error {
		malformed := stored.Entry
		malformed.Data = []byte{0}
		return errors.Join(t.replaceEntry(stored, malformed), t.writeJournal())
	})},
	{"keys in the index that have no record: 1", editEntry(7, (*transaction).deleteEntryAndData)},
	{"has 599 records, and its header counts 600", editEntry(10, (*transaction).deleteEntryAndData)},
	{"key mail/user-007: the index does not lead to", editEntry(7, func(t *transaction, stored storedEntry) error {
		t.changes[stored.hash] = locationNone
		return t.writeJournal()
	})},
	{"large results that belong to no record: 1", editEntry(101, func(t *transaction, stored storedEntry) error {
		return errors.Join(t.deleteEntry(stored), t.writeJournal())
	})},
	{"does not start where the previous one ends", editBlock(func(t *transaction, block indexBlock) error {
		return t.deleteKey(indexBucket, block.last[:])
	})},
	{"the last index block is missing", editBlock(func(t *transaction, _ indexBlock) error {
		return t.deleteKey(indexBucket, maxKeyHash[:])
	})},
	{"is out of order", editBlock(func(t *transaction, block indexBlock) error {
		block.slots = slot{block.after, locationPermanent}.appendTo(nil)
		return t.putBlock(block)
	})},
	{"the header fails its checksum\nkey mail/user-020", func(f fixture) { // Open rejects it; Check continues
		f.edit(func(t *transaction) error { return t.openBucket(headerBucket).Put(headerKey, nil) })
		f.replaceText("result-020", "result-XXX")
	}},
	{"the file is truncated", func(f fixture) { assert.NoError(f, os.Truncate(f.path, 40_000)) }},
	{`in bucket "idem.dated": page is referenced twice`, editPages(func(branch, _ []byte) {
		copy(branch[firstChildOffset:], branch[:8]) // a cycle
	})},
	{"page number is out of range", editPages(func(branch, _ []byte) { branch[secondChildOffset+5] = 1 })},
	{"page is malformed", editPages(func(branch, _ []byte) {
		nativeEndian.PutUint32(branch[firstElementOffset+4:], 1<<31)
	})},
	{"keys are out of order", editPages(func(branch, _ []byte) {
		branch[firstElementOffset+nativeEndian.Uint32(branch[firstElementOffset:])]--
	})},
	{"is both free and in use", editPages(func(branch, freelist []byte) {
		nativeEndian.PutUint16(freelist[countOffset:], 1)
		copy(freelist[firstElementOffset:], branch[:8])
	})},
	{"pages that are neither free nor in use: 1", editPages(func(_, freelist []byte) {
		nativeEndian.PutUint16(freelist[countOffset:], nativeEndian.Uint16(freelist[countOffset:])-1)
	})},
}

func TestCheckDescribesCorruptionAndCompactRejectsIt(t *testing.T) {
	for _, testCase := range corruptionCases {
		t.Run(testCase.expected, func(t *testing.T) {
			f := newFixture(t, nil)
			testCase.corrupt(f)
			before := f.readFile()
			assert.Contains(t, f.listDefects(), testCase.expected)
			_, _, err := Compact(f.path, 0, CheckCallbacks{})
			assert.ErrorIs(t, err, driver.ErrCorrupt)
			assert.Equal(t, bytes.Equal(before, f.readFile()), true)
		})
	}
}

func TestCheckDetectsEveryBitFlipThatChangesContents(t *testing.T) {
	flipCount := 80
	if os.Getenv("IDEM_FULL") != "" {
		flipCount = 5000
	}
	for _, options := range []*bolt.Options{{PageSize: 4096}, {PageSize: 4096, NoFreelistSync: true}} {
		f := newFixture(t, options)
		original, expectedDigest := f.readFile(), f.computeDigest()
		file := assert.Must(os.OpenFile(f.path, os.O_WRONLY, 0))
		defer file.Close()
		random := rand.New(rand.NewPCG(1, 2))
		detectedCount := 0
		for range flipCount {
			// Offsets near the start of a page, where pointers and sizes are, are the most likely.
			offset := random.IntN(len(original)/4096)*4096 + random.IntN(16<<random.IntN(9))
			assert.Must(file.WriteAt([]byte{original[offset] ^ 1<<random.IntN(8)}, int64(offset)))
			if f.listDefects() != "" {
				detectedCount++
			} else if f.computeDigest() != expectedDigest {
				t.Fatalf("Check missed corruption at byte %d", offset)
			}
			assert.Must(file.WriteAt(original[offset:offset+1], int64(offset)))
		}
		if detectedCount < flipCount/10 {
			t.Errorf("Check detected %d of %d flips, expected at least a tenth", detectedCount, flipCount)
		}
	}
}
