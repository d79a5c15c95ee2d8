package boltstore

import (
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/testsupport/assert"
)

// A corrupt pointer can lead the sweep to a page of pinned entries, whose checksums are correct.
func TestSweepKeepsPinnedEntryFoundInDatedBucket(t *testing.T) {
	file := openTestFile(t, newTempPath(t))
	key := []byte("in doubt")
	assert.NoError(t, file.Swap(t.Context(), newPut(string(key), 1, driver.Pinned)))
	assert.NoError(t, file.db.Update(func(tx *bolt.Tx) error {
		return tx.Bucket(bucketNames[datedBucket]).Put(key, tx.Bucket(bucketNames[pinnedBucket]).Get(key))
	}))
	assert.Equal(t, assert.Must(file.Sweep(t.Context(), 1<<62)), 0)
	assert.Equal(t, assert.Must(file.Get(t.Context(), string(key))).Version, 1)
}
