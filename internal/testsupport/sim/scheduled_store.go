package sim

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/idem/idem/driver"
)

var (
	errStore       = errors.New("injected store failure")
	errUnavailable = fmt.Errorf("injected outage: %w", driver.ErrUnavailable)
)

// A scheduledStore suspends the calling goroutine before each operation and after each write.
type scheduledStore[Tx any] struct {
	driver.Store
	process      *process
	options      *options
	heldVersions sync.Map
}

func (s *scheduledStore[Tx]) Unwrap() driver.Store { return s.Store }

func (s *scheduledStore[Tx]) ShouldClaimFirst() bool { return s.options.claimFirst }

func (s *scheduledStore[Tx]) Get(ctx context.Context, key string) (driver.Entry, error) {
	if suspend(ctx, beforeGet, proceed, fail) == fail {
		return driver.Entry{}, errStore
	}
	return s.Store.Get(ctx, key)
}

func (s *scheduledStore[Tx]) List(ctx context.Context, query driver.Query) ([]driver.Entry, string, error) {
	if suspend(ctx, beforeList, proceed, fail) == fail {
		return nil, "", errStore
	}
	return s.Store.List(ctx, query)
}

func (s *scheduledStore[Tx]) Swap(ctx context.Context, writes ...driver.Write) error {
	s.process.synchronizeAfterTimer()
	if ctx.Value(actorContextKey{}) == nil { // idem is repeating a write in the background
		ctx = withActor(ctx, s.process.backgroundActor)
	}
	moves := []move{proceed, fail}
	if s.options.injectOutages && !writes[0].Held && s.process.canHaveOutage(findActor(ctx)) {
		moves = append(moves, failUnavailable)
	}
	return scheduleWrite(ctx, moves, func() error { return s.Store.Swap(ctx, writes...) })
}

func (s *scheduledStore[Tx]) SwapTx(ctx context.Context, checks []driver.Write, effect func(Tx) driver.Commit) error {
	return scheduleWrite(ctx, []move{proceed, fail}, func() error {
		return s.Store.(driver.TxStore[Tx]).SwapTx(ctx, checks, effect)
	})
}

// scheduleWrite suspends before and after write, and lets the scheduler choose one of moves each time.
func scheduleWrite(ctx context.Context, moves []move, write func() error) error {
	if err := injectError(ctx, suspend(ctx, beforeWrite, moves...)); err != nil {
		return err
	}
	call := findCall(ctx)
	if call != nil {
		call.hadLostFlow = call.parent.isSuperseded()
	}
	if err := write(); err != nil {
		suspend(ctx, afterFailedWrite, proceed)
		return err
	}
	if err := injectError(ctx, suspend(ctx, afterWrite, moves...)); err != nil {
		return err
	}
	if call != nil && call.attempt != nil {
		call.attempt.isSaved = true
	}
	return nil
}

// injectError returns the store error that the chosen move stands for, or nil.
func injectError(ctx context.Context, chosen move) error {
	if a := findActor(ctx); chosen == failUnavailable && a.process.canHaveOutage(a) {
		a.process.recordOutage(a)
		if call := findCall(ctx); call != nil && call.attempt != nil && !call.attempt.isLookup {
			call.attempt.generation.hasLateOwner = true
		}
		return errUnavailable
	}
	if chosen.isStoreFailure() {
		return errStore
	}
	return nil
}

// Hold gives the call a function that releases the hold early, which simulates a lapsed lease.
func (s *scheduledStore[Tx]) Hold(ctx context.Context, key string, version driver.Version) (context.Context, func()) {
	s.process.synchronizeAfterTimer()
	heldCtx, releaseHold := s.Store.Hold(ctx, key, version)
	s.heldVersions.Store(version, true)
	releaseOnce := func() {
		if _, wasHeld := s.heldVersions.LoadAndDelete(version); wasHeld {
			releaseHold()
		}
	}
	if call := findCall(ctx); call != nil {
		call.heldVersion = version
		call.releaseLatestHold = releaseOnce
	}
	return heldCtx, releaseOnce
}

// Wait can resume only when the wrapped store's Wait would not block.
func (s *scheduledStore[Tx]) Wait(ctx context.Context, key string, version driver.Version) error {
	wouldReturn := func() bool {
		if ctx.Err() != nil {
			return true
		}
		if _, isHeld := s.heldVersions.Load(version); isHeld {
			return false
		}
		entry, err := s.Store.Get(context.Background(), key)
		return err != nil || entry.Version != version || !entry.Held
	}
	if suspendUntil(ctx, inWait, wouldReturn, proceed) == fail {
		return errStore
	}
	return s.Store.Wait(ctx, key, version)
}
