package sqlcore

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem/internal/testsupport/assert"
)

// claimKey stores and holds a claim of key "k" with version 1.
func claimKey(t *testing.T, store *Store) (held context.Context, release func()) {
	held, release = store.Hold(t.Context(), "k", 1)
	release = sync.OnceFunc(release)
	t.Cleanup(release)
	claim := buildPut(0, 1)
	claim.Held = true
	assert.NoError(t, store.Swap(t.Context(), claim))
	return held, release
}

func isKeyHeld(t *testing.T, store *Store) bool { return assert.Must(store.Get(t.Context(), "k")).Held }

func TestLeaseIsRenewedFourTimesPerDuration(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		database := newFakeDatabase()
		claimKey(t, database.openStore(t))
		time.Sleep(10*testLease + time.Second)
		assert.Equal(t, database.countRequests(), 1+40)
		assert.Equal(t, isKeyHeld(t, database.openStore(t)), true)
	})
}

func TestReleaseWithoutOutcomeEndsLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		database := newFakeDatabase()
		_, release := claimKey(t, database.openStore(t))
		release()
		assert.Equal(t, isKeyHeld(t, database.openStore(t)), false)
	})
}

func TestReleaseAfterOutcomeWritesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		database := newFakeDatabase()
		store := database.openStore(t)
		_, release := claimKey(t, store)
		assert.NoError(t, store.Swap(t.Context(), buildPut(1, 2)))
		release()
		time.Sleep(testLease)
		assert.Equal(t, database.countRequests(), 2)
	})
}

func TestLapsedLeaseIsRenewedAfterOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		database := newFakeDatabase()
		owner := database.openStore(t)
		other := database.openStore(t)
		held, _ := claimKey(t, owner)
		database.failRequests(classError(ClassOther))
		time.Sleep(2*testLease + time.Second)
		database.failRequests(nil)
		assert.Equal(t, isKeyHeld(t, other), false)
		assert.Equal(t, isKeyHeld(t, owner), true)
		time.Sleep(testLease / 4)
		assert.Equal(t, isKeyHeld(t, other), true)
		assert.NoError(t, held.Err())
	})
}

func TestRenewalCancelsOwnerOfReplacedClaim(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		database := newFakeDatabase()
		held, _ := claimKey(t, database.openStore(t))
		assert.NoError(t, database.openStore(t).Swap(t.Context(), buildPut(1, 2)))
		time.Sleep(testLease/4 + time.Second)
		assert.ErrorIs(t, context.Cause(held), errClaimReplaced)
	})
}

func TestWaitReturnsWithinOnePollOfLapse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		database := newFakeDatabase()
		claim := buildPut(0, 1)
		claim.Held = true
		assert.NoError(t, database.openStore(t).Swap(t.Context(), claim)) // without Hold, nothing renews it
		start := time.Now()
		assert.NoError(t, database.openStore(t).Wait(t.Context(), "k", 1))
		assertElapsedBetween(t, start, testLease, testLease+pollInterval)
	})
}
