package idem_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/internal/testsupport/sim"
)

// Any interleaving of retries yields one execution and identical results.
//
// Rapid generates the schedule: which caller performs its next store operation, what fn returns,
// cancellations, store failures before and after a write commits, stalled commits, lapsed claims,
// crashes, Resolve calls and elapsed time. A failure is reproducible, and shrinks to a few moves.
// internal/testsupport/sim/model.go has the properties that each schedule is checked against.
func TestSchedules(t *testing.T) {
	flows := []sim.Kind{sim.Sequence, sim.Fallback, sim.Parallel, sim.Nested, sim.Provider}
	for name, kinds := range map[string]struct{ memory, bolt []sim.Kind }{
		"calls":    {[]sim.Kind{sim.Do}, []sim.Kind{sim.Do, sim.DoTx}},
		"flows":    {flows, append(flows, sim.Mixed)},
		"fallback": {[]sim.Kind{sim.Fallback, sim.Do}, []sim.Kind{sim.Fallback, sim.Mixed, sim.DoTx}},
	} {
		t.Run(name+"/memory", rapid.MakeCheck(func(t *rapid.T) {
			rapid.SyncTest(t, func(t *rapid.T) { sim.RunRandomSchedule(t, sim.NewMemoryBackend(), kinds.memory...) })
		}))
		if name == "fallback" && os.Getenv("IDEM_FULL") == "" {
			continue // commits are expensive, and the other two groups have each of these kinds on bbolt
		}
		directory := t.TempDir()
		t.Run(name+"/bbolt", rapid.MakeCheck(func(t *rapid.T) {
			rapid.SyncTest(t, func(t *rapid.T) {
				sim.RunRandomSchedule(t, sim.NewBoltBackend(t, directory), kinds.bolt...)
			})
		}))
	}
}

// Unlike TestSchedules, this runs callers in parallel, so it covers data races and store internals.
func TestParallelDuplicatesShareOneEffect(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		const keyCount, callersPerKey = 200, 16
		scope := db.Scope("race", idem.Forever)
		var effectCounts [keyCount]atomic.Int32
		var results [keyCount][callersPerKey]int
		var callers sync.WaitGroup
		for _, callerID := range rand.New(rand.NewPCG(1, 2)).Perm(keyCount * callersPerKey) {
			keyIndex := callerID / callersPerKey
			key := scope.Key(fmt.Sprint(keyIndex))
			callers.Go(func() {
				for attempt := callerID; ; attempt++ {
					result, err := idem.Do(t.Context(), key, keyIndex, func(context.Context) (int, error) {
						if attempt%3 == 0 {
							return 0, idem.NotDone(errInjected)
						}
						effectCounts[keyIndex].Add(1)
						return callerID, nil
					})
					if !errors.Is(err, idem.ErrNotDone) {
						assertErrorIs(t, err, nil)
						results[keyIndex][callerID%callersPerKey] = result
						return
					}
				}
			})
		}
		callers.Wait()

		for keyIndex, keyResults := range results {
			effectCount := effectCounts[keyIndex].Load()
			distinct := slices.Compact(keyResults[:])
			if effectCount != 1 || len(distinct) != 1 || distinct[0]/callersPerKey != keyIndex {
				t.Errorf("key %d has %d effects and results %v", keyIndex, effectCount, results[keyIndex])
			}
		}
	})
}

type order struct {
	ID    string
	Cents int64
	Gift  *bool
	Items []uint8
	Tags  map[string]int8
}

// normalize replaces empty slices and maps with nil, since a fingerprint treats them as equal.
func (o order) normalize() order {
	if len(o.Items) == 0 {
		o.Items = nil
	}
	if len(o.Tags) == 0 {
		o.Tags = nil
	}
	return o
}

func TestRetryReplaysOnlyForEqualRequest(t *testing.T) {
	fieldCount := reflect.TypeFor[order]().NumField()
	rapid.Check(t, func(t *rapid.T) {
		first := rapid.Make[order]().Draw(t, "first")
		other := rapid.Make[order]().Draw(t, "other")
		retry := first
		if index := rapid.IntRange(0, fieldCount).Draw(t, "changed field"); index < fieldCount {
			reflect.ValueOf(&retry).Elem().Field(index).Set(reflect.ValueOf(other).Field(index))
		}
		key := idem.New(idem.NewMemoryStore()).Scope("orders", idem.Forever).Key("1")
		assert.Must(idem.Do(t.Context(), key, first, returnValue(1)))
		actual, err := idem.Do(t.Context(), key, &retry, returnValue(2))
		isEqual := reflect.DeepEqual(first.normalize(), retry.normalize())
		if isEqual && actual != 1 || !isEqual && !errors.Is(err, idem.ErrMismatch) {
			t.Fatalf("the retry returned %d, %v; requests are equal: %v", actual, err, isEqual)
		}
	})
}

func TestFirstCallAndReplayReturnCompleteResult(t *testing.T) {
	for _, db := range []*idem.DB{idem.New(idem.NewMemoryStore()), idemtest.New(t)} {
		scope := db.Scope("results", idem.Forever)
		rapid.Check(t, func(t *rapid.T) {
			raw := rapid.SliceOf(rapid.Byte()).Draw(t, "raw")
			assertReplayEquals(t, scope, raw)
			assertReplayEquals(t, scope, string(raw))
			assertReplayEquals(t, scope, rapid.Make[order]().Draw(t, "order"))
			assertReplayEquals(t, scope, rapid.Make[map[uint64][]*float64]().Draw(t, "map"))
		})
	}
}

// assertReplayEquals stores expected under a new key, and checks that the first call and a replay
// both return it.
func assertReplayEquals[T any](t rapid.TB, scope *idem.Scope, expected T) {
	t.Helper()
	key := scope.Key(idem.NewID())
	var zero T
	for i, value := range []T{expected, zero} {
		var info idem.Info
		actual, err := idem.Do(context.Background(), key, nil, returnValue(value), idem.Report(&info))
		if err != nil || !reflect.DeepEqual(actual, expected) || info.Replayed != (i == 1) {
			t.Fatalf("call %d returned %#v, %v, %+v; expected %#v", i, actual, err, info, expected)
		}
	}
}

func TestDuplicatesWaitForRunningCall(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		ctx := t.Context()
		start := time.Now()
		scope := db.Scope("s", time.Hour)
		key := scope.Key("k")
		finish, waitForOwner := startBlockedCall(t, key, idem.Note("the first"))
		record := assert.Must(key.Lookup(ctx))
		assert.Equal(t, fmt.Sprintln(record.State, record.Note, record.Attempts), "running the first 1\n")
		assertErrorIs(t, idem.Resolve(ctx, record, 1, nil), idem.ErrInvalid)

		// These calls do not wait.
		assertErrorIs(t, extractError(idem.Do(ctx, key, "other", failIfCalled(t))), idem.ErrMismatch)
		assertFailsWithoutRunning(t, key, idem.ErrInProgress, idem.MaxWait(0))
		assert.Equal(t, assert.Must(idem.Do(ctx, scope.Key("other"), nil, returnValue(2))), 2)
		assert.Equal(t, time.Since(start), 0)

		// These wait until their timeouts.
		assertFailsWithoutRunning(t, key, idem.ErrInProgress, idem.MaxWait(time.Second))
		timeoutCtx, cancel := context.WithTimeout(ctx, 48*time.Hour)
		defer cancel()
		_, err := idem.Do(timeoutCtx, key, nil, failIfCalled(t), idem.Repeatable(idem.Forever))
		assertErrorIs(t, err, context.DeadlineExceeded)

		waitForDuplicate := startCall(func() (int, error) { return idem.Do(ctx, key, nil, failIfCalled(t)) })
		finish <- func() (int, error) { return 7, nil }
		assert.Equal(t, assert.Must(waitForOwner()), 7)
		assert.Equal(t, assert.Must(waitForDuplicate()), 7)
		assert.Equal(t, time.Since(start), 48*time.Hour+time.Second)
	})
}

func TestPanicAndGoexitWakeWaiters(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		for _, test := range []struct {
			exit          func()
			expectedPanic error
		}{
			{func() { panic(errInjected) }, errInjected},
			{runtime.Goexit, nil},
		} {
			key := db.Scope("s", time.Hour).Key(idem.NewID())
			finish, waitForOwner := startBlockedCall(t, key)
			waitForDuplicate := startCall(func() (int, error) {
				return idem.Do(t.Context(), key, nil, failIfCalled(t))
			})
			finish <- func() (int, error) {
				test.exit()
				return failIfCalled(t)(t.Context())
			}
			assert.Equal(t, extractError(waitForOwner()), test.expectedPanic)
			assertErrorIs(t, extractError(waitForDuplicate()), idem.ErrInDoubt)
		}
	})
}

func TestCancellationPreventsNewCallsButNotSave(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		scope := db.Scope("s", time.Hour)
		ctx, cancel := context.WithCancel(t.Context())
		result := assert.Must(idem.Do(ctx, scope.Key("k"), nil, func(context.Context) (int, error) {
			cancel()
			return 7, nil
		}))
		assert.Equal(t, result, 7)
		assertReplays(t, scope.Key("k"), 7)

		for i := range 100 {
			_, err := idem.Do(ctx, scope.Key(fmt.Sprint(i)), nil, failIfCalled(t))
			assertErrorIs(t, err, context.Canceled)
		}
		assert.Equal(t, len(collectRecords(t, scope.List(t.Context()))), 1)
	})
}

func TestClaimIsRevertedIfFnCannotStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &hookedStore{Store: idem.NewMemoryStore()}
		key := newKeyOnStore(store)
		ctx, cancel := context.WithCancel(t.Context())
		cancelCall := func() error {
			cancel()
			return nil
		}
		for _, test := range []struct {
			afterSwap func() error
			expected  error
		}{
			{func() error { return errInjected }, errInjected},
			{cancelCall, context.Canceled},
		} {
			store.afterSwap = test.afterSwap
			assertErrorIs(t, extractError(idem.Do(ctx, key, nil, failIfCalled(t))), test.expected)
			synctest.Wait()
			assertErrorIs(t, extractError(key.Lookup(t.Context())), idem.ErrNotFound)
		}
	})
}

func TestFailedReadIsNotReportedAsNotDone(t *testing.T) {
	store := &hookedStore{Store: idem.NewMemoryStore()}
	key := newKeyOnStore(store)
	assert.Must(idem.Do(t.Context(), key, nil, returnValue(1)))
	store.onGet = func() error { return errInjected }
	_, err := idem.Do(t.Context(), key, nil, failIfCalled(t))
	assertErrorIs(t, err, errInjected)
	assert.Equal(t, errors.Is(err, idem.ErrNotDone), false)
}

func TestFailedSaveReturnsValueWithErrNotSaved(t *testing.T) {
	db := idemtest.New(t)
	key := db.Scope("s", time.Hour).Key("k")
	idemtest.FailNextSave(t, db)
	result, err := idem.Do(t.Context(), key, nil, returnValue(7))
	assertErrorIs(t, err, idem.ErrNotSaved)
	assert.Equal(t, result, 7)
	assertFailsWithoutRunning(t, key, idem.ErrInDoubt)
}

func TestCallInsideOwnFnIsRejected(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		scope := db.Scope("s", time.Hour)
		sameKey := db.Scope("s", time.Hour).Key("a")
		keyOfOtherDB := idem.New(idem.NewMemoryStore()).Scope("s", time.Hour).Key("a")
		var innerCtx context.Context
		assert.Must(idem.Do(t.Context(), scope.Key("a"), nil, func(ctx context.Context) (int, error) {
			return idem.Do(ctx, scope.Key("b"), nil, func(ctx context.Context) (int, error) {
				innerCtx = ctx
				assertErrorIs(t, extractError(idem.Do(ctx, sameKey, nil, failIfCalled(t))), idem.ErrInvalid)
				return idem.Do(ctx, keyOfOtherDB, nil, returnValue(7))
			})
		}))
		// Once fn has returned, its context can be used for the same key.
		assert.Equal(t, assert.Must(idem.Do(innerCtx, scope.Key("a"), nil, failIfCalled(t))), 7)
	})
}

// An expiredLeaseStore holds no claim, as if each lease had lapsed at once.
type expiredLeaseStore struct{ idem.Store }

func (expiredLeaseStore) Hold(ctx context.Context, _ string, _ driver.Version) (context.Context, func()) {
	return ctx, func() {}
}

func TestUnsavedFinalErrorDoesNotMatchStoredOutcome(t *testing.T) {
	ctx := t.Context()
	key := newKeyOnStore(expiredLeaseStore{idem.NewMemoryStore()})
	declined := idem.Final("declined", errInjected)
	_, err := idem.Do(ctx, key, nil, func(context.Context) (int, error) {
		assertErrorIs(t, idem.Resolve(ctx, assert.Must(key.Lookup(ctx)), 7, nil), nil)
		return 0, declined
	})
	assertErrorIs(t, err, idem.ErrNotSaved)
	assert.Equal(t, errors.Is(err, declined), false)
	assertReplays(t, key, 7)
}
