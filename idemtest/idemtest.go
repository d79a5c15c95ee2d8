// Package idemtest helps to test code that uses idem, and implementations of its store contract.
//
// [New] gives a test its own DB, in which [PutInDoubt], [FailNextSave] and [LoseResponse] stage failures that
// are hard to cause for real. To test what time does to a key, use testing/synctest. [TestStore],
// [TestOutboxStore] and [TestTxWriter] are the conformance suite for stores.
package idemtest

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/encoding/resultshape"
)

// New returns an empty DB that is closed when the test ends. It is a real bbolt file
// in the test's temporary directory, so [idem.DoTx] works too.
func New(tb testing.TB, opts ...idem.DBOption) *idem.DB {
	tb.Helper()
	file, err := bolt.Open(filepath.Join(tb.TempDir(), "idem.db"), 0o600, nil)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = file.Close() })
	inner, err := idem.NewBoltStore(file)
	if err != nil {
		tb.Fatal(err)
	}
	store := &failingStore{BoltStore: inner}
	db := idem.New(store, opts...)
	storesByDB.Store(db, store)
	tb.Cleanup(func() {
		storesByDB.Delete(db)
		_ = db.Close() // it has no file of its own to fail on
	})
	return db
}

var storesByDB sync.Map // *idem.DB to *failingStore

// PutInDoubt leaves a key that has no record as a crash inside fn would: calls with this fingerprint
// get [idem.ErrInDoubt]. It returns the record, for [idem.Resolve]. The options are
// those of the call that crashed, such as [idem.Repeatable].
func PutInDoubt(tb testing.TB, key idem.Key, fingerprint any, opts ...idem.Option) idem.Record {
	tb.Helper()
	staged := errors.New("put in doubt by the test")
	_, err := idem.Do(context.Background(), key, fingerprint, func(context.Context) (resultshape.Unknown, error) {
		return resultshape.Unknown{}, staged
	}, opts...)
	if !errors.Is(err, staged) || !errors.Is(err, idem.ErrInDoubt) {
		tb.Fatalf("idemtest: PutInDoubt needs a key with no record, but a call on %s returned %v", key, err)
	}
	rec, err := key.Lookup(context.Background())
	if err != nil {
		tb.Fatal(err)
	}
	return rec
}

// LoseResponse returns fn with its first response lost: the first execution runs fn, so the effect happens,
// and then returns an unmarked error whatever fn returned, which leaves the key in doubt. Later executions
// return fn's results. Use it to test the lookup of [idem.Reconcile], or a provider's deduplication.
func LoseResponse[T any](fn func(context.Context) (T, error)) func(context.Context) (T, error) {
	var isLost atomic.Bool
	return func(ctx context.Context) (T, error) {
		value, err := fn(ctx)
		if isLost.CompareAndSwap(false, true) {
			var zero T
			return zero, errors.New("idemtest: the response was lost because of LoseResponse")
		}
		return value, err
	}
}

// FailNextSave makes the store fail the next time that db, which must come from [New],
// saves the outcome of an fn. That call gets fn's value and [idem.ErrNotSaved], and its key is
// left in doubt; after a DoTx the key has no record, and after a flow's body it is unfinished.
func FailNextSave(tb testing.TB, db *idem.DB) {
	tb.Helper()
	store, ok := storesByDB.Load(db)
	if !ok {
		tb.Fatal("idemtest: FailNextSave needs a DB from idemtest.New")
	}
	store.(*failingStore).failsNextSave.Store(true)
}

var errStagedSave = errors.New("idemtest: the save failed because of FailNextSave")

type failingStore struct {
	*idem.BoltStore
	failsNextSave atomic.Bool
}

// Swap recognizes a save as a write that is not a claim and may replace a claim that is held.
func (s *failingStore) Swap(ctx context.Context, writes ...driver.Write) error {
	if !writes[0].Lapsed && !writes[0].Held && s.failsNextSave.CompareAndSwap(true, false) {
		return errStagedSave
	}
	return s.BoltStore.Swap(ctx, writes...)
}

func (s *failingStore) SwapTx(ctx context.Context, checks []driver.Write, effect func(*bolt.Tx) driver.Commit) error {
	var staged error
	err := s.BoltStore.SwapTx(ctx, checks, func(tx *bolt.Tx) driver.Commit {
		commit := effect(tx)
		if commit.Entry.Version != 0 && s.failsNextSave.CompareAndSwap(true, false) {
			staged = errStagedSave
			return driver.Commit{}
		}
		return commit
	})
	return errors.Join(err, staged)
}
