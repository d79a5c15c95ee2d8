package boltstore

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/testsupport/assert"
)

func countMemtableChanges(s *Store) (count int) {
	for _, changes := range &s.memtable {
		count += len(changes)
	}
	return count
}

func TestIndexMatchesModelAcrossMergesAndReopening(t *testing.T) {
	const keyCount = 8000 // enough for many blocks, segments and merge cycles
	path := newTempPath(t)
	file := openTestFile(t, path)
	random := rand.New(rand.NewPCG(1, 2))
	expected := make(map[string]driver.Version)
	for round := range 500 {
		var writes []driver.Write
		for _, number := range random.Perm(keyCount)[:1+random.IntN(1<<random.IntN(10))] {
			write := driver.Write{Key: fmt.Sprint(number), Op: driver.Delete}
			if random.IntN(4) > 0 {
				expiries := []int64{driver.Pinned, driver.Never, 1<<62 + random.Int64N(99)}
				write = newPut(write.Key, driver.Version(round+1), expiries[random.IntN(3)])
			}
			write.Old = expected[write.Key]
			expected[write.Key] = write.Version
			writes = append(writes, write)
		}
		assert.NoError(t, file.Swap(t.Context(), writes...))
		if round%7 == 0 {
			changeCount := countMemtableChanges(file.Store)
			assert.NoError(t, file.Close())
			file = openTestFile(t, path)
			assert.Equal(t, countMemtableChanges(file.Store), changeCount)
		}
	}
	for key, version := range expected {
		if entry, err := file.Get(t.Context(), key); err != nil || entry.Version != version {
			t.Fatalf("key %s has version %d, %v; expected %d", key, entry.Version, err, version)
		}
	}
	changeCount := countMemtableChanges(file.Store)
	segmentCount := file.header.nextSegment - file.header.firstSegment
	if file.header.mergeCount < 5*partitionCount || changeCount > keyCount/2 || segmentCount > keyCount/segmentSlots {
		t.Errorf("%d merges left %d changes and %d segments", file.header.mergeCount, changeCount, segmentCount)
	}
}

func FuzzDecodeBlock(f *testing.F) {
	for size := range 4 * slotSize {
		f.Add(maxKeyHash[:], bytes.Repeat([]byte{1}, size))
	}
	f.Add(maxKeyHash[1:], make([]byte, 2*slotSize))
	f.Fuzz(func(t *testing.T, key, value []byte) {
		block, ok := decodeBlock(key, appendChecksum(key, slices.Clone(value)))
		if !ok {
			return
		}
		hasRange := bytes.Equal(block.last[:], key) && bytes.HasPrefix(value, block.after[:])
		if !hasRange || !bytes.HasSuffix(value, block.slots) {
			t.Fatalf("%x under %x is decoded as %+v", value, key, block)
		}
		for encoded := range slices.Chunk(block.slots, slotSize) {
			expected := decodeSlot(encoded).hash
			if offset, found := searchSlots(block.slots, expected); found {
				assert.Equal(t, decodeSlot(block.slots[offset:]).hash, expected)
			}
		}
	})
}
