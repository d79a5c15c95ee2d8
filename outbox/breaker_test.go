package outbox_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/outbox"
)

func TestWeekOfflineCostsOneAttemptPerIntervalAndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const week = 7 * 24 * time.Hour
		f := newFixture(t, idem.New(idem.NewMemoryStore()), config{})
		f.failWith(errOffline)
		f.enqueueMany("", "job", 500)
		defer f.start()()
		time.Sleep(week)
		synctest.Wait()
		attempts := f.listAttempts()
		t.Logf("%d attempts in %d minutes", len(attempts), week/time.Minute)
		meanInterval := 45 * time.Second // the jitter is between half and all of MaxDelay
		if expected := int(week / meanInterval); len(attempts) < expected*9/10 || len(attempts) > expected*11/10 {
			t.Errorf("got %d attempts, expected about %d", len(attempts), expected)
		}
		slices.Sort(attempts)
		assert.Equal(t, len(slices.Compact(attempts)), 500) // the probes rotate
		f.assertStats(outbox.Stats{Pending: 500})

		f.setResponse(nil)
		start := time.Now()
		f.drain()
		assert.Equal(t, time.Since(start) <= 2*time.Minute, true)
		f.assertStats(outbox.Stats{})
	})
}

func TestOutageThatLeavesDoubtSparesMostOperations(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		f := newFixture(t, db, config{})
		f.failWith(errTimeout)
		f.enqueueMany("", "job", 200)
		defer f.start()()
		time.Sleep(5 * time.Minute)
		synctest.Wait()
		attemptCount := len(f.listAttempts())
		assert.Equal(t, attemptCount < 50, true)

		f.setResponse(nil)
		assert.NoError(t, f.RetryNow(t.Context()))
		synctest.Wait()
		f.assertStats(outbox.Stats{NeedsAttention: attemptCount})
	})
}

func TestOperationsThatAlwaysFailDoNotDelayNewOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, idem.New(idem.NewMemoryStore()), config{})
		f.setResponse(func(_ context.Context, input job) error {
			if strings.HasPrefix(input.Name, "bad") {
				return errOffline
			}
			return nil
		})
		defer f.start()()
		for round := range 5 {
			f.enqueueMany("", fmt.Sprint("bad", round, "-"), 10)
			time.Sleep(time.Hour)
			start := time.Now()
			name := fmt.Sprint("good", round)
			f.enqueue("", name)
			assert.NoError(t, f.waitForError(name))
			assert.Equal(t, time.Since(start), 0)
		}
	})
}

func TestOutageWithFewOperationsCostsOneAttemptPerInterval(t *testing.T) {
	for _, operationCount := range []int{2, 5, 15} {
		t.Run(fmt.Sprint(operationCount, " operations"), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, idem.New(idem.NewMemoryStore()), config{})
				f.failWith(errOffline)
				f.enqueueMany("", "job", operationCount)
				defer f.start()()
				time.Sleep(10 * time.Minute)
				earlierCount := len(f.listAttempts())
				time.Sleep(time.Hour)
				attempts := f.listAttempts()[earlierCount:]
				if len(attempts) < 60 || len(attempts) > 120 {
					t.Errorf("got %d attempts in an hour, expected one every 30 to 60 seconds", len(attempts))
				}
				slices.Sort(attempts)
				assert.Equal(t, len(slices.Compact(attempts)), operationCount)

				f.setResponse(nil)
				start := time.Now()
				f.drain()
				assert.Equal(t, time.Since(start) <= 2*time.Minute, true)
			})
		})
	}
}

func TestFewOperationsThatAlwaysFailDoNotDelayRetryOfAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, idem.New(idem.NewMemoryStore()), config{})
		failureCount := 0
		f.setResponse(func(_ context.Context, input job) error {
			if input.Name != "good" {
				return errOffline
			}
			if failureCount == 2 {
				return nil
			}
			failureCount++
			return errOffline
		})
		f.enqueueMany("", "bad", 10)
		defer f.start()()
		time.Sleep(time.Hour)
		start := time.Now()
		f.enqueue("", "good")
		assert.NoError(t, f.waitForError("good"))
		assert.Equal(t, time.Since(start) <= 1500*time.Millisecond, true)
	})
}

func TestNewOperationIsProbedAtOnceIfOnlyRetriesAreWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, idem.New(idem.NewMemoryStore()), config{})
		f.failWith(errOffline)
		f.enqueueMany("", "job", 30)
		defer f.start()()
		time.Sleep(time.Hour)
		f.setResponse(nil)
		start := time.Now()
		f.enqueue("", "new")
		assert.NoError(t, f.waitForError("new"))
		assert.Equal(t, time.Since(start), 0)
	})
}

func TestFewOperationsThatAlwaysFailDoNotProlongShortOutage(t *testing.T) {
	for _, goodCount := range []int{8, 50} {
		t.Run(fmt.Sprint(goodCount, " good operations"), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, idem.New(idem.NewMemoryStore()), config{})
				f.failWith(errOffline)
				f.enqueueMany("", "bad", 10)
				defer f.start()()
				time.Sleep(time.Hour)
				f.enqueueMany("", "good", goodCount)
				synctest.Wait()
				f.setResponse(func(_ context.Context, input job) error {
					if strings.HasPrefix(input.Name, "bad") {
						return errOffline
					}
					return nil
				})
				time.Sleep(10 * time.Second)
				synctest.Wait()
				f.assertStats(outbox.Stats{Pending: 10})
			})
		})
	}
}
