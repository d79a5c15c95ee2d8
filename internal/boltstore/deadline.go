package boltstore

import (
	"context"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem/driver"
)

// A commit that remaps the file waits for all read transactions, and meanwhile no transaction can begin or
// end. None of bbolt's locks can be canceled. So if somebody else can hold a read transaction, operations
// run on a helper goroutine, and the caller stops waiting for it when its context ends.

// commitGracePeriod is how long SwapTx waits for its commit after the context has ended.
const commitGracePeriod = time.Second

var errCommitAbandoned = fmt.Errorf("the commit was still blocked %v after the context ended, "+
	"possibly by a bbolt transaction of the application", commitGracePeriod)

// isBlockable reports whether ctx can end while an operation is blocked by a transaction of another party.
func (s *Store) isBlockable(ctx context.Context) bool {
	return (s.ownedFile == nil || s.backupCount.Load() > 0) && ctx.Done() != nil
}

// isReadBlockable is isBlockable for a read, which only another party's read transaction can block for long.
// Skipping the helper goroutine while there is none keeps replays fast. If the caller is itself inside such
// a transaction, it is always detected.
func (s *Store) isReadBlockable(ctx context.Context) bool {
	if !s.isBlockable(ctx) {
		return false
	}
	begunCount := s.viewBeginCount.Load() // this order of the three reads underestimates the store's own
	stats := s.db.Stats()
	ownCount := begunCount - s.viewEndCount.Load()
	return stats.TxN == 0 || int64(stats.OpenTxN) > ownCount // TxN is 0 if statistics are disabled
}

// A helperGroup counts the helper goroutines that their callers have abandoned. Unlike a sync.WaitGroup,
// it can be waited for while others are added.
type helperGroup struct {
	mu        sync.Mutex
	abandoned map[<-chan struct{}]bool
}

// abandon registers the helper that closes done.
func (g *helperGroup) abandon(done <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.abandoned == nil {
		g.abandoned = make(map[<-chan struct{}]bool)
	}
	g.abandoned[done] = true
	go func() {
		<-done
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.abandoned, done)
	}()
}

// wait blocks until the helpers that have been abandoned so far have finished.
func (g *helperGroup) wait() {
	g.mu.Lock()
	pending := slices.Collect(maps.Keys(g.abandoned))
	g.mu.Unlock()
	for _, done := range pending {
		<-done
	}
}

// runUntilDone runs operation on a helper goroutine, and returns its result, or ctx.Err() if ctx ends first.
func runUntilDone[T any](ctx context.Context, s *Store, operation func() (T, error)) (T, error) {
	var result struct {
		value T
		err   error
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		result.value, result.err = operation()
	}()
	select {
	case <-done:
		return result.value, result.err
	case <-ctx.Done():
		s.helpers.abandon(done)
		var zero T
		return zero, ctx.Err()
	}
}

// A helperTx is a SwapTx that runs on a helper goroutine, except for its effect.
type helperTx struct {
	begun   chan *bolt.Tx      // to the caller, who runs the effect
	commit  chan driver.Commit // from the caller
	durable chan struct{}      // closed before the application's commit handlers run
	done    chan struct{}

	// Valid once done is closed:
	err        error
	returned   bool // false if a commit handler panicked or called runtime.Goexit
	panicValue any
}

// swapTxUntilDone is SwapTx for a store that isBlockable.
func (s *Store) swapTxUntilDone(ctx context.Context, checks []driver.Write, effect txEffect) error {
	h := &helperTx{
		begun: make(chan *bolt.Tx), commit: make(chan driver.Commit),
		durable: make(chan struct{}), done: make(chan struct{}),
	}
	go h.run(ctx, s, checks)
	select {
	case <-h.done:
		return h.waitForResult()
	case <-ctx.Done(): // the helper will not find a receiver on begun, and will roll back
		s.helpers.abandon(h.done)
		return ctx.Err()
	case tx := <-h.begun:
		h.runEffect(tx, effect)
	}
	if !h.waitForCommit(ctx) {
		s.helpers.abandon(h.done)
		return errCommitAbandoned
	}
	return h.waitForResult()
}

func (h *helperTx) run(ctx context.Context, s *Store, checks []driver.Write) {
	defer close(h.done)
	defer func() { h.panicValue = recover() }()
	relayEffect := func(tx *bolt.Tx) driver.Commit {
		select {
		case h.begun <- tx:
			return <-h.commit
		case <-ctx.Done():
			h.err = ctx.Err()
			return driver.Commit{}
		}
	}
	if err := s.swapTx(ctx, checks, relayEffect, func() { close(h.durable) }); err != nil {
		h.err = err
	}
	h.returned = true
}

// runEffect calls effect and passes its result to the helper. If effect panics, the helper rolls back.
func (h *helperTx) runEffect(tx *bolt.Tx, effect txEffect) {
	var commit driver.Commit
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		h.commit <- commit
		if commit.Entry.Version == 0 {
			<-h.done // a rollback never blocks
		}
	}()
	commit = effect(tx)
}

// waitForCommit reports whether the commit finished within commitGracePeriod of the end of ctx.
func (h *helperTx) waitForCommit(ctx context.Context) bool {
	ctxDone := ctx.Done()
	var timeout <-chan time.Time
	for {
		select {
		case <-h.durable:
			return true
		case <-h.done:
			return true
		case <-ctxDone:
			ctxDone = nil
			timeout = time.After(commitGracePeriod)
		case <-timeout:
			return false
		}
	}
}

// waitForResult returns the helper's error, and continues a panic or Goexit of a commit handler.
func (h *helperTx) waitForResult() error {
	<-h.done
	if h.panicValue != nil {
		panic(h.panicValue)
	}
	if !h.returned {
		runtime.Goexit()
	}
	return h.err
}
