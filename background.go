package idem

// This file lets a write outlive its caller: when the caller's context ends while the store is blocked, and
// when the store is unavailable. Every such write is a compare-and-swap, so it is safe at any later time.

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idem/idem/driver"
)

const (
	// cancellationGrace is how long a call whose context has ended before fn still waits for a write. It
	// lets a responsive store revert the claim before the call returns.
	cancellationGrace = 100 * time.Millisecond

	// completionGrace is how long after its deadline a call waits for its outcome to be stored, if the
	// caller itself may be what blocks the store. It also limits the last attempt at the pending writes.
	completionGrace = time.Second

	// pendingWriteInterval is the delay between attempts at the pending writes.
	pendingWriteInterval = 250 * time.Millisecond
)

// canAbandonWrite reports whether ctx can end while a write to the store is blocked.
func (db *DB) canAbandonWrite(ctx context.Context) bool {
	_, isMemory := db.store.(*MemoryStore)
	isPrivateFile := db.file != nil && db.backupCount.Load() == 0 // only a long read blocks a bbolt commit
	return !isMemory && !isPrivateFile && ctx.Done() != nil
}

// runAbandonable runs write and returns true and its error, unless write is still running grace after ctx
// has ended. Then it returns false, and onAbandoned gets the error later, on another goroutine. The caller
// must be inside beginCall. Close waits for both functions.
func (db *DB) runAbandonable(
	ctx context.Context, grace time.Duration, write func() error, onAbandoned func(error),
) (finished bool, err error) {
	if !db.canAbandonWrite(ctx) {
		return true, write()
	}
	results := make(chan error) // unbuffered, so exactly one side handles the error
	abandoned := make(chan struct{})
	db.extendCall()
	go func() {
		defer db.endCall()
		err := recoverStorePanic(write)
		select {
		case results <- err:
		case <-abandoned:
			onAbandoned(err)
		}
	}()

	select {
	case err := <-results:
		return true, err
	case <-ctx.Done():
	}
	select {
	case err := <-results:
		return true, err
	case <-time.After(grace):
		close(abandoned)
		return false, nil
	}
}

// recoverStorePanic returns a panic of write as an error. On a background goroutine, the application could
// not recover it.
func recoverStorePanic(write func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("the store panicked: %v", value)
		}
	}()
	return write()
}

// A pendingWrite ends a claim, and has failed with [driver.ErrUnavailable] so far.
type pendingWrite struct {
	id    string // the store key
	apply func(context.Context) error
}

// pendingWrites repeats writes until the store accepts or rejects them, or the DB is closed.
type pendingWrites struct {
	count atomic.Int32 // len(writes), for calls to read without the lock

	mu      sync.Mutex
	writes  map[*pendingWrite]struct{}
	stop    context.CancelFunc // of the goroutine that repeats them; nil if it is not running
	workers sync.WaitGroup
}

// add repeats apply, which writes the store key id, in the background.
func (p *pendingWrites) add(id string, apply func(context.Context) error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.writes[&pendingWrite{id, apply}] = struct{}{}
	p.count.Add(1)
	if p.stop == nil {
		ctx, stop := context.WithCancel(context.Background())
		p.stop = stop
		p.workers.Go(func() { p.repeatUntilEmpty(ctx) })
	}
}

func (p *pendingWrites) repeatUntilEmpty(ctx context.Context) {
	for !p.stopIfEmpty() {
		select {
		case <-time.After(pendingWriteInterval):
			_ = p.flush(ctx, p.list()) // the writes that failed remain pending
		case <-ctx.Done():
			return
		}
	}
}

func (p *pendingWrites) stopIfEmpty() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.writes) > 0 {
		return false
	}
	p.stop()
	p.stop = nil
	return true
}

func (p *pendingWrites) list() []*pendingWrite {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.writes))
}

// listForKey returns the pending writes of the store key id.
func (p *pendingWrites) listForKey(id string) []*pendingWrite {
	if p.count.Load() == 0 {
		return nil
	}
	return slices.DeleteFunc(p.list(), func(write *pendingWrite) bool { return write.id != id })
}

// flush applies and removes writes, and stops at the first for which the store is unavailable.
func (p *pendingWrites) flush(ctx context.Context, writes []*pendingWrite) error {
	for _, write := range writes {
		err := recoverStorePanic(func() error { return write.apply(ctx) })
		if err != nil && (errors.Is(err, driver.ErrUnavailable) || ctx.Err() != nil) {
			return err
		}
		p.mu.Lock()
		delete(p.writes, write)
		p.count.Store(int32(len(p.writes)))
		p.mu.Unlock()
	}
	return nil
}

// close stops the repetition, and makes a last attempt. The key of a write that fails stays in doubt.
func (p *pendingWrites) close() {
	p.mu.Lock()
	if p.stop != nil {
		p.stop()
	}
	p.mu.Unlock()
	p.workers.Wait()
	if writes := p.list(); len(writes) > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), completionGrace)
		defer cancel()
		_ = p.flush(ctx, writes) // their callers have already been given an error
	}
}

// flushPendingWrites applies the pending writes of key, so that a retry in this DB does not find the key in
// doubt when the store has just recovered.
func (db *DB) flushPendingWrites(ctx context.Context, key Key) error {
	writes := db.pending.listForKey(key.id)
	if len(writes) == 0 {
		return nil
	}
	finished, err := db.runAbandonable(ctx, 0, func() error { return db.pending.flush(ctx, writes) }, func(error) {})
	switch {
	case !finished:
		return ctx.Err()
	case err != nil:
		return newStoreError(ctx, key, err)
	}
	return nil
}
