package idemtest

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/storechain"
)

// A TxRunner begins a transaction as an application does, and calls body. It commits if body returns nil, and
// otherwise rolls back and returns body's error. The Update method of a *bolt.DB is one.
type TxRunner[Tx any] = func(body func(Tx) error) error

// TestTxWriter checks a store's implementation of [driver.TxWriter], in the application's transactions and, if it
// is a [driver.TxStore], in those of SwapTx. It calls open in each subtest, for a new, empty store and a TxRunner
// on its database.
func TestTxWriter[Tx any](t *testing.T, open func(*testing.T) (idem.Store, TxRunner[Tx])) {
	rules := []struct {
		name  string
		check func(txTester[Tx])
	}{
		{"committed writes are visible to every read", checkTxCommit[Tx]},
		{"a rollback discards the writes", checkTxRollback[Tx]},
		{"a conflict changes nothing and leaves the transaction usable", checkTxConflict[Tx]},
		{"later writes require the committed version", checkTxLaterWrites[Tx]},
		{"List merges committed writes in key order", checkTxListOrder[Tx]},
		{"NextSequence increases", checkTxSequence[Tx]},
		{"writes in SwapTx commit with its effect", checkTxInSwapTx[Tx]},
	}
	for _, rule := range rules {
		t.Run(rule.name, func(t *testing.T) {
			store, runTx := open(t)
			t.Cleanup(store.Drain)
			writer, ok := storechain.Find[driver.TxWriter[Tx]](store)
			if !ok {
				t.Fatalf("store %T is not a driver.TxWriter[%T]", store, *new(Tx))
			}
			rule.check(txTester[Tx]{storeTester{t, store}, writer, runTx})
		})
	}
}

// A txTester is a storeTester for a [driver.TxWriter].
type txTester[Tx any] struct {
	storeTester
	writer driver.TxWriter[Tx]
	runTx  TxRunner[Tx]
}

var errRollback = errors.New("rolled back by the test")

// assertTx runs body in a transaction, which commits if result is nil and otherwise rolls back.
func (s txTester[Tx]) assertTx(result error, body func(Tx)) {
	s.Helper()
	err := s.runTx(func(tx Tx) error {
		body(tx)
		return result
	})
	if !errors.Is(err, result) {
		s.Fatalf("the transaction returned %v, expected %v", err, result)
	}
}

func (s txTester[Tx]) assertSwapInTx(tx Tx, expected error, writes ...driver.Write) {
	s.Helper()
	if err := s.writer.SwapInTx(s.Context(), tx, writes...); !errors.Is(err, expected) {
		s.Errorf("SwapInTx returned %v, expected %v", err, expected)
	}
}

// assertStoredInTx is assertStored for GetInTx.
func (s txTester[Tx]) assertStoredInTx(tx Tx, entries ...driver.Entry) {
	s.Helper()
	for _, expected := range entries {
		actual, err := s.writer.GetInTx(s.Context(), tx, expected.Key)
		if err != nil || !equalEntries(actual, expected) {
			s.Errorf("GetInTx returned %s, %v; expected %s", formatEntry(actual), err, formatEntry(expected))
		}
	}
}

func checkTxCommit[Tx any](s txTester[Tx]) {
	oldPinned, oldDated := newPut("pinned", 0, driver.Pinned), newPut("dated", 0, s.nowPlus(time.Hour))
	s.assertSwap(nil, oldPinned, oldDated)
	pinned := newPut("pinned", oldPinned.Version, driver.Pinned)
	dated := newPut("dated", oldDated.Version, driver.Pinned)
	first := newPut("\x00\xff", 0, driver.Pinned)
	second := newPut(first.Key, first.Version, driver.Pinned)
	second.Data = newRandomBytes(100_000)
	second.Version |= 1 << 63
	s.assertTx(nil, func(tx Tx) {
		s.assertStoredInTx(tx, oldPinned.Entry, oldDated.Entry, driver.Entry{Key: first.Key})
		s.assertSwapInTx(tx, nil, pinned, dated, first)
		s.assertSwapInTx(tx, nil, second)
		s.assertStoredInTx(tx, pinned.Entry, dated.Entry, second.Entry)
	})
	expected := map[string]driver.Entry{pinned.Key: pinned.Entry, dated.Key: dated.Entry, second.Key: second.Entry}
	for i := range 2 { // before and after another write
		s.assertStored(pinned.Entry, dated.Entry, second.Entry)
		s.assertTx(nil, func(tx Tx) { s.assertStoredInTx(tx, pinned.Entry, dated.Entry, second.Entry) })
		s.assertListed(driver.Query{}, expected)
		s.assertListed(driver.Query{PinnedOnly: true}, expected)
		other := newPut(fmt.Sprint(i), 0, driver.Pinned)
		s.assertSwap(nil, other)
		expected[other.Key] = other.Entry
	}
}

func checkTxRollback[Tx any](s txTester[Tx]) {
	committed := newPut("committed", 0, driver.Pinned)
	s.assertTx(nil, func(tx Tx) { s.assertSwapInTx(tx, nil, committed) })
	s.assertTx(errRollback, func(tx Tx) {
		s.assertSwapInTx(tx, nil, newPut("k", 0, driver.Pinned), newPut("committed", committed.Version, driver.Pinned))
	})
	s.assertTx(nil, func(tx Tx) { s.assertStoredInTx(tx, committed.Entry, driver.Entry{Key: "k"}) })
	s.assertListed(driver.Query{}, map[string]driver.Entry{committed.Key: committed.Entry})
	s.assertSwap(nil, newPut("k", 0, driver.Never), newWrite(driver.Check, "committed", committed.Version))
}

func checkTxConflict[Tx any](s txTester[Tx]) {
	stored, earlier := newPut("stored", 0, driver.Never), newPut("earlier", 0, driver.Pinned)
	own, last := newPut("own", 0, driver.Pinned), newPut("last", 0, driver.Pinned)
	s.assertSwap(nil, stored)
	s.assertTx(nil, func(tx Tx) { s.assertSwapInTx(tx, nil, earlier) })
	s.assertTx(nil, func(tx Tx) {
		s.assertSwapInTx(tx, nil, own)
		for _, existing := range []driver.Write{stored, earlier, own} {
			for _, old := range []driver.Version{0, existing.Version + 1} {
				rejected := newPut("rejected", 0, driver.Pinned)
				s.assertSwapInTx(tx, driver.ErrConflict, rejected, newPut(existing.Key, old, driver.Pinned))
				s.assertSwapInTx(tx, driver.ErrConflict, rejected, newWrite(driver.Check, existing.Key, old))
			}
		}
		s.assertSwapInTx(tx, nil, last, newWrite(driver.Check, "stored", stored.Version))
	})
	s.assertStored(stored.Entry, earlier.Entry, own.Entry, last.Entry, driver.Entry{Key: "rejected"})
}

func checkTxLaterWrites[Tx any](s txTester[Tx]) {
	replaced, deleted := newPut("replaced", 0, driver.Pinned), newPut("deleted", 0, driver.Pinned)
	s.assertTx(nil, func(tx Tx) { s.assertSwapInTx(tx, nil, replaced) })
	s.assertSwap(driver.ErrConflict, newPut("replaced", 0, driver.Never))
	s.assertTx(nil, func(tx Tx) { s.assertSwapInTx(tx, nil, deleted) })
	replacement := newPut("replaced", replaced.Version, driver.Never)
	s.assertSwap(nil, replacement, newWrite(driver.Delete, "deleted", deleted.Version))
	s.assertStored(replacement.Entry, driver.Entry{Key: "deleted"})
	s.assertListed(driver.Query{}, map[string]driver.Entry{replacement.Key: replacement.Entry})
}

func checkTxListOrder[Tx any](s txTester[Tx]) {
	entries := s.putEntries(20, func(i int) driver.Write { return newPut(fmt.Sprint("k", 3*i), 0, driver.Pinned) })
	s.assertTx(nil, func(tx Tx) {
		for i := range 50 {
			key := fmt.Sprint("k", 2*i)
			write := newPut(key, entries[key].Version, driver.Pinned)
			s.assertSwapInTx(tx, nil, write)
			entries[key] = write.Entry
		}
		s.assertSwapInTx(tx, nil, newPut("j", 0, driver.Pinned), newPut("l", 0, driver.Pinned))
	})
	keys := slices.Sorted(maps.Keys(entries))
	for _, limit := range []int{0, 1, 7} {
		query := driver.Query{Prefix: "k", PinnedOnly: true, Limit: limit}
		s.assertListedKeys(query, keys)
		s.assertListed(query, entries)
	}
}

func checkTxSequence[Tx any](s txTester[Tx]) {
	var previous int64
	for i := range 3 {
		s.assertTx(nil, func(tx Tx) {
			for range 2 {
				number, err := s.writer.NextSequence(s.Context(), tx)
				if err != nil || number <= previous {
					s.Errorf("NextSequence returned %d, %v; expected more than %d", number, err, previous)
				}
				previous = number
			}
		})
		s.assertSwap(nil, newPut(fmt.Sprint(i), 0, driver.Never))
	}
}

func checkTxInSwapTx[Tx any](s txTester[Tx]) {
	txStore, ok := storechain.Find[driver.TxStore[Tx]](s.store)
	if !ok {
		return
	}
	for _, commitsEffect := range []bool{true, false} {
		name := fmt.Sprint(commitsEffect)
		earlier, written := newPut("earlier "+name, 0, driver.Pinned), newPut("written "+name, 0, driver.Pinned)
		earlier.Data = newRandomBytes(10_000)
		s.assertTx(nil, func(tx Tx) { s.assertSwapInTx(tx, nil, earlier) })
		claim, outcome := newPut(name, 0, driver.Pinned), newPut(name, 0, driver.Never)
		claim.Held = true
		_, release := s.store.Hold(s.Context(), claim.Key, claim.Version)
		err := txStore.SwapTx(s.Context(), []driver.Write{claim}, func(tx Tx) driver.Commit {
			s.assertSwapInTx(tx, driver.ErrConflict, newPut(earlier.Key, 0, driver.Pinned))
			s.assertSwapInTx(tx, nil, written)
			s.assertStoredInTx(tx, earlier.Entry, written.Entry)
			return driver.Commit{Entry: outcome.Entry, Effect: commitsEffect}
		})
		release()
		if err != nil {
			s.Fatalf("SwapTx returned %v, expected nil", err)
		}
		if !commitsEffect {
			written.Entry = driver.Entry{Key: written.Key}
		}
		s.assertStored(earlier.Entry, written.Entry, outcome.Entry)
	}
}
