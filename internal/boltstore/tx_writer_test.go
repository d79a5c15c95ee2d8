package boltstore

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/testsupport/assert"
)

// attachTestStore returns a store in a new file of the application.
func attachTestStore(t *testing.T) *Store {
	db := assert.Must(bolt.Open(newTempPath(t), 0o600, nil))
	s := assert.Must(Attach(db))
	t.Cleanup(func() {
		s.Drain()
		db.Close()
	})
	return s
}

// stageEntries commits count new entries, in descending order of their keys, in a transaction of the application.
func stageEntries(t *testing.T, s *Store, count int) {
	assert.NoError(t, s.db.Update(func(tx *bolt.Tx) error {
		for number := count; number > 0; number-- {
			write := newPut(fmt.Sprintf("staged-%06d", number), driver.Version(number), driver.Pinned)
			if err := s.SwapInTx(t.Context(), tx, write); err != nil {
				return err
			}
		}
		return nil
	}))
}

func hasStagingLog(s *Store) (exists bool) {
	_ = s.db.View(func(tx *bolt.Tx) error {
		exists = tx.Bucket(stagingBucketName) != nil
		return nil
	})
	return exists
}

func TestSwapInTxWaitsUntilPreviousCommitIsInMemtable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := attachTestStore(t)
		var committed *transaction // as update does, but stopped before finishCommit
		assert.NoError(t, s.db.Update(func(tx *bolt.Tx) error {
			committed = s.newTransaction(tx)
			return committed.prepareCommit(func(t *transaction) error {
				return t.overwriteEntry(newPut("k", 1, driver.Never).Entry)
			})
		}))
		result := make(chan error)
		go func() {
			result <- s.db.Update(func(tx *bolt.Tx) error {
				return s.SwapInTx(context.Background(), tx, newPut("k", 2, driver.Pinned))
			})
		}()
		synctest.Wait()
		assert.NoError(t, s.finishCommit(committed, nil))
		assert.ErrorIs(t, <-result, driver.ErrConflict)
	})
}

func TestStagingLogIsAppliedWithoutAnotherWriteOnlyAtItsLimit(t *testing.T) {
	for _, count := range []int{maxStagedRecords - 1, maxStagedRecords} {
		s := attachTestStore(t)
		stageEntries(t, s, count)
		s.Drain()
		assert.Equal(t, hasStagingLog(s), count < maxStagedRecords)
		listed, _ := listAll(t, s, driver.Query{})
		assert.Equal(t, len(listed), count)
	}
}

func TestStagingTakesLinearTime(t *testing.T) {
	measureTimePerEntry := func(count int) time.Duration {
		s := attachTestStore(t)
		start := time.Now()
		stageEntries(t, s, count)
		s.Drain()
		assert.Equal(t, s.header.entryCount, uint64(count))
		return time.Since(start) / time.Duration(count)
	}
	var small, large time.Duration
	for range 3 { // other processes can slow down one measurement
		small = measureTimePerEntry(2000)
		large = measureTimePerEntry(64_000)
		if large < 5*small { // quadratic time would give a factor of up to 32
			return
		}
	}
	t.Errorf("an entry takes %v in a large transaction and %v in a small one", large, small)
}

func TestCorruptStagingLogIsReportedAndNotReadAsAbsent(t *testing.T) {
	f := newFixture(t, nil)
	f.withBolt(nil, func(db *bolt.DB) error {
		stageEntries(t, assert.Must(Attach(db)), 100)
		return nil
	})
	f.replaceText("staged-000050", "staged-00005x")
	assert.Contains(t, f.listDefects(), "record 51 of the staging log")
	_, err := Open(f.path, Write, 0)
	assert.ErrorIs(t, err, driver.ErrCorrupt)
}
