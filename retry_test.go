package idem_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/testsupport/assert"
)

var retryForever = idem.Retry(idem.RetryPolicy{})

// A script is an fn that returns its errors in order, and then the number of its executions.
type script struct {
	errs   []error
	starts []time.Time
}

func (s *script) run(context.Context) (int, error) {
	s.starts = append(s.starts, time.Now())
	if len(s.starts) <= len(s.errs) {
		return 0, s.errs[len(s.starts)-1]
	}
	return len(s.starts), nil
}

func newSingleStepBody(fn func(context.Context) (int, error)) flowBody {
	return func(run flowRun) (int, error) { return run.doStep("a", fn) }
}

func TestRetryRepeatsNotDoneWithGrowingDelays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var event idem.Event
		db := idem.New(idem.NewMemoryStore(), idem.Observe(func(_ context.Context, last idem.Event) { event = last }))
		fn := script{errs: slices.Repeat([]error{errNotDone}, 10_000)}
		key := db.Scope("s", time.Hour).Key("k")
		assert.Equal(t, assert.Must(idem.Do(t.Context(), key, nil, fn.run, retryForever)), 10_001)
		limit := 500 * time.Millisecond
		for index, start := range fn.starts[1:] {
			if delay := start.Sub(fn.starts[index]); delay < limit/2 || delay > limit {
				t.Fatalf("delay %d is %v, expected between half and all of %v", index, delay, limit)
			}
			limit = min(2*limit, time.Minute)
		}
		assert.Equal(t, event.Attempts, 10_001)
		assert.Equal(t, event.Delayed, time.Since(fn.starts[0]))
	})
}

func TestRetryAfterSetsMinimumDelayAndKeepsMarker(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		scope := db.Scope("s", time.Hour, retryForever)
		for name, err := range map[string]error{
			"outside": idem.RetryAfter(time.Hour, errNotDone),
			"inside":  idem.NotDone(fmt.Errorf("429: %w", idem.RetryAfter(time.Hour, errInjected))),
		} {
			fn := script{errs: []error{err}}
			assert.Must(idem.Do(t.Context(), scope.Key(name), nil, fn.run))
			assert.Equal(t, fn.starts[1].Sub(fn.starts[0]), time.Hour)
		}
		step := script{errs: []error{idem.RetryAfter(time.Hour, errNotDone)}}
		assert.Must(runFlow(t.Context(), scope.Key("flow"), nil, func(run flowRun) (int, error) {
			if _, err := run.doStep("a", step.run); err != nil {
				return 0, errors.New("the body hides the step's error")
			}
			return 1, nil
		}))
		assert.Equal(t, step.starts[1].Sub(step.starts[0]), time.Hour)

		unmarked := returnError(idem.RetryAfter(time.Hour, errInjected))
		assertErrorIs(t, extractError(idem.Do(t.Context(), scope.Key("unmarked"), nil, unmarked)), idem.ErrInDoubt)
		assert.Equal(t, idem.RetryAfter(time.Hour, nil), nil)
	})
}

func TestRetryReturnsLastErrorWhenLimitIsReached(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		key := db.Scope("s", time.Hour).Key("k")
		fn := script{errs: []error{idem.NotDone(errors.New("first")), errNotDone, errNotDone}}
		_, err := idem.Do(t.Context(), key, nil, fn.run, idem.Retry(idem.RetryPolicy{MaxAttempts: 2}))
		assertErrorIs(t, err, errInjected)
		assert.Equal(t, len(fn.starts), 2)

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err = idem.Do(ctx, key, nil, returnError(errNotDone), retryForever)
		assertErrorIs(t, err, idem.ErrNotDone)
		assertErrorIs(t, err, context.DeadlineExceeded)

		waitForCall := startCall(func() (int, error) {
			return idem.Do(t.Context(), key, nil, returnError(errNotDone), retryForever)
		})
		assertErrorIs(t, extractError(key.Lookup(t.Context())), idem.ErrNotFound) // no claim during the delay
		assert.NoError(t, db.Close())
		_, err = waitForCall()
		assertErrorIs(t, err, idem.ErrNotDone)
		assertErrorIs(t, err, idem.ErrClosed)
	})
}

func TestRetryKeepsLastErrorWhenContextEndsWhileKeyIsRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		key := newKeyOnStore(idem.NewMemoryStore())
		_, _ = idem.Do(t.Context(), key, nil, func(context.Context) (int, error) {
			ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second) // ends during the second wait
			defer cancel()
			_, err := idem.Do(ctx, key, nil, failIfCalled(t), idem.MaxWait(10*time.Second), retryForever)
			assertErrorIs(t, err, idem.ErrInProgress)
			assertErrorIs(t, err, context.DeadlineExceeded)
			return 1, nil
		})
	})
}

func TestRetryReportsDoubtWhateverFailedLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errRead := errors.New("read failed")
		store := &hookedStore{Store: idem.NewMemoryStore()}
		key := newKeyOnStore(store, idem.Repeatable(time.Hour), idem.Retry(idem.RetryPolicy{MaxAttempts: 3}))
		_, err := idem.Do(t.Context(), key, nil, func(context.Context) (int, error) {
			store.onGet = func() error { return errRead }
			return 0, errInjected
		})
		for _, expected := range []error{idem.ErrInDoubt, errInjected, errRead} {
			assertErrorIs(t, err, expected)
		}
	})
}

func TestRetryStopsWhenRepeatWindowCloses(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		fn := script{errs: slices.Repeat([]error{errInjected}, 1000)}
		key := db.Scope("s", time.Hour, idem.Repeatable(time.Hour)).Key("k")
		_, err := idem.Do(t.Context(), key, nil, fn.run, retryForever)
		assertErrorIs(t, err, idem.ErrInDoubt)
		assert.ErrorContains(t, err, "window has closed")
		assert.Equal(t, len(fn.starts) > 60, true)
		assert.Equal(t, fn.starts[len(fn.starts)-1].Sub(fn.starts[0]) < time.Hour, true)
	})
}

func TestScopeRetryAppliesOnlyToOutermostCall(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		scope := db.Scope("s", time.Hour, idem.Retry(idem.RetryPolicy{MaxAttempts: 3}))
		step := script{errs: slices.Repeat([]error{errNotDone}, 99)}
		inner := step
		_, _ = runFlow(t.Context(), scope.Key("flow"), nil, newSingleStepBody(step.run))
		assert.Equal(t, len(step.starts), 3)
		_, _ = idem.Do(t.Context(), scope.Key("outer"), nil, func(ctx context.Context) (int, error) {
			return 0, idem.NotDone(extractError(idem.Do(ctx, scope.Key("inner"), nil, inner.run)))
		})
		assert.Equal(t, len(inner.starts), 3)
	})
}

func TestBlockedStepDoesNotRetryWithinItsRun(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		start := time.Now()
		_, err := runFlow(t.Context(), db.Scope("s", time.Hour).Key("k"), nil, func(run flowRun) (int, error) {
			_, _ = run.doStep("a", returnError(errNotDone))
			retryOnce := idem.Retry(idem.RetryPolicy{MaxAttempts: 2})
			return idem.Do(run.ctx, run.steps.Key("b"), nil, failIfCalled(t), retryOnce)
		})
		assert.Equal(t, idem.IsRetryable(err), true)
		assert.Equal(t, time.Since(start), 0)
	})
}

func TestIsRetryable(t *testing.T) {
	db := idemtest.New(t)
	scope := db.Scope("s", time.Hour)
	newKey := func() idem.Key { return scope.Key(idem.NewID()) }
	do := func(err error, opts ...idem.Option) error {
		return extractError(idem.Do(t.Context(), newKey(), nil, returnError(err), opts...))
	}
	flow := func(body flowBody) error { return extractError(runFlow(t.Context(), newKey(), nil, body)) }
	flowWithStep := func(err error, opts ...idem.Option) error {
		return flow(func(run flowRun) (int, error) {
			assert.Must(run.doStep("first", returnValue(1)))
			_, _ = idem.Do(run.ctx, run.steps.Key("second"), nil, returnError(err), opts...)
			return 0, errors.New("the body hides the step's error")
		})
	}
	failRead := func(err error) error {
		store := &hookedStore{Store: idem.NewMemoryStore(), onGet: func() error { return err }}
		return extractError(idem.Do(t.Context(), newKeyOnStore(store), nil, failIfCalled(t)))
	}
	doTx := func(value float64) error {
		return extractError(idem.DoTx(t.Context(), newKey(), nil, func(context.Context, *bolt.Tx) (float64, error) {
			return value, nil
		}))
	}
	failSave := func(call func() error) error {
		idemtest.FailNextSave(t, db)
		return call()
	}
	useClosedBoltFile := func() error {
		file := openBoltFile(t, newTempPath(t))
		key := newKeyOnStore(assert.Must(idem.NewBoltStore(file)))
		assert.NoError(t, file.Close())
		return extractError(idem.Do(t.Context(), key, nil, failIfCalled(t)))
	}
	reuseStepName := func(run flowRun) (int, error) {
		assert.Must(run.doStep("first", returnValue(1)))
		_, _ = run.doStep("first", failIfCalled(t))
		return 0, errors.New("the body hides the step's error")
	}
	mismatch := extractError(idem.Do(t.Context(), idemtest.PutInDoubt(t, newKey(), 1).Key, 2, failIfCalled(t)))
	repeatable := idem.Repeatable(time.Hour)

	for name, err := range map[string]error{
		"not done":                      do(errNotDone),
		"wrapped":                       fmt.Errorf("sending: %w", do(errNotDone)),
		"in doubt and Repeatable":       do(errInjected, repeatable),
		"in doubt with Reconcile":       do(errInjected, idem.Reconcile(time.Minute, returnValue(1))),
		"store failure":                 failRead(errInjected),
		"DoTx not saved":                failSave(func() error { return doTx(1) }),
		"step not done":                 flowWithStep(errNotDone),
		"step in doubt and Repeatable":  flowWithStep(errInjected, repeatable),
		"flow body failed before steps": flow(func(flowRun) (int, error) { return 0, errInjected }),
	} {
		if !idem.IsRetryable(err) {
			t.Errorf("%s: %v is not retryable, expected retryable", name, err)
		}
	}
	for name, err := range map[string]error{
		"nil":                      nil,
		"foreign error":            errInjected,
		"context error":            context.Canceled,
		"final":                    do(idem.Final("declined", errInjected)),
		"in doubt":                 do(errInjected),
		"mismatch":                 mismatch,
		"not done from a mismatch": do(idem.NotDone(mismatch)),
		"invalid policy":           do(nil, idem.Retry(idem.RetryPolicy{MaxAttempts: -1})),
		"corrupt store":            failRead(driver.ErrCorrupt),
		"permanent store failure":  failRead(driver.ErrPermanent),
		"closed bbolt file":        useClosedBoltFile(),
		"reused step name":         flow(reuseStepName),
		"Do not saved":             failSave(func() error { return do(nil, repeatable) }),
		"DoTx with bad result":     doTx(math.NaN()),
		"step in doubt":            flowWithStep(errInjected),
		"invalid step":             flowWithStep(nil, idem.Retry(idem.RetryPolicy{MaxDelay: -1})),
	} {
		if idem.IsRetryable(err) {
			t.Errorf("%s: %v is retryable, expected not retryable", name, err)
		}
	}
}

func TestFlowWithRemovedStepInDoubtIsNotRetryable(t *testing.T) {
	key := newKeyOnStore(idem.NewMemoryStore(), idem.Repeatable(time.Hour))
	_, _ = runFlow(t.Context(), key, nil, newSingleStepBody(returnError(errInjected)))
	_, err := runFlow(t.Context(), key, nil, func(flowRun) (int, error) { return 1, nil })
	assertErrorIs(t, err, idem.ErrInDoubt)
	assert.Equal(t, idem.IsRetryable(err), false)
}
