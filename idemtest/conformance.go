package idemtest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
)

// TestStore checks a store against the contract in package [driver], with one subtest for each rule. It
// calls open in each subtest, for a new, empty store. A store for package outbox must also pass [TestOutboxStore].
func TestStore(t *testing.T, open func(*testing.T) idem.Store) { runRules(t, open, conformanceRules) }

func runRules(t *testing.T, open func(*testing.T) idem.Store, rules []conformanceRule) {
	for _, rule := range rules {
		t.Run(rule.name, func(t *testing.T) {
			store := open(t)
			t.Cleanup(store.Drain)
			rule.check(storeTester{t, store})
		})
	}
}

type conformanceRule struct {
	name  string
	check func(storeTester)
}

var conformanceRules = []conformanceRule{
	{"Get returns an entry byte for byte", checkRoundTrip},
	{"a write requires the stored version", checkVersionPrecondition},
	{"Swap applies all writes or none", checkSwapAtomicity},
	{"one of concurrent inserts succeeds", checkConcurrentInserts},
	{"one of concurrent NoDependents writes succeeds", checkConcurrentNoDependentsWrites},
	{"a Check is atomic with the other writes", checkWriteSkew},
	{"a canceled Swap changes nothing", checkCanceledSwap},
	{"a claim is held until it is released", checkHold},
	{"a Conflict reports the stored entry", checkConflictEntry},
	{"Wait returns once the claim is replaced", checkWait},
	{"Unpin sets the expiry of pinned entries with the prefix", checkUnpin},
	{"List returns each selected entry once", checkList},
	{"List with Start and Limit omits no later entry", checkListHints},
	{"Sweep removes only expired entries", checkSweep},
	{"Sweep of a Clock ignores a future time", checkSweepOfFutureTime},
	{"writes remove expired entries", checkIncrementalSweep},
	{"duplicate calls run fn once", checkDuplicateCalls},
}

func checkRoundTrip(s storeTester) {
	allBytes := make([]byte, 256)
	for i := range allBytes {
		allBytes[i] = byte(i)
	}
	keys := []string{"a", "A", "a ", "a\x00", "\xff\xfe", "'; --", string(allBytes), string(newRandomBytes(2100))}
	sizes := []int{0, 1, 100, 4095, 4096, 70_000, 3 << 20, 7}
	expiries := []int64{driver.Pinned, s.nowPlus(time.Hour), driver.Never}
	var expected []driver.Entry
	for i, key := range keys {
		s.assertStored(driver.Entry{Key: key})
		write := newPut(key, 0, expiries[i%3])
		write.Data = newRandomBytes(sizes[i])
		write.Version |= driver.Version(i%2) << 63
		s.assertSwap(nil, write)
		expected = append(expected, write.Entry)
	}
	s.assertStored(expected...)
}

func checkVersionPrecondition(s storeTester) {
	first := newPut("k", 0, driver.Pinned)
	s.assertSwap(driver.ErrConflict, newPut("k", first.Version, driver.Never))
	s.assertSwap(nil, first)
	for _, old := range []driver.Version{0, first.Version + 1} {
		s.assertSwap(driver.ErrConflict, newPut("k", old, driver.Never))
		s.assertSwap(driver.ErrConflict, newWrite(driver.Delete, "k", old))
		s.assertSwap(driver.ErrConflict, newWrite(driver.Check, "k", old))
	}
	s.assertSwap(nil, newWrite(driver.Check, "k", first.Version), newWrite(driver.Check, "absent", 0))
	s.assertStored(first.Entry)
	second := newPut("k", first.Version, s.nowPlus(time.Hour))
	s.assertSwap(nil, second)
	s.assertStored(second.Entry)
	s.assertSwap(nil, newWrite(driver.Delete, "k", second.Version))
	s.assertSwap(driver.ErrConflict, newPut("k", second.Version, driver.Never))
	s.assertStored(driver.Entry{Key: "k"})
}

func checkSwapAtomicity(s storeTester) {
	putA, putB, putC := newPut("a", 0, driver.Never), newPut("b", 0, driver.Pinned), newPut("c", 0, driver.Never)
	deleteA := newWrite(driver.Delete, "a", putA.Version)
	s.assertSwap(nil, putA, putB)
	s.assertSwap(driver.ErrConflict, putC, deleteA, newWrite(driver.Check, "b", 0))
	s.assertStored(putA.Entry, putB.Entry, driver.Entry{Key: "c"})
	s.assertSwap(nil, putC, deleteA, newWrite(driver.Check, "b", putB.Version))
	s.assertStored(driver.Entry{Key: "a"}, putB.Entry, putC.Entry)
}

func checkConcurrentInserts(s storeTester) {
	s.assertOneWriteSucceeds(func(key string) driver.Write { return newPut(key, 0, driver.Pinned) })
}

func checkConcurrentNoDependentsWrites(s storeTester) {
	stored := s.putEntries(contendedKeyCount, func(i int) driver.Write {
		return newPut(fmt.Sprint(i), 0, driver.Pinned)
	})
	newReplacement := func(key string) driver.Write {
		write := newPut(key, stored[key].Version, s.nowPlus(time.Hour))
		write.NoDependents = true
		return write
	}
	s.assertOneWriteSucceeds(newReplacement)
	s.assertSwap(driver.ErrConflict, newReplacement("0"))
}

func checkWriteSkew(s storeTester) {
	errs := make(chan error)
	putIfAbsent := func(key, absentKey string) {
		errs <- s.store.Swap(s.Context(), newPut(key, 0, driver.Never), newWrite(driver.Check, absentKey, 0))
	}
	for i := range 20 {
		keyA, keyB := fmt.Sprint("a", i), fmt.Sprint("b", i)
		go putIfAbsent(keyA, keyB)
		go putIfAbsent(keyB, keyA)
		first, second := <-errs, <-errs
		if (first == nil) == (second == nil) || !errors.Is(errors.Join(first, second), driver.ErrConflict) {
			s.Fatalf("mutually exclusive swaps returned %v and %v, expected nil and ErrConflict", first, second)
		}
	}
}

func checkCanceledSwap(s storeTester) {
	ctx, cancel := context.WithCancel(s.Context())
	cancel()
	if err := s.store.Swap(ctx, newPut("k", 0, driver.Never)); !errors.Is(err, context.Canceled) {
		s.Errorf("Swap returned %v, expected %v", err, context.Canceled)
	}
	s.store.Drain()
	s.assertStored(driver.Entry{Key: "k"})
}

func checkHold(s storeTester) {
	claim, release := s.acquireClaim("k")
	s.assertStored(claim)
	if listed := s.listEntries(driver.Query{PinnedOnly: true}); !listed["k"].Held {
		s.Errorf("List returned %+v, expected a held claim", listed)
	}
	takeover := newPut("k", claim.Version, driver.Never)
	takeover.Lapsed = true
	s.assertSwap(driver.ErrConflict, takeover)
	s.assertWaitBlocksUntil(claim, release)
	claim.Held = false
	s.assertStored(claim)
	s.assertSwap(nil, takeover)
}

func checkConflictEntry(s storeTester) {
	held, release := s.acquireClaim("held")
	defer release()
	small := newPut("small", 0, s.nowPlus(time.Hour))
	small.Data = newRandomBytes(1000)
	small.Version |= 1 << 63
	large := newPut("large", 0, driver.Never)
	large.Data = newRandomBytes(100_000)
	s.assertSwap(nil, small, large)
	for _, stored := range []driver.Entry{held, small.Entry, large.Entry} {
		claim := newPut(stored.Key, 0, driver.Pinned)
		claim.Held = true
		_, release := s.store.Hold(s.Context(), claim.Key, claim.Version)
		err := s.store.Swap(s.Context(), claim)
		release()
		if conflict, ok := errors.AsType[*driver.Conflict](err); ok && !equalEntries(conflict.Found, stored) {
			s.Errorf("Conflict.Found is %s, expected %s", formatEntry(conflict.Found), formatEntry(stored))
		} else if !errors.Is(err, driver.ErrConflict) {
			s.Errorf("Swap returned %v, expected ErrConflict", err)
		}
		s.assertStored(stored)
	}
}

func checkWait(s storeTester) {
	claim, release := s.acquireClaim("k")
	completion := newPut("k", claim.Version, s.nowPlus(time.Hour))
	s.assertWaitBlocksUntil(claim, func() {
		s.assertSwap(nil, completion)
		release()
	})
	s.assertStored(completion.Entry)
	if err := s.store.Wait(s.Context(), "k", claim.Version); err != nil {
		s.Errorf("Wait for a replaced claim returned %v, expected nil", err)
	}
}

func checkUnpin(s storeTester) {
	small, large := newPut("p\xff", 0, driver.Pinned), newPut("p\xff\xff1", 0, driver.Pinned)
	large.Data = newRandomBytes(100_000)
	permanent := newPut("p\xff2", 0, driver.Never)
	before, after := newPut("p\xfe", 0, driver.Pinned), newPut("q", 0, driver.Pinned)
	s.assertSwap(nil, small, large, permanent, before, after)
	flow := newPut("flow", 1, s.nowPlus(time.Hour))
	flow.Unpin = "p\xff"
	s.assertSwap(driver.ErrConflict, flow)
	s.assertStored(small.Entry)
	flow.Old = 0
	s.assertSwap(nil, flow)
	small.Version, small.Expires = flow.Version, flow.Expires
	large.Version, large.Expires = flow.Version, flow.Expires
	s.assertStored(small.Entry, large.Entry, permanent.Entry, before.Entry, after.Entry)
}

func checkList(s storeTester) {
	prefixes := []string{"a\xff", "b%", "b_"}
	expiries := []int64{driver.Pinned, s.nowPlus(time.Hour), driver.Pinned, driver.Never}
	stored := s.putEntries(4500, func(i int) driver.Write {
		return newPut(fmt.Sprint(prefixes[i%3], i), 0, expiries[i%4])
	})
	queries := []driver.Query{
		{}, {PinnedOnly: true}, {Prefix: "a\xff"}, {Prefix: "b%", PinnedOnly: true}, {Prefix: "b_2"}, {Prefix: "c"},
	}
	for _, query := range queries {
		expected := maps.Clone(stored)
		maps.DeleteFunc(expected, func(key string, entry driver.Entry) bool {
			return !strings.HasPrefix(key, query.Prefix) || query.PinnedOnly && entry.Expires != driver.Pinned
		})
		s.assertListed(query, expected)
	}
}

func checkListHints(s storeTester) {
	stored := s.putEntries(60, func(i int) driver.Write { return newPut(fmt.Sprint("k", i), 0, driver.Pinned) })
	for _, start := range []string{"", "a", "k3", "k30x", "z"} {
		listed := s.listEntries(driver.Query{Prefix: "k", PinnedOnly: true, Start: start, Limit: 7})
		for key, expected := range stored {
			if key >= start && !equalEntries(listed[key], expected) {
				s.Errorf("List with Start %q returned %s for key %q", start, formatEntry(listed[key]), key)
			}
		}
	}
}

func checkSweep(s storeTester) {
	// A Clock sweeps only up to a time that has passed, and writes remove such entries too. So one Swap
	// makes them all expire, through Unpin, and List shows which of them remain for Sweep.
	now := s.nowPlus(time.Hour)
	if s.findClock() != nil {
		now = s.nowPlus(-time.Hour)
	}
	expiries := []int64{s.nowPlus(2 * time.Hour), driver.Pinned, driver.Never}
	unexpired := s.putEntries(1800, func(i int) driver.Write { return newPut(fmt.Sprint(i), 0, expiries[i%3]) })
	s.putEntries(1200, func(i int) driver.Write { return newPut(fmt.Sprint("step", i), 0, driver.Pinned) })
	flow := newPut("flow", 0, now-1)
	flow.Unpin = "step"
	s.assertSwap(nil, flow, newPut("at now", 0, now), newPut("after now", 0, now+1))
	s.store.Drain()
	before := s.listEntries(driver.Query{})
	if entry, ok := before["after now"]; ok || s.findClock() == nil {
		unexpired["after now"] = entry
	}

	expectedCount := len(before) - len(unexpired)
	if removedCount := s.sweepAll(now); removedCount != expectedCount {
		s.Errorf("Sweep removed %d entries, expected %d", removedCount, expectedCount)
	}
	s.assertListed(driver.Query{}, unexpired)
	s.assertStored(driver.Entry{Key: "step0"}, driver.Entry{Key: "at now"}, unexpired["2"])
}

func checkSweepOfFutureTime(s storeTester) {
	write := newPut("k", 0, s.nowPlus(time.Hour))
	s.assertSwap(nil, write)
	expectedCount := 1
	if s.findClock() != nil {
		expectedCount = 0
	}
	if removedCount := s.sweepAll(write.Expires); removedCount != expectedCount {
		s.Errorf("Sweep with now an hour ahead removed %d entries, expected %d", removedCount, expectedCount)
	}
}

func checkIncrementalSweep(s storeTester) {
	const writeCount = 600
	for i := range writeCount {
		s.assertSwap(nil, newPut(fmt.Sprint(i), 0, s.nowPlus(-time.Hour)))
	}
	s.store.Drain()
	if remaining := len(s.listEntries(driver.Query{})); remaining > writeCount/2 {
		s.Errorf("%d of %d expired entries remain, expected at most half", remaining, writeCount)
	}
}

func checkDuplicateCalls(s storeTester) {
	const keyCount, callsPerKey = 10, 8
	db := idem.New(s.store)
	defer db.Close()
	var runCount atomic.Int32
	var callers sync.WaitGroup
	for caller := range keyCount * callsPerKey {
		callers.Go(func() {
			key := db.Scope("s", time.Hour).Key(fmt.Sprint(caller / callsPerKey))
			owner, err := idem.Do(s.Context(), key, nil, func(context.Context) (int, error) {
				runCount.Add(1)
				return caller, nil
			})
			if err != nil || owner/callsPerKey != caller/callsPerKey {
				s.Errorf("call %d returned %d, %v; expected the result of a call with its key", caller, owner, err)
			}
		})
	}
	callers.Wait()
	if runCount.Load() != keyCount {
		s.Errorf("fn ran %d times for %d keys", runCount.Load(), keyCount)
	}
}
