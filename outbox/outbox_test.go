package outbox_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/outbox"
)

func TestOperationIsPendingUntilItRunsAndThenLeavesOnlyItsOutcome(t *testing.T) {
	store := idem.NewMemoryStore()
	db := idem.New(store)
	f := newFixture(t, db, config{Options: func(job) []idem.Option { return []idem.Option{idem.Note("a note")} }})
	f.enqueue("secret group", "a", "b")
	pending := f.lookUp("a")
	assert.Equal(t, pending.State, idem.Pending)
	assert.Equal(t, pending.Note, "a note")
	for record, err := range db.List(t.Context()) {
		assert.NoError(t, err)
		assert.Equal(t, record.State, idem.Pending)
	}
	f.assertStats(outbox.Stats{Pending: 2})

	f.drain()
	f.enqueue("secret group", "a")
	f.drain()
	f.assertAttempts("a", "b")
	assert.Equal(t, assert.Must(f.Wait(t.Context(), f.scope.Key("a"))), "did a")
	assert.Equal(t, f.lookUp("a").Token, pending.Token)
	entries, _, err := store.List(t.Context(), driver.Query{})
	assert.NoError(t, err)
	assert.Equal(t, len(entries), 2)
	for _, entry := range entries {
		assert.Equal(t, entry.Data[0], 1) // the format version
		assert.Equal(t, bytes.Contains(entry.Data, []byte("secret")), false)
	}
}

func TestNewRejectsInvalidConfig(t *testing.T) {
	scope := idem.New(idem.NewMemoryStore()).Scope("jobs", time.Hour)
	handler := func(context.Context, job) (string, error) { return "", nil }
	flow := func(context.Context, *idem.Steps, job) (string, error) { return "", nil }
	for _, invalid := range []config{
		{}, {Handler: handler, Flow: flow}, {Handler: handler, Workers: -1}, {Handler: handler, RateLimit: -1},
		{Handler: handler, ShutdownTimeout: 30}, {Handler: handler, Retry: idem.RetryPolicy{MaxAttempts: -1}},
	} {
		_, err := outbox.New(scope, invalid)
		assert.ErrorIs(t, err, idem.ErrInvalid)
	}
	_, err := outbox.New(nil, config{Handler: handler})
	assert.ErrorIs(t, err, idem.ErrInvalid)
}

func TestNotDoneKeepsTokenAndBacksOff(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		f := newFixture(t, db, config{})
		f.failWith(idem.RetryAfter(time.Hour, errOffline))
		f.enqueue("", "a")
		token := f.lookUp("a").Token
		defer f.start()()
		record := f.lookUp("a")
		assert.Equal(t, fmt.Sprintln(record.State, record.Attempts, record.LastError, record.Token),
			fmt.Sprintln("pending 1 offline", token))
		assert.Equal(t, time.Until(record.NextRun), time.Hour)

		f.setResponse(nil)
		assert.NoError(t, f.waitForError("a"))
		assert.Equal(t, time.Since(record.Updated), time.Hour)
	})
}

func TestOperationInDoubtBlocksOnlyItsOrderingKeyUntilResolved(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		f := newFixture(t, db, config{Workers: 1})
		f.failWith(errTimeout, "a1")
		f.enqueue("a", "a1", "a2")
		f.enqueue("b", "b1")
		f.drain()
		assert.NoError(t, f.RetryNow(t.Context()))
		f.drain()
		f.assertAttempts("a1", "b1")
		f.assertStats(outbox.Stats{Pending: 1, NeedsAttention: 1})
		assert.ErrorIs(t, f.waitForError("a1"), outbox.ErrNeedsAttention)
		assert.ErrorIs(t, f.waitForError("a1"), idem.ErrInDoubt)
		assert.ErrorIs(t, f.Cancel(t.Context(), f.scope.Key("a1")), idem.ErrInvalid)

		inDoubt := f.lookUp("a1")
		f.setResponse(nil)
		assert.NoError(t, idem.Resolve(t.Context(), inDoubt, "", errOffline))
		assert.Equal(t, f.lookUp("a1").Token, inDoubt.Token)
		f.assertStats(outbox.Stats{Pending: 2})
		f.drain()
		f.assertAttempts("a1", "b1", "a1", "a2")
	})
}

func TestOperationOutOfAttemptsIsKeptAndRetryNowContinuesIt(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		f := newFixture(t, db, config{Retry: idem.RetryPolicy{MaxAttempts: 3}})
		f.failWith(errOffline)
		f.enqueue("", "a")
		f.drain()
		f.assertAttempts("a", "a", "a")
		time.Sleep(1000 * time.Hour)
		assert.Must(db.Purge(t.Context()))
		for item, err := range f.List(t.Context()) {
			assert.NoError(t, err)
			assert.Equal(t, item.Input, job{Name: "a"})
			assert.ErrorIs(t, item.Attention, idem.ErrNotDone)
		}
		f.assertStats(outbox.Stats{NeedsAttention: 1})

		f.setResponse(nil)
		assert.NoError(t, f.RetryNow(t.Context(), f.scope.Key("a")))
		f.drain()
		assert.NoError(t, f.waitForError("a"))
	})
}

func TestReconcileResolvesDoubtWithoutOperator(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		f := newFixture(t, db, config{Options: func(job) []idem.Option {
			return []idem.Option{idem.Reconcile(time.Minute, returnResult("", errOffline))}
		}})
		f.setResponse(func(context.Context, job) error {
			f.setResponse(nil)
			return errTimeout
		})
		f.enqueue("", "a")
		start := time.Now()
		f.drain()
		f.assertAttempts("a", "a")
		assert.Equal(t, time.Since(start), time.Minute)
	})
}

func TestResolvingStepLetsFlowContinue(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		charge := func(ctx context.Context, steps *idem.Steps) (string, error) {
			return idem.Do(ctx, steps.Key("charge"), nil, returnResult("", errTimeout))
		}
		f := newFixture(t, db, config{Flow: func(ctx context.Context, steps *idem.Steps, _ job) (string, error) {
			return idem.Flow(ctx, steps.Key("payment"), nil, charge)
		}})
		f.enqueue("", "a")
		f.drain()
		assert.ErrorIs(t, f.waitForError("a"), idem.ErrInDoubt)
		for step, err := range f.scope.List(t.Context(), idem.InDoubt) {
			assert.NoError(t, err)
			assert.NoError(t, idem.Resolve(t.Context(), step, "charged", nil))
		}
		f.drain()
		assert.Equal(t, assert.Must(f.Wait(t.Context(), f.scope.Key("a"))), "charged")
	})
}

func TestCancelEndsOnlyPendingOperationAndUnblocksSuccessor(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		f := newFixture(t, db, config{})
		f.enqueue("group", "a", "b", "c", "d")
		for _, name := range []string{"c", "a", "a"} {
			assert.NoError(t, f.Cancel(t.Context(), f.scope.Key(name)))
		}
		f.enqueue("group", "a")
		f.setResponse(func(ctx context.Context, input job) error {
			assert.ErrorIs(t, f.Cancel(ctx, f.scope.Key(input.Name)), idem.ErrInProgress)
			return nil
		})
		f.drain()
		f.assertAttempts("b", "d")
		assert.ErrorIs(t, f.waitForError("a"), outbox.ErrCanceled)
		assert.ErrorIs(t, f.Cancel(t.Context(), f.scope.Key("b")), idem.ErrInvalid)
		assert.ErrorIs(t, f.Cancel(t.Context(), f.scope.Key("absent")), idem.ErrNotFound)
		assert.ErrorIs(t, f.waitForError("absent"), idem.ErrNotFound)
	})
}

func TestDirectCallSharesExecutionAndRespectsOrderAndRunAt(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		f := newFixture(t, db, config{})
		first, second := job{"a", "group"}, job{"b", "group"}
		start := time.Now()
		assert.NoError(t, f.Enqueue(t.Context(), f.scope.Key("a"), first, outbox.RunAt(start.Add(time.Hour))))
		f.enqueue("group", "b")
		assert.NoError(t, f.RetryNow(t.Context()))
		f.drain()
		_, err := f.doDirectly(second, returnResult("too early", nil), idem.MaxWait(time.Second))
		assert.ErrorIs(t, err, idem.ErrInProgress)

		var calls sync.WaitGroup
		for _, input := range []job{second, first} {
			fn := func(ctx context.Context) (string, error) { return f.handle(ctx, input) }
			calls.Go(func() { assert.Must(f.doDirectly(input, fn)) })
		}
		calls.Wait()
		assert.Equal(t, time.Since(start), time.Hour)
		f.assertStats(outbox.Stats{})
		f.drain()
		f.assertAttempts("a", "b")
	})
}

func TestWaitReturnsOutcomeWithShortRetention(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		f := newFixture(t, db, config{})
		f.scope = db.Scope("jobs", time.Millisecond)
		f.Outbox = assert.Must(outbox.New(f.scope, config{Handler: f.handle}))
		f.enqueue("", "a")
		var waiter sync.WaitGroup
		waiter.Go(func() { assert.ErrorIs(t, f.waitForError("a"), nil) })
		synctest.Wait()
		start := time.Now()
		f.drain()
		waiter.Wait()
		assert.Equal(t, time.Since(start), 0) // a poll could come after the record has been swept
	})
}

func TestUndecodableInputBlocksNothingAndAnotherProcessRunsIt(t *testing.T) {
	type newerJob struct{ Name, Priority string }
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		older := newFixture(t, db, config{})
		newer := assert.Must(outbox.New(older.scope, outbox.Config[newerJob, string]{
			Handler: func(_ context.Context, input newerJob) (string, error) { return input.Priority, nil },
		}))
		for index := range 300 {
			assert.NoError(t, newer.Enqueue(t.Context(), older.scope.Key(fmt.Sprint(index)), newerJob{"x", "high"}))
		}
		older.enqueue("", "a")
		older.drain()
		older.assertAttempts("a")
		older.assertStats(outbox.Stats{NeedsAttention: 300})
		assert.ErrorContains(t, older.waitForError("7"), "Priority")

		assert.NoError(t, newer.Drain(t.Context()))
		older.assertStats(outbox.Stats{})
		assert.Equal(t, assert.Must(older.Wait(t.Context(), older.scope.Key("7"))), "high")
	})
}

// captureLog redirects the default logger until the test ends.
func captureLog(t *testing.T) *strings.Builder {
	var log strings.Builder
	previous := slog.Default()
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	t.Cleanup(func() { slog.SetDefault(previous) })
	return &log
}

func TestPanicIsLoggedLeavesDoubtAndStopsNoWorker(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		log := captureLog(t)
		f := newFixture(t, db, config{Workers: 1})
		f.setResponse(func(_ context.Context, input job) error {
			switch input.Name {
			case "panics":
				panic("handler bug")
			case "exits":
				runtime.Goexit()
			}
			return nil
		})
		f.enqueue("", "panics", "exits", "works")
		f.drain()
		f.assertAttempts("panics", "exits", "works")
		f.assertStats(outbox.Stats{NeedsAttention: 2})
		assert.Equal(t, f.lookUp("panics").State, idem.InDoubt)
		assert.Contains(t, log.String(), "handler bug")
	})
}

// A faultyStore fails every Swap that is not a claim while failsSaves is set, as if the process had exited.
type faultyStore struct {
	*idem.MemoryStore
	failsSaves, failsReads atomic.Bool
	swapCount, listedCount atomic.Int64
}

func (s *faultyStore) Swap(ctx context.Context, writes ...driver.Write) error {
	s.swapCount.Add(1)
	if s.failsSaves.Load() && !writes[0].Lapsed && !writes[0].Held {
		return errors.New("write failed")
	}
	return s.MemoryStore.Swap(ctx, writes...)
}

func (s *faultyStore) List(ctx context.Context, query driver.Query) ([]driver.Entry, string, error) {
	if s.failsReads.Load() {
		return nil, "", errors.New("read failed")
	}
	page, cursor, err := s.MemoryStore.List(ctx, query)
	s.listedCount.Add(int64(len(page)))
	return page, cursor, err
}

func TestTenAttemptsThatNeverEndNeedAttention(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		captureLog(t)
		store := &faultyStore{MemoryStore: idem.NewMemoryStore()}
		f := newFixture(t, idem.New(store), config{
			Options: func(job) []idem.Option { return []idem.Option{idem.Repeatable(idem.Forever)} },
		})
		f.enqueue("", "a")
		store.failsSaves.Store(true)
		f.drain()
		assert.Equal(t, len(f.listAttempts()), 10)
		assert.ErrorContains(t, f.waitForError("a"), "10 attempts in a row")
	})
}

func TestRetryNowRequeuesMoreOperationsThanOnePage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, idem.New(idem.NewMemoryStore()), config{Retry: idem.RetryPolicy{MaxAttempts: 1}})
		f.failWith(errOffline)
		f.enqueueMany("", "job", 700)
		f.drain()
		f.assertStats(outbox.Stats{NeedsAttention: 700})
		assert.NoError(t, f.RetryNow(t.Context()))
		f.assertStats(outbox.Stats{Pending: 700})
	})
}

func TestOperationThatFailsBecauseDBIsClosingStaysPending(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := idem.NewMemoryStore()
		db := idem.New(store)
		f := newFixture(t, db, config{})
		f.setResponse(func(ctx context.Context, _ job) error {
			time.Sleep(time.Second)
			_, err := f.scope.Key("other").Lookup(ctx)
			return idem.NotDone(err)
		})
		f.enqueue("", "a")
		time.AfterFunc(time.Millisecond, func() { db.Close() })
		assert.ErrorIs(t, f.Run(t.Context()), idem.ErrClosed)
		newFixture(t, idem.New(store), config{}).assertStats(outbox.Stats{Pending: 1})
	})
}

func TestHandlerCanAskForAttention(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		f := newFixture(t, db, config{})
		f.failWith(idem.NotDone(fmt.Errorf("the account is locked: %w", outbox.ErrNeedsAttention)))
		f.enqueue("", "a")
		f.drain()
		f.assertAttempts("a")
		assert.ErrorContains(t, f.waitForError("a"), "the account is locked")
		assert.ErrorContains(t, f.waitForError("a"), "call RetryNow")
	})
}

func TestOperationWhoseLastAttemptNeverEndedContinuesBeforeWorkerHasParkedIt(t *testing.T) {
	for name, resume := range map[string]func(*fixture) error{
		"RetryNow of all": func(f *fixture) error { return f.RetryNow(f.t.Context()) },
		"RetryNow of key": func(f *fixture) error { return f.RetryNow(f.t.Context(), f.scope.Key("a")) },
		"Resolve":         func(f *fixture) error { return idem.Resolve(f.t.Context(), f.lookUp("a"), "", errOffline) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				captureLog(t)
				store := &faultyStore{MemoryStore: idem.NewMemoryStore()}
				f := newFixture(t, idem.New(store), config{
					Options: func(job) []idem.Option { return []idem.Option{idem.Repeatable(idem.Forever)} },
					Retry:   idem.RetryPolicy{MaxAttempts: 1},
				})
				f.enqueue("", "a")
				store.failsSaves.Store(true)
				f.start()()
				store.failsSaves.Store(false)
				f.assertStats(outbox.Stats{NeedsAttention: 1})

				assert.NoError(t, resume(f))
				f.drain()
				assert.NoError(t, f.waitForError("a"))
			})
		})
	}
}

func TestLookupBeforeMinAgeDoesNotCountTowardMaxAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reconcile := idem.Reconcile(time.Minute, returnResult("", errOffline))
		f := newFixture(t, idem.New(idem.NewMemoryStore()), config{
			Options: func(job) []idem.Option { return []idem.Option{reconcile} },
			Retry:   idem.RetryPolicy{MaxAttempts: 3},
		})
		f.failWith(errTimeout)
		f.enqueue("", "a")
		f.drain()
		f.assertAttempts("a", "a", "a")
		assert.ErrorIs(t, f.waitForError("a"), outbox.ErrNeedsAttention)
	})
}
