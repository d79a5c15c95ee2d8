package sql_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/sqlstore"
)

func TestRetryReconcilesLostResponseAndRerunsLostRequest(t *testing.T) {
	forEachSetup(t, driverSetups, func(t *testing.T, d database) {
		var attemptCount, effectCount int
		send := func(context.Context) (string, error) {
			attemptCount++
			if attemptCount > 1 { // the first request is lost, and then the response to the second
				effectCount++
			}
			return "", errInjected
		}
		lookup := func(context.Context) (string, error) {
			if effectCount == 0 {
				return "", idem.NotDone(errInjected)
			}
			return "found", nil
		}
		actual, err := idem.Do(t.Context(), d.openClient(t).Key("k"), nil, send,
			idem.Retry(idem.RetryPolicy{InitialDelay: time.Millisecond}), idem.Reconcile(20*time.Millisecond, lookup))
		assert.NoError(t, err)
		assert.Equal(t, actual, "found")
		assert.Equal(t, effectCount, 1)
	})
}

func TestStoresRunOneLookupAtATime(t *testing.T) {
	forEachSetup(t, driverSetups, func(t *testing.T, d database) {
		const failureCount = 8
		var runningCount, lookupCount atomic.Int32
		reconcile := idem.Reconcile(time.Hour, func(context.Context) (string, error) {
			defer runningCount.Add(-1)
			if runningCount.Add(1) > 1 {
				t.Error("two lookups ran concurrently")
			}
			time.Sleep(5 * time.Millisecond) // time for another lookup to start
			if lookupCount.Add(1) <= failureCount {
				return "", errInjected
			}
			return "found", nil
		})
		clients := []client{d.openClient(t), d.openClient(t), d.openClient(t)}
		_, err := idem.Do(t.Context(), clients[0].Key("k"), nil, returnError, reconcile)
		assert.ErrorIs(t, err, idem.ErrInDoubt)

		retry := idem.Retry(idem.RetryPolicy{InitialDelay: time.Millisecond, MaxDelay: time.Millisecond})
		var wg sync.WaitGroup
		for _, c := range clients {
			wg.Go(func() { assert.Equal(t, assert.Must(c.do(t, "k", "second", reconcile, retry)), "found") })
		}
		wg.Wait()
		assert.Equal(t, lookupCount.Load(), failureCount+1)
	})
}

func TestLapseCancelsReconcilableOwnerWhichStillStoresItsOutcome(t *testing.T) {
	forEachSetup(t, driverSetups, func(t *testing.T, d database) {
		d.disableClaimLocks()
		owner := d.openClient(t, shortLease)
		other := d.openClient(t)
		reconcile := idem.Reconcile(time.Hour, returnError)
		plain := owner.startBlockedDo(t, "plain")
		late := owner.startBlockedDo(t, "k", reconcile)
		resume := owner.exhaustPool(t)

		other.waitForState(t, "k", idem.InDoubt)
		assert.WaitUntil(t, func() bool { return late.ctx.Err() != nil })
		assert.NoError(t, plain.ctx.Err())
		_, err := other.do(t, "k", "second", reconcile)
		assert.ErrorContains(t, err, "the lookup failed")

		resume()
		assert.NoError(t, late.finish())
		other.assertResult(t, "k", "first")
	})
}

func TestLockedClaimIsNotCanceledWhenItsLeaseLapses(t *testing.T) {
	forEachSetup(t, []setup{mattnWAL}, func(t *testing.T, d database) {
		owner := d.openClient(t, sqlstore.Lease(20*time.Millisecond))
		call := owner.startBlockedDo(t, "k", idem.Reconcile(time.Hour, returnError))
		owner.exhaustPool(t)
		_, err := d.openClient(t).do(t, "k", "second", idem.MaxWait(300*time.Millisecond))
		assert.ErrorIs(t, err, idem.ErrInProgress)
		assert.NoError(t, call.ctx.Err())
	})
}
