package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/boltstore"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/outbox"
)

var errRollback = errors.New("rollback")

// A boltFixture is a fixture inside the application's own bbolt file.
type boltFixture struct {
	*fixture
	db   *idem.DB
	file *bolt.DB
}

func newBoltFixture(t *testing.T) boltFixture {
	file := assert.Must(bolt.Open(filepath.Join(t.TempDir(), "application.db"), 0o600, nil))
	db := idem.New(assert.Must(idem.NewBoltStore(file)))
	t.Cleanup(func() { assert.NoError(t, errors.Join(db.Close(), file.Close())) })
	return boltFixture{newFixture(t, db, config{}), db, file}
}

func (f *fixture) enqueueInBoltTx(tx *bolt.Tx, group string, names ...string) error {
	for _, name := range names {
		if err := f.EnqueueTx(f.t.Context(), tx, f.scope.Key(name), job{name, group}); err != nil {
			return err
		}
	}
	return nil
}

func (f boltFixture) commitEnqueue(group string, names ...string) error {
	return f.file.Update(func(tx *bolt.Tx) error { return f.enqueueInBoltTx(tx, group, names...) })
}

func TestEnqueueTxOnBoltStartsOperationOnlyAfterCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newBoltFixture(t)
		defer f.start()()
		rolledBack := assert.Must(f.file.Begin(true))
		assert.NoError(t, f.enqueueInBoltTx(rolledBack, "", "rolled back"))
		assert.NoError(t, rolledBack.Rollback())
		committed := assert.Must(f.file.Begin(true))
		assert.NoError(t, f.enqueueInBoltTx(committed, "", "committed"))
		synctest.Wait()
		f.assertStats(outbox.Stats{})
		assert.NoError(t, committed.Commit())
		synctest.Wait()
		f.assertAttempts("committed")
		assert.ErrorIs(t, f.waitForError("rolled back"), idem.ErrNotFound)
	})
}

func TestEnqueueTxInBoltDoTxCommitsOnlyWithSuccess(t *testing.T) {
	owned := assert.Must(idem.Open(filepath.Join(t.TempDir(), "idem.db")))
	defer owned.Close()
	for _, db := range []*idem.DB{owned, idemtest.New(t)} {
		f := newFixture(t, db, config{})
		results := map[string]error{"success": nil, "final": idem.Final("rejected", errRollback), "error": errTimeout}
		for name, result := range results {
			key := f.scope.Key("call", name)
			_, err := idem.DoTx(t.Context(), key, nil, func(_ context.Context, tx *bolt.Tx) (int, error) {
				assert.ErrorIs(t, f.enqueueInBoltTx(tx, "group", name, name), nil)
				return 0, result
			})
			assert.Equal(t, err == nil, result == nil)
		}
		f.assertStats(outbox.Stats{Pending: 1})
		f.drain()
		f.assertAttempts("success")
	}
}

func TestEnqueueTxOnBoltRejectsMismatchAndIgnoresDuplicate(t *testing.T) {
	f := newBoltFixture(t)
	f.enqueue("", "done")
	f.drain()
	f.enqueue("", "stored")
	assert.NoError(t, f.commitEnqueue("", "staged"))
	assert.NoError(t, f.file.Update(func(tx *bolt.Tx) error {
		assert.ErrorIs(t, f.enqueueInBoltTx(tx, "", "own"), nil)
		for _, name := range []string{"done", "stored", "staged", "own"} {
			assert.ErrorIs(t, f.enqueueInBoltTx(tx, "another input", name), idem.ErrMismatch)
			assert.ErrorIs(t, f.enqueueInBoltTx(tx, "", name), nil)
		}
		return nil
	}))
	assert.ErrorIs(t, f.Enqueue(t.Context(), f.scope.Key("own"), job{}), idem.ErrMismatch)
	f.drain()
	assert.DeepEqual(t, slices.Sorted(slices.Values(f.listAttempts())), []string{"done", "own", "staged", "stored"})
}

func TestEnqueueTxOnBoltKeepsOrderWithEnqueue(t *testing.T) {
	f := newBoltFixture(t)
	assert.NoError(t, f.commitEnqueue("group", "f", "e"))
	assert.NoError(t, f.commitEnqueue("group", "d"))
	f.enqueue("group", "c")
	assert.NoError(t, f.commitEnqueue("group", "b"))
	f.enqueue("group", "a")
	f.drain()
	f.assertAttempts("f", "e", "d", "c", "b", "a")
}

func TestEnqueueTxInRerunBoltBatchesRunsEachCommittedOperationOnce(t *testing.T) {
	const producerCount, countPerProducer = 8, 10
	f := newBoltFixture(t)
	f.file.MaxBatchSize = producerCount / 2
	ctx, cancel := context.WithCancel(t.Context())
	var worker, producers sync.WaitGroup
	worker.Go(func() { assert.ErrorIs(t, f.Run(ctx), nil) })
	for producer := range producerCount {
		producers.Go(func() {
			for index := range countPerProducer {
				result := []error{nil, errRollback}[(producer+index)%2]
				assert.ErrorIs(t, f.file.Batch(func(tx *bolt.Tx) error {
					name := fmt.Sprint(producer, "-", index, " ", result)
					assert.ErrorIs(t, f.enqueueInBoltTx(tx, fmt.Sprint(producer), name), nil)
					return result
				}), result)
			}
		})
	}
	producers.Wait()
	f.drain()
	cancel()
	worker.Wait()
	var expected []string
	for producer := range producerCount {
		for index := producer % 2; index < countPerProducer; index += 2 {
			expected = append(expected, fmt.Sprint(producer, "-", index, " ", nil))
		}
	}
	attempts := f.listAttempts()
	slices.SortStableFunc(attempts, func(a, b string) int { return int(a[0]) - int(b[0]) }) // by producer
	assert.DeepEqual(t, attempts, expected)
}

func TestStagedOperationsSurviveCrashBackupAndCompaction(t *testing.T) {
	f := newBoltFixture(t)
	f.enqueue("group", "c")
	assert.NoError(t, f.commitEnqueue("group", "b", "a"))
	crashPath, backupPath := filepath.Join(t.TempDir(), "crash.db"), filepath.Join(t.TempDir(), "backup.db")
	assert.NoError(t, os.WriteFile(crashPath, assert.Must(os.ReadFile(f.file.Path())), 0o600))
	backup := assert.Must(os.Create(backupPath))
	assert.NoError(t, errors.Join(f.db.Backup(t.Context(), backup), backup.Close()))
	_, _, err := boltstore.Compact(backupPath, 0, boltstore.CheckCallbacks{})
	assert.NoError(t, err)

	for _, path := range []string{crashPath, backupPath} {
		assert.Equal(t, assert.Must(boltstore.Check(path, 0, boltstore.CheckCallbacks{})), 3)
		readOnly := assert.Must(boltstore.Open(path, boltstore.Read, 0))
		assert.Equal(t, assert.Must(readOnly.Usage(boltstore.CheckCallbacks{})).Records, 3)
		newFixture(t, idem.New(readOnly.Store), config{}).assertStats(outbox.Stats{Pending: 3})
		assert.NoError(t, readOnly.Close())

		db := assert.Must(idem.Open(path))
		restored := newFixture(t, db, config{})
		restored.drain()
		restored.assertAttempts("c", "b", "a")
		assert.NoError(t, db.Close())
		assert.Equal(t, assert.Must(boltstore.Check(path, 0, boltstore.CheckCallbacks{})), 3)
	}
}

func TestEnqueueTxOnBoltRejectsUnusableTransaction(t *testing.T) {
	f := newBoltFixture(t)
	enqueue := func(tx *bolt.Tx) error { return f.enqueueInBoltTx(tx, "", "a") }
	closed := assert.Must(f.file.Begin(true))
	assert.NoError(t, closed.Commit())
	_, ownKeyErr := idem.DoTx(t.Context(), f.scope.Key("a"), nil, func(_ context.Context, tx *bolt.Tx) (int, error) {
		return 0, enqueue(tx)
	})
	for message, err := range map[string]error{
		"read-only":                f.file.View(enqueue),
		"committed or rolled back": enqueue(closed),
		"another *bolt.DB":         newBoltFixture(t).file.Update(enqueue),
		"DoTx call in progress":    ownKeyErr,
	} {
		assert.ErrorContains(t, err, message)
		assert.Equal(t, idem.IsRetryable(err), false)
	}
	f.assertStats(outbox.Stats{})
}
