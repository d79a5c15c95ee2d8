package sql_test

// An outbox writes up to about a thousand entries in one swap, and gives several of them the same version.

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/sqlstore"
)

// buildQueuePuts returns the writes that create the entries from first to first+entryCount-1, with version 1.
func buildQueuePuts(first, entryCount int) (writes []driver.Write) {
	for i := range entryCount {
		key := fmt.Sprintf("q%09d", first+i)
		writes = append(writes, driver.Write{Key: key, Version: 1, Data: []byte("data"), Op: driver.Put})
	}
	return writes
}

func buildQueueDeletes(first, entryCount int) (writes []driver.Write) {
	for _, put := range buildQueuePuts(first, entryCount) {
		writes = append(writes, driver.Write{Key: put.Key, Op: driver.Delete, Old: put.Version})
	}
	return writes
}

func readFirstKey(t *testing.T, store *sqlstore.Store, start string) string {
	page, _, err := store.List(t.Context(), driver.Query{Prefix: "q", PinnedOnly: true, Start: start, Limit: 1})
	assert.NoError(t, err)
	assert.Equal(t, len(page), 1)
	return page[0].Key
}

func TestLargeSwapIsAtomic(t *testing.T) {
	forEachSetup(t, []setup{pgx, mattnWAL}, func(t *testing.T, d database) {
		store := d.openStore(t)
		c := d.openClient(t)
		assert.NoError(t, store.Swap(t.Context(), buildQueuePuts(0, 500)...))
		move := slices.Concat(buildQueuePuts(500, 500), buildQueueDeletes(0, 499))
		assert.ErrorIs(t, store.Swap(t.Context(), append(move, buildQueuePuts(499, 1)...)...), driver.ErrConflict)
		assert.Equal(t, c.countRows(), 500)
		assert.Equal(t, readFirstKey(t, store, ""), "q000000000")

		assert.NoError(t, store.Swap(t.Context(), move...))
		assert.Equal(t, c.countRows(), 501)
		assert.Equal(t, readFirstKey(t, store, ""), "q000000499")
		assert.Equal(t, readFirstKey(t, store, "q000000700"), "q000000700")
	})
}

func TestSwapWithLostReplyIsConfirmedOnlyIfCommitted(t *testing.T) {
	forEachSetup(t, []setup{pgx, pq}, func(t *testing.T, d database) {
		proxied, p := d.startProxy(t)
		store := proxied.openStore(t)
		for _, writes := range [][]driver.Write{
			buildQueuePuts(0, 300),
			slices.Concat(buildQueueDeletes(0, 300), buildQueuePuts(300, 300)),
		} {
			wasInjected := p.injectOnce(dropReply, batchMarker)
			assert.NoError(t, store.Swap(t.Context(), writes...))
			assert.Equal(t, wasInjected(), true)
		}
		assert.Equal(t, d.openClient(t).countRows(), 300)

		// The first entry is absent, but not because of this swap.
		p.injectOnce(dropReply, batchMarker)
		err := store.Swap(t.Context(), slices.Concat(buildQueueDeletes(0, 1), buildQueuePuts(600, 1))...)
		assert.ErrorContains(t, err, "not confirmed")
		assert.Equal(t, errors.Is(err, driver.ErrConflict), false)
	})
}

// This test is not parallel, because it measures durations, and other tests' transactions would keep dead rows
// visible.
func TestQueueStaysFastAsEntriesChurn(t *testing.T) {
	const swapSize = 500
	store := pgx.createDatabase(t).openStore(t)
	assert.NoError(t, store.Swap(t.Context(), buildQueuePuts(0, swapSize)...))
	entryCount := selectSize(5000, 200_000)
	start := time.Now()
	for first := 0; first < entryCount; first += swapSize {
		move := slices.Concat(buildQueueDeletes(first, swapSize), buildQueuePuts(first+swapSize, swapSize))
		assert.NoError(t, store.Swap(t.Context(), move...))
	}
	t.Logf("a swap of %d writes took %v", 2*swapSize, time.Since(start)/time.Duration(entryCount/swapSize))
	minDuration := time.Hour
	for range 20 {
		start := time.Now()
		assert.Equal(t, readFirstKey(t, store, ""), buildQueuePuts(entryCount, 1)[0].Key)
		minDuration = min(minDuration, time.Since(start))
	}
	t.Logf("after %d entries, the first was listed in %v", entryCount, minDuration)
	if minDuration > 5*time.Millisecond {
		t.Errorf("the first entry was listed in %v, expected at most 5ms", minDuration)
	}
}
