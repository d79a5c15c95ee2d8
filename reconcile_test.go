package idem_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/testsupport/assert"
)

// reconcileWith returns a Reconcile option with a minAge of one minute, whose lookup returns err.
func reconcileWith(err error) idem.Option { return idem.Reconcile(time.Minute, returnError(err)) }

func TestLookupOutcomeIsStoredAtAnyAge(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		scope := db.Scope("s", time.Hour)
		record := idemtest.PutInDoubt(t, scope.Key("value"), nil)
		value, err := idem.Do(t.Context(), record.Key, nil, failIfCalled(t),
			idem.Reconcile(time.Hour, func(ctx context.Context) (int, error) {
				assert.Equal(t, idem.Token(ctx), record.Token)
				return 7, nil
			}))
		assert.NoError(t, err)
		assert.Equal(t, value, 7)
		assertReplays(t, record.Key, 7)
		assert.Equal(t, assert.Must(record.Key.Lookup(t.Context())).Attempts, 1)

		declined := idem.Final("declined", errInjected)
		key := idemtest.PutInDoubt(t, scope.Key("final"), nil).Key
		assertFailsWithoutRunning(t, key, declined, reconcileWith(declined))
		assertFailsWithoutRunning(t, key, declined)
	})
}

func TestNotDoneIsTrustedOnlyFromLookupThatBeganAfterMinAge(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		key := db.Scope("s", time.Hour, reconcileWith(errNotDone)).Key("k")
		_, _ = idem.Do(t.Context(), key, nil, func(context.Context) (int, error) {
			time.Sleep(time.Hour) // minAge does not count from the claim
			return 0, errInjected
		})
		record := assert.Must(key.Lookup(t.Context()))
		assert.Equal(t, record.AttemptEnded.Equal(time.Now()), true)

		time.Sleep(59 * time.Second)
		assertFailsWithoutRunning(t, key, idem.ErrInDoubt, reconcileWith(errors.New("search is down")))
		_, err := idem.Do(t.Context(), key, nil, failIfCalled(t),
			idem.Reconcile(time.Minute, func(context.Context) (int, error) {
				time.Sleep(time.Second) // it ends after minAge, but began before
				return 0, errNotDone
			}))
		assertErrorIs(t, err, idem.ErrInDoubt)
		assert.Equal(t, idem.IsRetryable(err), true)
		afterLookups := assert.Must(key.Lookup(t.Context()))
		assert.Equal(t, afterLookups.AttemptEnded, record.AttemptEnded)
		assert.Equal(t, afterLookups.LastError, record.LastError)

		assert.Equal(t, assert.Must(idem.Do(t.Context(), key, nil, func(ctx context.Context) (int, error) {
			assert.Equal(t, idem.Token(ctx), record.Token)
			assert.Equal(t, idem.IsRerun(ctx), false)
			return assert.Must(key.Lookup(ctx)).Attempts, nil // fn has a durable claim of its own
		})), 2)
	})
}

func TestRetryWaitsForRestOfMinAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var event idem.Event
		db := idem.New(idem.NewMemoryStore(), idem.Observe(func(_ context.Context, last idem.Event) { event = last }))
		fn := script{errs: []error{errInjected}}
		key := db.Scope("s", time.Hour).Key("k")
		assert.Must(idem.Do(t.Context(), key, nil, fn.run, retryForever, reconcileWith(errNotDone)))
		assert.Equal(t, fn.starts[1].Sub(fn.starts[0]), time.Minute)
		assert.Equal(t, event, idem.Event{
			Scope: "s", Outcome: "done", Attempts: 3, Lookups: 2, Delayed: time.Minute, Total: time.Minute,
		})
	})
}

func TestMinAgeCountsFromFirstLookupIfAttemptEndedInFuture(t *testing.T) {
	path := newTempPath(t)
	runAt := func(clockOffset time.Duration, test func(*testing.T, idem.Key)) {
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(clockOffset)
			db := assert.Must(idem.Open(path))
			defer db.Close()
			test(t, db.Scope("s", time.Hour, reconcileWith(errNotDone)).Key("k"))
		})
	}
	runAt(0, func(*testing.T, idem.Key) {})
	runAt(365*24*time.Hour, func(t *testing.T, key idem.Key) {
		assertErrorIs(t, extractError(idem.Do(t.Context(), key, nil, returnError(errInjected))), idem.ErrInDoubt)
	})
	runAt(time.Hour, func(t *testing.T, key idem.Key) {
		start := time.Now()
		value, err := idem.Do(t.Context(), key, nil, returnValue(7), idem.Retry(idem.RetryPolicy{MaxAttempts: 3}))
		assert.NoError(t, err)
		assert.Equal(t, value, 7)
		assert.Equal(t, time.Since(start), time.Minute)
	})
}

func TestNotDoneLeavesAttemptWithoutReconcileToOperator(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		scope := db.Scope("s", time.Hour)
		plain := idemtest.PutInDoubt(t, scope.Key("plain"), nil).Key
		repeatable := idem.Repeatable(time.Second)
		rerun := idemtest.PutInDoubt(t, scope.Key("rerun"), nil, repeatable).Key
		_, _ = idem.Do(t.Context(), rerun, nil, returnError(errInjected), repeatable, reconcileWith(errNotDone))
		time.Sleep(time.Hour)
		for _, key := range []idem.Key{plain, rerun} {
			_, err := idem.Do(t.Context(), key, nil, failIfCalled(t), retryForever, reconcileWith(errNotDone))
			assertErrorIs(t, err, idem.ErrInDoubt)
			assert.ErrorContains(t, err, "Resolve")
		}
	})
}

func TestCallRerunsInsideRepeatWindowAndReconcilesAfterIt(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		key := db.Scope("s", time.Hour, idem.Repeatable(time.Hour), idem.Reconcile(0, returnValue(7))).Key("k")
		for _, isRerun := range []bool{false, true} {
			assertErrorIs(t, extractError(idem.Do(t.Context(), key, nil, func(ctx context.Context) (int, error) {
				assert.Equal(t, idem.IsRerun(ctx), isRerun)
				return 0, errInjected
			})), idem.ErrInDoubt)
		}
		time.Sleep(time.Hour)
		assertReplays(t, key, 7)
	})
}

func TestLookupsRunOneAtATimeAndPanicLeavesDoubt(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		record := idemtest.PutInDoubt(t, db.Scope("s", time.Hour).Key("k"), nil)
		proceed := make(chan struct{})
		waitForPanic := startCall(func() (_ int, err error) {
			defer func() { err = recover().(error) }()
			lookup := func(context.Context) (int, error) {
				<-proceed
				panic(errInjected)
			}
			return idem.Do(t.Context(), record.Key, nil, failIfCalled(t), idem.Reconcile(0, lookup))
		})
		secondLookup := idem.Reconcile(0, failIfCalled(t))
		assertFailsWithoutRunning(t, record.Key, idem.ErrInProgress, idem.MaxWait(0), secondLookup)
		close(proceed)
		assertErrorIs(t, extractError(waitForPanic()), errInjected)
		after := assert.Must(record.Key.Lookup(t.Context()))
		assert.Equal(t, after.State, idem.InDoubt)
		assert.Equal(t, after.LastError, record.LastError)
		assert.Equal(t, after.AttemptEnded, record.AttemptEnded)
	})
}

func TestMinAgeCountsFromDiscoveryOfLapseAndLateOwnerStillSaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		key := newKeyOnStore(expiredLeaseStore{idem.NewMemoryStore()}, reconcileWith(errNotDone))
		finish, waitForOwner := startBlockedCall(t, key)
		time.Sleep(time.Hour)
		assert.Equal(t, assert.Must(key.Lookup(t.Context())).AttemptEnded.IsZero(), true)
		assertFailsWithoutRunning(t, key, idem.ErrInDoubt)
		assert.Equal(t, assert.Must(key.Lookup(t.Context())).AttemptEnded.Equal(time.Now()), true)

		finish <- func() (int, error) { return 7, nil }
		assert.Equal(t, assert.Must(waitForOwner()), 7)
		assertReplays(t, key, 7)
	})
}

func TestLateOwnerCannotOverwriteNextAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		key := newKeyOnStore(expiredLeaseStore{idem.NewMemoryStore()}, idem.Reconcile(0, returnError(errNotDone)))
		finishFirst, waitForFirst := startBlockedCall(t, key)
		finishSecond, waitForSecond := startBlockedCall(t, key)
		finishFirst <- func() (int, error) { return 0, errNotDone }
		assertErrorIs(t, extractError(waitForFirst()), idem.ErrNotSaved)
		finishSecond <- func() (int, error) { return 2, nil }
		assert.Equal(t, assert.Must(waitForSecond()), 2)
	})
}

func TestFlowRetryReconcilesStep(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		key := db.Scope("s", time.Hour, retryForever, idem.Reconcile(time.Minute, returnValue(7))).Key("k")
		step := script{errs: []error{errInjected}}
		value := assert.Must(runFlow(t.Context(), key, nil, newSingleStepBody(step.run)))
		assert.Equal(t, value, 7)
		assert.Equal(t, len(step.starts), 1)
	})
}

func TestInvalidReconcileIsRejectedBeforeAnythingRuns(t *testing.T) {
	key := idemtest.New(t).Scope("s", time.Hour).Key("k")
	for _, option := range []idem.Option{
		idem.Reconcile(time.Minute, returnValue("not an int")),
		idem.Reconcile(60, returnValue(1)),
		idem.Reconcile(-time.Minute, returnValue(1)),
		idem.Reconcile[int](time.Minute, nil),
	} {
		assertFailsWithoutRunning(t, key, idem.ErrInvalid, option)
	}
	_, err := runFlow(t.Context(), key, nil, failIfBodyRuns(t), reconcileWith(nil))
	assertErrorIs(t, err, idem.ErrInvalid)
	inTx := func(ctx context.Context, _ *bolt.Tx) (int, error) { return failIfCalled(t)(ctx) }
	assertErrorIs(t, extractError(idem.DoTx(t.Context(), key, nil, inTx, reconcileWith(nil))), idem.ErrInvalid)
}

func TestOnlyOpenRecordsWithReconcileHaveVersion2(t *testing.T) {
	store := idem.NewMemoryStore()
	key := newKeyOnStore(store)
	readVersion := func() byte {
		page, _, err := store.List(t.Context(), driver.Query{})
		assert.NoError(t, err)
		return page[0].Data[0]
	}
	_, _ = idem.Do(t.Context(), key, nil, returnError(errInjected), idem.Retry(idem.RetryPolicy{MaxAttempts: 1}))
	assert.Equal(t, readVersion(), 1)
	assertFailsWithoutRunning(t, key, idem.ErrInDoubt, reconcileWith(errInjected))
	assert.Equal(t, readVersion(), 2)
	assert.Must(idem.Do(t.Context(), key, nil, failIfCalled(t), reconcileWith(nil)))
	assert.Equal(t, readVersion(), 1)
}
