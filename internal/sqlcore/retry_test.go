package sqlcore

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/testsupport/assert"
)

func assertElapsedBetween(t *testing.T, start time.Time, minimum, maximum time.Duration) {
	t.Helper()
	if elapsed := time.Since(start); elapsed < minimum || elapsed > maximum {
		t.Errorf("%v elapsed, expected between %v and %v", elapsed, minimum, maximum)
	}
}

func TestErrorClassSelectsRetryDurationAndDriverError(t *testing.T) {
	for name, testCase := range map[string]struct {
		class                       ErrorClass
		readDuration, writeDuration time.Duration
		expected                    error
	}{
		"connection":           {ClassConnection, readRetryTimeout, testLease, driver.ErrUnavailable},
		"too many connections": {ClassTooManyConnections, testLease, testLease, driver.ErrUnavailable},
		"unavailable":          {ClassUnavailable, 0, 0, driver.ErrUnavailable},
		"permanent":            {ClassPermanent, 0, 0, driver.ErrPermanent},
		"corrupt":              {ClassCorrupt, 0, 0, driver.ErrCorrupt},
		"other":                {ClassOther, 0, 0, classError(ClassOther)},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				database := newFakeDatabase()
				store := database.openStore(t)
				database.failRequests(classError(testCase.class))

				start := time.Now()
				_, err := store.Get(t.Context(), "k")
				assert.ErrorIs(t, err, testCase.expected)
				assertElapsedBetween(t, start, testCase.readDuration, testCase.readDuration+maxRetryDelay)

				start = time.Now()
				assert.ErrorIs(t, store.Swap(t.Context(), buildPut(0, 1)), testCase.expected)
				assertElapsedBetween(t, start, testCase.writeDuration, testCase.writeDuration+maxRetryDelay)
			})
		})
	}
}

func TestBusyDatabaseIsRetriedUntilContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		database := newFakeDatabase()
		store := database.openStore(t)
		database.failRequests(classError(ClassBusy))
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		assert.ErrorIs(t, store.Swap(ctx, buildPut(0, 1)), context.DeadlineExceeded)
	})
}

func TestSwapConfirmsCommitAfterLostReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		database := newFakeDatabase()
		database.nextReplyErr = classError(ClassConnection)
		assert.NoError(t, database.openStore(t).Swap(t.Context(), buildPut(0, 1)))
		assert.Equal(t, database.countRequests(), 3) // the write, its conflicting retry and the confirmation
	})
}

func TestUnconfirmedSwapDoesNotReturnContextError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		database := newFakeDatabase()
		store := database.openStore(t)
		database.failRequests(classError(ClassConnection))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := store.Swap(ctx, buildPut(0, 1))
		assert.ErrorIs(t, err, driver.ErrUnavailable)
		assert.Equal(t, errors.Is(err, context.DeadlineExceeded), false)
	})
}

func TestCallsShareBackoffAfterTooManyConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		database := newFakeDatabase()
		store := database.openStore(t)
		database.failRequests(classError(ClassTooManyConnections))
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		var wg sync.WaitGroup
		for range 100 {
			wg.Go(func() {
				_, err := store.Get(ctx, "k")
				assert.ErrorIs(t, err, context.DeadlineExceeded)
				assert.ErrorContains(t, err, "injected error")
			})
		}
		wg.Wait()
		if requestCount := database.countRequests(); requestCount > 17 {
			t.Errorf("%d requests in 5s, expected at most 17", requestCount)
		}

		database.failRequests(nil)
		assert.Must(store.Get(t.Context(), "k"))
		start := time.Now()
		assert.Must(store.Get(t.Context(), "k"))
		assert.Equal(t, time.Since(start), 0)
	})
}
