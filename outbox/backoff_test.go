package outbox_test

import (
	"context"
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

// One operation is delayed by its own backoff, and 20 by the probes of an outage.
func TestDelaysDoNotOverflowAfterThousandsOfAttempts(t *testing.T) {
	for _, operationCount := range []int{1, 20} {
		t.Run(fmt.Sprint(operationCount, " operations"), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, idem.New(idem.NewMemoryStore()), config{})
				f.failWith(errOffline)
				f.enqueueMany("", "job", operationCount)
				defer f.start()()
				time.Sleep(2000 * time.Minute)
				earlierCount := len(f.listAttempts())
				time.Sleep(100 * time.Minute)
				if count := len(f.listAttempts()) - earlierCount; earlierCount < 2000 || count < 100 || count > 200 {
					t.Errorf("got %d attempts in 100 minutes after %d earlier ones, expected 100 to 200",
						count, earlierCount)
				}
			})
		})
	}
}

func TestLongestRetryAfterDoesNotScheduleIntoThePast(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		f := newFixture(t, db, config{})
		f.failWith(idem.RetryAfter(math.MaxInt64, errOffline))
		f.enqueue("", "a")
		defer f.start()()
		time.Sleep(time.Hour)
		f.assertAttempts("a")
		assert.Equal(t, f.lookUp("a").NextRun.After(time.Now().AddDate(100, 0, 0)), true)
	})
}

func TestOperationInBackoffIsNotOvertaken(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		f := newFixture(t, db, config{})
		f.setResponse(func(context.Context, job) error {
			f.setResponse(nil)
			return errOffline
		})
		f.enqueue("note", "insert", "update")
		f.drain()
		f.assertAttempts("insert", "insert", "update")
	})
}
