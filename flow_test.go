package idem_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/testsupport/assert"
)

// A flowRun holds the arguments of one run of a flow's body.
type flowRun struct {
	ctx   context.Context
	steps *idem.Steps
}

type flowBody func(flowRun) (int, error)

func (r flowRun) doStep(name string, fn func(context.Context) (int, error)) (int, error) {
	return idem.Do(r.ctx, r.steps.Key(name), nil, fn)
}

func (r flowRun) runNestedFlow(name string, body flowBody) (int, error) {
	return runFlow(r.ctx, r.steps.Key(name), nil, body)
}

func runFlow(ctx context.Context, key idem.Key, fingerprint any, body flowBody, opts ...idem.Option) (int, error) {
	return idem.Flow(ctx, key, fingerprint, func(ctx context.Context, steps *idem.Steps) (int, error) {
		return body(flowRun{ctx, steps})
	}, opts...)
}

// failIfBodyRuns returns a flow body that fails the test if it is called.
func failIfBodyRuns(t *testing.T) flowBody {
	return func(run flowRun) (int, error) { return failIfCalled(t)(run.ctx) }
}

// assertUnfinished checks err, which Flow returned for key, and the stored state.
func assertUnfinished(t *testing.T, key idem.Key, err error) {
	t.Helper()
	if err == nil || errors.Is(err, idem.ErrNotDone) || errors.Is(err, idem.ErrInDoubt) {
		t.Errorf("got error %v, expected one that matches neither ErrNotDone nor ErrInDoubt", err)
	}
	assert.Equal(t, assert.Must(key.Lookup(t.Context())).State, idem.Unfinished)
}

func TestFlowResumesAndItsStepsExpireWithIt(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		ctx := t.Context()
		key := db.Scope("s", time.Hour).Key("k")
		_, err := runFlow(ctx, key, 100, func(run flowRun) (int, error) {
			assert.Must(run.doStep("a", returnValue(1)))
			assert.Must(run.runNestedFlow("b", func(inner flowRun) (int, error) {
				return inner.doStep("a", returnValue(20))
			}))
			return run.doStep("c", returnError(errNotDone))
		})
		assertUnfinished(t, key, err)
		assertErrorIs(t, err, errInjected)
		assertErrorIs(t, extractError(runFlow(ctx, key, 900, failIfBodyRuns(t))), idem.ErrMismatch)
		assertErrorIs(t, extractError(idem.Do(ctx, key, 100, failIfCalled(t))), idem.ErrMismatch)

		time.Sleep(10 * time.Hour)
		assert.Equal(t, assert.Must(db.Purge(ctx)), 0)
		sum := assert.Must(runFlow(ctx, key, 100, func(run flowRun) (int, error) {
			b := assert.Must(run.doStep("b", failIfCalled(t)))
			a := assert.Must(run.doStep("a", failIfCalled(t)))
			c := assert.Must(run.doStep("c", returnValue(300)))
			return a + b + c, nil
		}))
		assert.Equal(t, sum, 321)
		assert.Equal(t, assert.Must(idem.Do(ctx, key, 100, failIfCalled(t))), 321)

		steps := collectRecords(t, assert.Must(key.Lookup(ctx)).Steps(ctx))
		assert.Equal(t, len(steps), 3)
		for _, step := range steps {
			assert.Equal(t, step.Parent, key)
			assert.Equal(t, step.Expires, time.Now().Add(time.Hour).Round(0))
			parsedKey := assert.Must(db.ParseKey(step.Key.String()))
			assert.Equal(t, assert.Must(parsedKey.Lookup(ctx)).Token, step.Token)
			assertFailsWithoutRunning(t, step.Key, idem.ErrInvalid)
		}

		time.Sleep(time.Hour)
		assert.Equal(t, assert.Must(db.Purge(ctx)), 5)
		newResult := assert.Must(runFlow(ctx, key, 100, func(run flowRun) (int, error) {
			return run.doStep("a", returnValue(2))
		}))
		assert.Equal(t, newResult, 2)
	})
}

func TestFlowBranchesOnlyOnStoredOutcomes(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		key := db.Scope("s", time.Hour, idem.DistinctStep()).Key("k")
		declined := idem.Final("declined", errInjected)
		_, _ = runFlow(t.Context(), key, nil, func(run flowRun) (int, error) {
			return assert.Must(run.doStep("earlier", returnValue(1))), errInjected
		})
		result := assert.Must(runFlow(t.Context(), key, nil, func(run flowRun) (int, error) {
			assertErrorIs(t, extractError(run.doStep("card", returnError(errNotDone))), idem.ErrNotDone)
			for range 2 {
				assertErrorIs(t, extractError(run.doStep("wallet", failIfCalled(t))), idem.ErrNotDone)
			}
			assert.Equal(t, assert.Must(run.doStep("earlier", failIfCalled(t))), 1)
			assertErrorIs(t, extractError(run.doStep("card", returnError(declined))), declined)
			// The step "wallet" was rejected, so it has no stored outcome either.
			assertErrorIs(t, extractError(run.doStep("bank", failIfCalled(t))), idem.ErrNotDone)
			assertErrorIs(t, extractError(run.doStep("card", failIfCalled(t))), idem.ErrInvalid)
			assert.Must(run.doStep("wallet", returnValue(2)))
			return run.doStep("bank", returnValue(3))
		}))
		assert.Equal(t, result, 3)
	})
}

func TestFailedFlowWithoutStoredStepsReleasesKey(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		key := db.Scope("s", time.Hour).Key("k")
		_, err := runFlow(t.Context(), key, nil, func(run flowRun) (int, error) {
			_, _ = run.doStep("a", returnError(errNotDone))
			return 0, errInjected
		})
		assertErrorIs(t, err, idem.ErrNotDone)
		assertErrorIs(t, extractError(key.Lookup(t.Context())), idem.ErrNotFound)
	})
}

func TestFlowStoresFinalErrorOnlyFromItsOwnSteps(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		ctx := t.Context()
		scope := db.Scope("s", time.Hour)
		declined := idem.Final("declined", errInjected)
		_, err := runFlow(ctx, scope.Key("failed"), nil, func(run flowRun) (int, error) {
			return 0, fmt.Errorf("paying: %w", extractError(run.doStep("a", returnError(declined))))
		})
		assertErrorIs(t, err, declined)
		assert.Equal(t, assert.Must(scope.Key("failed").Lookup(ctx)).LastError, "paying: injected error")

		_, err = runFlow(ctx, scope.Key("other"), nil, func(run flowRun) (int, error) {
			assert.Must(run.doStep("a", returnValue(1)))
			return idem.Do(run.ctx, scope.Key("failed"), nil, failIfCalled(t))
		})
		assertUnfinished(t, scope.Key("other"), err)
	})
}

func TestFlowDoesNotCompleteWhileStepIsRunning(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		key := db.Scope("s", time.Hour).Key("k")
		var endedRun flowRun
		var waitForStep func() (int, error)
		stepResult := make(chan int)
		_, err := runFlow(t.Context(), key, nil, func(run flowRun) (int, error) {
			endedRun = run
			waitForStep = startCall(func() (int, error) {
				return run.doStep("a", func(context.Context) (int, error) { return <-stepResult, nil })
			})
			assertErrorIs(t, extractError(run.doStep("a", failIfCalled(t))), idem.ErrInvalid)
			return 1, nil
		})
		assertErrorIs(t, err, idem.ErrInProgress)
		assertErrorIs(t, extractError(endedRun.doStep("b", failIfCalled(t))), idem.ErrInvalid)

		stepResult <- 7
		assert.Equal(t, assert.Must(waitForStep()), 7)
		result := assert.Must(runFlow(t.Context(), key, nil, func(run flowRun) (int, error) {
			return run.doStep("a", failIfCalled(t))
		}))
		assert.Equal(t, result, 7)
	})
}

func TestFlowRejectsKeyInDoubtFromDo(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		record := idemtest.PutInDoubt(t, db.Scope("s", time.Hour).Key("k"), nil)
		assertErrorIs(t, extractError(runFlow(t.Context(), record.Key, nil, failIfBodyRuns(t))), idem.ErrMismatch)
	})
}

func TestStepInDoubtBlocksAllEnclosingFlows(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		ctx := t.Context()
		scope := db.Scope("s", time.Hour)
		final := idem.Final("c", errInjected)
		_, err := runFlow(ctx, scope.Key("k"), nil, func(outer flowRun) (int, error) {
			_, _ = outer.runNestedFlow("inner", func(inner flowRun) (int, error) {
				_, _ = inner.doStep("mail", returnError(errInjected))
				// The step does not inherit Repeatable from the Flow call.
				assertErrorIs(t, extractError(inner.doStep("mail", failIfCalled(t))), idem.ErrInDoubt)
				return 1, nil
			})
			return 0, final
		}, idem.Repeatable(time.Hour))
		assertErrorIs(t, err, idem.ErrInDoubt)
		assert.Equal(t, errors.Is(err, final), false) // The Final error was not stored.
		assert.ErrorContains(t, err, "/mail")

		mail := collectRecords(t, scope.List(ctx, idem.InDoubt))[0]
		inner := assert.Must(mail.Parent.Lookup(ctx))
		outer := assert.Must(inner.Parent.Lookup(ctx))
		assertErrorIs(t, idem.Resolve(ctx, outer, 1, nil), idem.ErrInvalid)
		assertErrorIs(t, idem.Resolve(ctx, mail, 1, nil), nil)
		assertErrorIs(t, idem.Resolve(ctx, outer, 1, nil), idem.ErrInvalid)
		assertErrorIs(t, idem.Resolve(ctx, inner, 2, nil), nil)
		assertErrorIs(t, idem.Resolve(ctx, outer, 0, errNotDone), idem.ErrInvalid)
		assertErrorIs(t, idem.Resolve(ctx, outer, 3, nil), nil)
		assert.Equal(t, assert.Must(runFlow(ctx, scope.Key("k"), nil, failIfBodyRuns(t))), 3)
		time.Sleep(time.Hour)
		assert.Equal(t, assert.Must(db.Purge(ctx)), 3)
	})
}

// An emptyListStore lists no entries, as a corrupt file can. Its next Swap fails with
// nextSwapError, unless that is nil.
type emptyListStore struct {
	idem.Store
	nextSwapError error
}

func (*emptyListStore) List(context.Context, driver.Query) ([]driver.Entry, string, error) {
	return nil, "", nil
}

func (s *emptyListStore) Swap(ctx context.Context, writes ...driver.Write) error {
	if err := s.nextSwapError; err != nil {
		s.nextSwapError = nil
		return err
	}
	return s.Store.Swap(ctx, writes...)
}

func TestFlowIsNotReleasedWhenListOmitsStep(t *testing.T) {
	for _, saveError := range []error{nil, idem.ErrCorrupt} {
		store := &emptyListStore{Store: idem.NewMemoryStore()}
		key := idem.New(store).Scope("orders", idem.Forever).Key("1")
		chargeCount := 0
		for range 3 {
			_, _ = runFlow(t.Context(), key, nil, func(run flowRun) (int, error) {
				_, _ = run.doStep("charge", func(context.Context) (int, error) {
					chargeCount++
					store.nextSwapError = saveError
					return 0, nil
				})
				return 0, errInjected
			})
		}
		if chargeCount != 1 {
			t.Errorf("got %d charges with save error %v, expected 1", chargeCount, saveError)
		}
	}
}

func TestNestedFlowCannotStartStepOfParent(t *testing.T) {
	_, err := runFlow(t.Context(), newKeyOnStore(idem.NewMemoryStore()), nil, func(outer flowRun) (int, error) {
		return outer.runNestedFlow("pay", func(inner flowRun) (int, error) {
			_, _ = inner.doStep("card", returnError(errNotDone))
			return flowRun{inner.ctx, outer.steps}.doStep("wallet", failIfCalled(t))
		})
	})
	assertErrorIs(t, err, idem.ErrInvalid)
}

func TestFlowNestingIsLimitedToOneThousandLevels(t *testing.T) {
	depth := 0
	var body flowBody
	body = func(run flowRun) (int, error) {
		depth++
		if depth > 1000 {
			return 0, nil
		}
		return run.runNestedFlow("deeper", body)
	}
	_, err := runFlow(t.Context(), newKeyOnStore(idem.NewMemoryStore()), nil, body)
	assertErrorIs(t, err, idem.ErrInvalid)
	assert.Equal(t, depth, 1000)
}

// A claimFirstStore always asks calls to claim their key before they read it.
type claimFirstStore struct{ idem.Store }

func (claimFirstStore) ShouldClaimFirst() bool { return true }

func TestBlockedStepReplaysWithOptimisticClaims(t *testing.T) {
	key := newKeyOnStore(claimFirstStore{idem.NewMemoryStore()}, idem.DistinctStep())
	_, err := runFlow(t.Context(), key, nil, func(run flowRun) (int, error) {
		assert.Must(run.doStep("a", returnValue(1)))
		return 0, errInjected
	})
	assertUnfinished(t, key, err)
	_, err = runFlow(t.Context(), key, nil, func(run flowRun) (int, error) {
		_, blockingError := run.doStep("b", returnError(errNotDone))
		result, err := run.doStep("a", failIfCalled(t))
		assertErrorIs(t, err, nil)
		assert.Equal(t, result, 1)
		return 0, blockingError
	})
	assertUnfinished(t, key, err)
}

// A dependencySpyStore records the keys that are written with NoDependents, and the keys that a
// write checks.
type dependencySpyStore struct {
	idem.Store
	noDependentsKeys map[string]bool
	checkedKeys      map[string]bool
}

func (s dependencySpyStore) Swap(ctx context.Context, writes ...driver.Write) error {
	for _, write := range writes {
		if write.NoDependents {
			s.noDependentsKeys[write.Key] = true
		} else if write.Op == driver.Check {
			s.checkedKeys[write.Key] = true
		}
	}
	return s.Store.Swap(ctx, writes...)
}

func TestFlowIsNotWrittenWithNoDependents(t *testing.T) {
	spy := dependencySpyStore{idem.NewMemoryStore(), map[string]bool{}, map[string]bool{}}
	assert.Must(runFlow(t.Context(), newKeyOnStore(spy), nil, func(run flowRun) (int, error) {
		return run.doStep("a", returnValue(1))
	}))
	assert.Equal(t, len(spy.noDependentsKeys), 1)
	assert.Equal(t, len(spy.checkedKeys), 1)
	for key := range spy.checkedKeys {
		assert.Equal(t, spy.noDependentsKeys[key], false)
	}
}
