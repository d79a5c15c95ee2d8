package outbox_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestEnqueueStartsWorkAtOnceAndIdleOutboxWritesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &faultyStore{MemoryStore: idem.NewMemoryStore()}
		f := newFixture(t, idem.New(store), config{})
		defer f.start()()
		time.Sleep(24*time.Hour + time.Second)
		assert.Equal(t, store.swapCount.Load(), 0)
		newFixture(t, idem.New(store), config{}).enqueue("", "a")
		synctest.Wait()
		f.assertAttempts("a")
	})
}

func TestOperationFromAnotherProcessStartsWithinASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type opaqueStore struct{ idem.Store } // its writes cause no notification in other DBs
		store := opaqueStore{idem.NewMemoryStore()}
		worker, producer := newFixture(t, idem.New(store), config{}), newFixture(t, idem.New(store), config{})
		defer worker.start()()
		start := time.Now()
		producer.enqueue("", "a")
		assert.NoError(t, producer.waitForError("a"))
		assert.Equal(t, time.Since(start) < time.Second, true)
		producer.assertAttempts()
	})
}

func TestBlockedBacklogIsNotRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &faultyStore{MemoryStore: idem.NewMemoryStore()}
		f := newFixture(t, idem.New(store), config{Workers: 1})
		f.failWith(errTimeout, "blocked0")
		f.enqueueMany("group", "blocked", 5000)
		f.enqueue("", "free")
		f.drain()
		f.assertAttempts("blocked0", "free")
		assert.Equal(t, store.listedCount.Load() < 20, true)
	})
}

func TestWorkersAndRateLimitBoundAttempts(t *testing.T) {
	for name, test := range map[string]struct {
		settings config
		expected time.Duration
	}{
		"default workers": {config{}, 5 * time.Second},
		"two workers":     {config{Workers: 2}, 20 * time.Second},
		"rate limit":      {config{RateLimit: 0.5}, 79 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, idem.New(idem.NewMemoryStore()), test.settings)
				f.setResponse(func(context.Context, job) error {
					time.Sleep(time.Second)
					return nil
				})
				f.enqueueMany("", "job", 40)
				start := time.Now()
				defer f.start()() // Run and Drain share the workers
				f.drain()
				assert.Equal(t, time.Since(start), test.expected)
			})
		})
	}
}

func TestShutdownFinishesHandlersAndCancelsThemAfterTimeout(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		f := newFixture(t, db, config{Workers: 2})
		f.setResponse(func(ctx context.Context, input job) error {
			if input.Name == "hangs" {
				<-ctx.Done()
			}
			time.Sleep(time.Second)
			return ctx.Err()
		})
		f.enqueue("", "finishes", "hangs", "not started")
		start := time.Now()
		f.start()()
		assert.Equal(t, time.Since(start), 31*time.Second)
		assert.Equal(t, f.lookUp("finishes").State, idem.Done)
		assert.Equal(t, f.lookUp("hangs").State, idem.InDoubt)
		assert.Equal(t, f.lookUp("not started").State, idem.Pending)
	})
}

func TestRunOutlastsStoreFailureAndEndsWhenDBIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := captureLog(t)
		store := &faultyStore{MemoryStore: idem.NewMemoryStore()}
		db := idem.New(store)
		f := newFixture(t, db, config{})
		f.enqueue("", "a")
		store.failsReads.Store(true)
		var running sync.WaitGroup
		running.Go(func() { assert.ErrorIs(t, f.Run(t.Context()), idem.ErrClosed) })
		time.Sleep(time.Minute)
		store.failsReads.Store(false)
		assert.NoError(t, f.waitForError("a"))
		assert.NoError(t, db.Close())
		running.Wait()
		assert.Contains(t, log.String(), "read failed")
	})
}

func TestDrainReturnsLastErrorWhenContextEnds(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		f := newFixture(t, db, config{})
		f.failWith(errOffline)
		f.enqueue("", "a")
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err := f.Drain(ctx)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorIs(t, err, errOffline)
	})
}

func TestRateLimitHoldsAcrossCallsOfDrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, idem.New(idem.NewMemoryStore()), config{RateLimit: 1})
		start := time.Now()
		for _, name := range []string{"a", "b", "c"} {
			f.enqueue("", name)
			f.drain()
		}
		assert.Equal(t, time.Since(start), 2*time.Second)
	})
}
