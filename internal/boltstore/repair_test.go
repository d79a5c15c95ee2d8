package boltstore

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/boltfile"
	"github.com/idem/idem/internal/testsupport/assert"
)

const repairKeyCount = 3000

// putNumberedEntries writes repairKeyCount entries, of which every tenth is pinned and the others expire in
// an hour. It returns how many could not be written because their index block is corrupt.
func putNumberedEntries(t *testing.T, s *Store, prefix string) (failedCount int) {
	var writes []driver.Write
	for number := range repairKeyCount {
		write := newPut(fmt.Sprint(prefix, number), 1, s.Now()+int64(time.Hour)+int64(number))
		write.Data = make([]byte, 100)
		switch number % 10 {
		case 0:
			write.Expires = driver.Pinned
		case 1:
			write.Data = make([]byte, largeDataSize)
		}
		if _, err := s.Get(t.Context(), write.Key); errors.Is(err, driver.ErrCorrupt) {
			failedCount++
		} else {
			writes = append(writes, write)
		}
	}
	for chunk := range slices.Chunk(writes, 300) {
		assert.NoError(t, s.Swap(t.Context(), chunk...))
	}
	return failedCount
}

// corruptLeaves calls test with a file in which corrupt has changed one leaf of b: the first, a middle one
// and the last.
func corruptLeaves(t *testing.T, b bucket, corrupt func(page []byte), test func(f fixture)) {
	f := fixture{t, newTempPath(t)}
	file := openTestFile(t, f.path)
	putNumberedEntries(t, file.Store, "old")
	assert.NoError(t, file.Close())
	var pages []uint64
	f.withView(func(tx *bolt.Tx) error {
		snapshot := boltfile.MapSnapshot(tx)
		for leaf := range snapshot.Bucket(bucketNames[b]).Leaves(nil) {
			pages = append(pages, leaf.Page)
		}
		return nil
	})
	original := f.readFile()
	for _, page := range []uint64{pages[0], pages[len(pages)/2], pages[len(pages)-1]} {
		content := bytes.Clone(original)
		corrupt(content[page*4096:][:4096])
		f.writeFile(content)
		test(f)
	}
}

func TestZeroedLeafAffectsOnlyItsOwnKeys(t *testing.T) {
	const maxAffectedCount = repairKeyCount / 10
	for _, b := range []bucket{pinnedBucket, datedBucket, largeBucket, indexBucket} {
		t.Run(string(bucketNames[b]), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				corruptLeaves(t, b, func(page []byte) { clear(page) }, func(f fixture) {
					file := openTestFile(t, f.path)
					readable, unreadable := listAll(t, file.Store, driver.Query{})
					lostCount := repairKeyCount - len(readable)
					assert.Equal(t, len(unreadable) > 0, b != indexBucket)
					assert.Equal(t, lostCount < maxAffectedCount, true)

					assert.Equal(t, putNumberedEntries(t, file.Store, "old-") < maxAffectedCount, true)
					time.Sleep(25 * time.Hour)
					failedCount := putNumberedEntries(t, file.Store, "old0") // these writes sweep
					assert.Equal(t, failedCount > 0, b == indexBucket)
					assert.Equal(t, failedCount < maxAffectedCount, true)
					assert.NoError(t, file.Close())

					file = openTestFile(t, f.path)
					defer file.Close()
					remaining, unreadable := listAll(t, file.Store, driver.Query{})
					assert.Equal(t, len(remaining) < repairKeyCount+3*maxAffectedCount, true)
					if b == pinnedBucket || b == datedBucket {
						assert.Equal(t, len(unreadable) > 0, true)
						assert.Equal(t, countUnreadableKeys(t, file.Store), lostCount)
					}
				})
			})
		})
	}
}

func countUnreadableKeys(t *testing.T, s *Store) (count int) {
	for number := range repairKeyCount {
		if assert.Must(s.Get(t.Context(), fmt.Sprint("old", number))).Err != nil {
			count++
		}
	}
	return count
}

// bbolt merges a leaf that has become small with its neighbor.
func TestDeletesNextToZeroedLeafSucceed(t *testing.T) {
	corruptLeaves(t, datedBucket, func(page []byte) { clear(page) }, func(f fixture) {
		file := openTestFile(t, f.path)
		defer file.Close()
		readable, _ := listAll(t, file.Store, driver.Query{})
		var deletes []driver.Write
		for key, entry := range readable {
			if !strings.HasSuffix(key, "5") {
				deletes = append(deletes, driver.Write{Entry: entry, Op: driver.Delete, Old: entry.Version})
			}
		}
		assert.NoError(t, file.Swap(t.Context(), deletes...))
	})
}

func TestListWithPrefixReportsLossAfterRepair(t *testing.T) {
	corruptLeaves(t, pinnedBucket, func(page []byte) { clear(page) }, func(f fixture) {
		f.withBolt(nil, func(db *bolt.DB) error {
			s := assert.Must(Attach(db))
			for number := 0; number < repairKeyCount; number += 10 {
				key := fmt.Sprint("old", number)
				if assert.Must(s.Get(t.Context(), key)).Err == nil {
					continue
				}
				assert.NoError(t, s.Swap(t.Context(), newPut(key+" neighbor", 1, driver.Pinned)))
				_, unreadable := listAll(t, s, driver.Query{Prefix: key, PinnedOnly: true})
				assert.Equal(t, len(unreadable) > 0, true)
			}
			return nil
		})
		assert.Contains(t, f.listDefects(), "lost with a corrupt page")
	})
}

func TestWrongOverflowCountIsRepairedWithoutLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		corruptLeaves(t, datedBucket, func(page []byte) { page[overflowOffset] ^= 4 }, func(f fixture) {
			file := openTestFile(t, f.path)
			defer file.Close()
			time.Sleep(25 * time.Hour)
			putNumberedEntries(t, file.Store, "new")
			readable, unreadable := listAll(t, file.Store, driver.Query{})
			assert.Equal(t, len(readable), repairKeyCount+repairKeyCount/10)
			assert.Equal(t, len(unreadable), 0)
			assert.Must(file.Usage(CheckCallbacks{}))
		})
	})
}
