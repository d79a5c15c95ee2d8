package idem_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/testsupport/assert"
)

// readCounter counts the reads of a store, from any goroutine.
type readCounter struct {
	idem.Store
	count atomic.Int64
}

func (s *readCounter) Get(ctx context.Context, key string) (driver.Entry, error) {
	s.count.Add(1)
	return s.Store.Get(ctx, key)
}

func TestDuplicatesThatAreNotDoneCauseLinearReads(t *testing.T) {
	const callerCount = 1000
	for name, duration := range map[string]time.Duration{"slow fn": time.Millisecond, "instant fn": 0} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := &readCounter{Store: idem.NewMemoryStore()}
				key := newKeyOnStore(store)
				fn := func(context.Context) (int, error) {
					time.Sleep(duration)
					return 0, errNotDone
				}
				var callers sync.WaitGroup
				for range callerCount {
					callers.Go(func() {
						assertErrorIs(t, extractError(idem.Do(t.Context(), key, nil, fn)), idem.ErrNotDone)
					})
				}
				callers.Wait()
				if reads := store.count.Load(); reads > 8*callerCount {
					t.Errorf("%d callers caused %d reads, expected at most 8 each", callerCount, reads)
				}
			})
		})
	}
}

// A slowWakeStore wakes waiters an hour late, and then sweeps every expired entry.
type slowWakeStore struct{ idem.Store }

func (s slowWakeStore) Wait(ctx context.Context, key string, version driver.Version) error {
	err := s.Store.Wait(ctx, key, version)
	time.Sleep(time.Hour)
	_, sweepErr := s.Sweep(ctx, time.Now().UnixNano())
	return errors.Join(err, sweepErr)
}

func TestWaitersGetResultThatHasExpiredAndBeenSwept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		key := idem.New(slowWakeStore{idem.NewMemoryStore()}).Scope("s", time.Millisecond).Key("k")
		finish, waitForOwner := startBlockedCall(t, key)
		var waiters sync.WaitGroup
		for range 10 {
			waiters.Go(func() { assertReplays(t, key, 7) })
		}
		synctest.Wait()
		finish <- func() (int, error) { return 7, nil }
		assert.Must(waitForOwner())
		waiters.Wait()
		assert.Equal(t, assert.Must(idem.Do(t.Context(), key, nil, returnValue(8))), 8)
	})
}

func TestWaiterInAnotherDBGetsResultThatHasExpired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := idem.NewMemoryStore()
		finish, waitForOwner := startBlockedCall(t, idem.New(store).Scope("s", time.Millisecond).Key("k"))
		key := idem.New(slowReadStore{store}).Scope("s", time.Millisecond).Key("k")
		waitForWaiter := startCall(func() (int, error) { return idem.Do(t.Context(), key, nil, failIfCalled(t)) })
		time.Sleep(time.Minute)
		finish <- func() (int, error) { return 7, nil }
		assert.Must(waitForOwner())
		assert.Equal(t, assert.Must(waitForWaiter()), 7)
	})
}

type slowReadStore struct{ idem.Store }

func (s slowReadStore) Get(ctx context.Context, key string) (driver.Entry, error) {
	time.Sleep(time.Second)
	return s.Store.Get(ctx, key)
}

func TestCanceledLeaderPassesItsTurnToNextWaiter(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		key := db.Scope("s", time.Hour).Key("k")
		finish, waitForOwner := startBlockedCall(t, key)
		ctx, cancel := context.WithCancel(t.Context())
		waitForLeader := startCall(func() (int, error) { return idem.Do(ctx, key, nil, failIfCalled(t)) })
		waitForFollower := startCall(func() (int, error) { return idem.Do(t.Context(), key, nil, returnValue(2)) })
		assertFailsWithoutRunning(t, key, idem.ErrInProgress, idem.MaxWait(time.Second))
		cancel()
		assertErrorIs(t, extractError(waitForLeader()), context.Canceled)
		finish <- func() (int, error) { return 0, errNotDone }
		assertErrorIs(t, extractError(waitForOwner()), idem.ErrNotDone)
		assert.Equal(t, assert.Must(waitForFollower()), 2)
	})
}
