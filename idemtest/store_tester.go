package idemtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
)

// A storeTester holds the store under test, and provides the operations and assertions of the rules.
type storeTester struct {
	*testing.T
	store idem.Store
}

// newRandomBytes returns size bytes that depend only on size.
func newRandomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}

var lastVersion atomic.Uint64

func newWrite(op driver.Op, key string, old driver.Version) driver.Write {
	return driver.Write{Key: key, Op: op, Old: old}
}

// newPut returns a Put with unique data and a unique, even version.
func newPut(key string, old driver.Version, expires int64) driver.Write {
	write := newWrite(driver.Put, key, old)
	write.Version = driver.Version(lastVersion.Add(2))
	write.Expires = expires
	write.Data = fmt.Append(nil, key, write.Version)
	return write
}

// equalEntries compares two entries. It ignores the key of an absent entry.
func equalEntries(a, b driver.Entry) bool {
	return a.Version == b.Version && a.Expires == b.Expires && a.Held == b.Held && bytes.Equal(a.Data, b.Data) &&
		(a.Key == b.Key || a.Version == 0) && errors.Is(a.Err, b.Err)
}

func formatEntry(entry driver.Entry) string {
	return fmt.Sprintf("{Key:%.40q Version:%d Expires:%d Held:%t Data:%.40q Err:%v}",
		entry.Key, entry.Version, entry.Expires, entry.Held, entry.Data, entry.Err)
}

// findClock returns the Clock that the store is or wraps, or nil.
func (s storeTester) findClock() driver.Clock {
	for store := s.store; ; {
		if clock, ok := store.(driver.Clock); ok {
			return clock
		}
		wrapper, ok := store.(driver.Wrapper)
		if !ok {
			return nil
		}
		store = wrapper.Unwrap()
	}
}

// nowPlus returns the store's current time plus offset, in Unix nanoseconds.
func (s storeTester) nowPlus(offset time.Duration) int64 {
	if clock := s.findClock(); clock != nil {
		return clock.Now() + int64(offset)
	}
	return time.Now().Add(offset).UnixNano()
}

// assertSwap stops the test unless a Swap of writes returns expected.
func (s storeTester) assertSwap(expected error, writes ...driver.Write) {
	s.Helper()
	if err := s.store.Swap(s.Context(), writes...); !errors.Is(err, expected) {
		s.Fatalf("Swap returned %v, expected %v", err, expected)
	}
}

const contendedKeyCount = 20

// assertOneWriteSucceeds makes eight concurrent writes to each of the keys "0", "1" and so on, and checks
// that exactly one per key succeeds.
func (s storeTester) assertOneWriteSucceeds(buildWrite func(key string) driver.Write) {
	const writersPerKey = 8
	var successCounts [contendedKeyCount]atomic.Int32
	var writers sync.WaitGroup
	for writer := range writersPerKey * contendedKeyCount {
		writers.Go(func() {
			write := buildWrite(fmt.Sprint(writer / writersPerKey))
			if err := s.store.Swap(s.Context(), write); err == nil {
				successCounts[writer/writersPerKey].Add(1)
				s.assertStored(write.Entry)
			} else if !errors.Is(err, driver.ErrConflict) {
				s.Errorf("Swap returned %v, expected nil or ErrConflict", err)
			}
		})
	}
	writers.Wait()
	for key := range successCounts {
		if count := successCounts[key].Load(); count != 1 {
			s.Errorf("%d writes to key %d succeeded, expected 1", count, key)
		}
	}
}

// assertStored checks that Get returns each of the entries. One with version 0 must be absent.
func (s storeTester) assertStored(entries ...driver.Entry) {
	s.Helper()
	for _, expected := range entries {
		if actual, err := s.store.Get(s.Context(), expected.Key); err != nil || !equalEntries(actual, expected) {
			s.Errorf("Get returned %s, %v; expected %s", formatEntry(actual), err, formatEntry(expected))
		}
	}
}

// putEntries stores count entries, and returns them by key.
func (s storeTester) putEntries(count int, buildPut func(i int) driver.Write) map[string]driver.Entry {
	s.Helper()
	entries := make(map[string]driver.Entry)
	writes := make([]driver.Write, count)
	for i := range writes {
		writes[i] = buildPut(i)
		entries[writes[i].Key] = writes[i].Entry
	}
	for chunk := range slices.Chunk(writes, 100) {
		s.assertSwap(nil, chunk...)
	}
	return entries
}

// listPages yields the pages of query.
func (s storeTester) listPages(query driver.Query) iter.Seq[[]driver.Entry] {
	return func(yield func([]driver.Entry) bool) {
		for {
			page, next, err := s.store.List(s.Context(), query)
			if err != nil {
				s.Fatalf("List returned %v", err)
			}
			if !yield(page) || next == "" {
				return
			}
			query.Cursor = next
		}
	}
}

// listEntries returns the entries of all pages of query by key, and stops the test if a key repeats.
func (s storeTester) listEntries(query driver.Query) map[string]driver.Entry {
	s.Helper()
	entries := make(map[string]driver.Entry)
	for page := range s.listPages(query) {
		for _, entry := range page {
			if _, isDuplicate := entries[entry.Key]; isDuplicate {
				s.Fatalf("List returned key %q twice", entry.Key)
			}
			entries[entry.Key] = entry
		}
	}
	return entries
}

func (s storeTester) assertListed(query driver.Query, expected map[string]driver.Entry) {
	s.Helper()
	if actual := s.listEntries(query); !maps.EqualFunc(actual, expected, equalEntries) {
		s.Errorf("List(%+v) returned %d entries, which differ from the expected %d", query, len(actual), len(expected))
	}
}

// sweepAll calls Sweep until it removes nothing.
func (s storeTester) sweepAll(now int64) (removedCount int) {
	s.Helper()
	for {
		count, err := s.store.Sweep(s.Context(), now)
		if err != nil {
			s.Fatalf("Sweep returned %v", err)
		}
		if count == 0 {
			return removedCount
		}
		removedCount += count
	}
}

// acquireClaim holds and stores a claim of key. The test's cleanup also calls release.
func (s storeTester) acquireClaim(key string) (claim driver.Entry, release func()) {
	s.Helper()
	write := newPut(key, 0, driver.Pinned)
	write.Held = true
	_, release = s.store.Hold(s.Context(), key, write.Version)
	release = sync.OnceFunc(release)
	s.Cleanup(release)
	s.assertSwap(nil, write)
	return write.Entry, release
}

// assertWaitBlocksUntil checks that Wait for claim blocks until a deadline, and returns after endClaim.
func (s storeTester) assertWaitBlocksUntil(claim driver.Entry, endClaim func()) {
	s.Helper()
	waitResult := make(chan error, 1)
	go func() { waitResult <- s.store.Wait(s.Context(), claim.Key, claim.Version) }()
	ctx, cancel := context.WithTimeout(s.Context(), 20*time.Millisecond)
	defer cancel()
	err := s.store.Wait(ctx, claim.Key, claim.Version)
	if !errors.Is(err, context.DeadlineExceeded) || len(waitResult) > 0 {
		s.Errorf("Wait returned while the claim was held: %v", err)
	}
	endClaim()
	if err := <-waitResult; err != nil {
		s.Errorf("Wait returned %v, expected nil", err)
	}
}
