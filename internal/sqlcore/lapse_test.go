package sqlcore

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem/internal/testsupport/assert"
)

func claimKeyWithCancelOnLapse(t *testing.T, store *Store) (held context.Context) {
	held, release := store.Hold(t.Context(), "k", 1)
	t.Cleanup(release)
	claim := buildPut(0, 1)
	claim.Held = true
	claim.CancelOnLapse = true
	assert.NoError(t, store.Swap(t.Context(), claim))
	return held
}

func TestCancelOnLapseCancelsBeforeOthersSeeLapse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		database := newFakeDatabase()
		held := claimKeyWithCancelOnLapse(t, database.openStore(t))
		time.Sleep(10 * testLease)
		synctest.Wait()
		assert.NoError(t, held.Err())

		lastRenewal := time.Now()
		database.failRequests(classError(ClassConnection))
		select {
		case <-held.Done():
		case <-time.After(testLease):
		}
		assertElapsedBetween(t, lastRenewal, testLease*3/4, testLease-time.Second)
		assert.ErrorIs(t, context.Cause(held), errLeaseLapsed)
		database.failRequests(nil)
	})
}

func TestCancelOnLapseCountsFromAttemptWhoseReplyWasLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		database := newFakeDatabase()
		database.nextReplyErr = classError(ClassConnection)
		go func() {
			synctest.Wait() // until the store waits to retry
			database.failRequests(classError(ClassConnection))
			time.Sleep(testLease - time.Second)
			database.failRequests(nil)
		}()
		held := claimKeyWithCancelOnLapse(t, database.openStore(t))
		assert.ErrorIs(t, context.Cause(held), errLeaseLapsed)
	})
}
