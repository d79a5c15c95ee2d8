package idem

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/encoding/record"
)

// A claim is a call's exclusive right to its key, for one attempt. fn's context refers to it, so other
// goroutines read it: the fields before running do not change after acquire.
type claim struct {
	call     *call
	record   record.Record
	version  driver.Version
	previous recordSnapshot // the record that the claim replaces
	steps    *Steps         // for a flow, the run of its body

	predecessor *claim // the claim for a lookup that this claim replaces, if any

	running     atomic.Bool // fn is running
	isCompleted atomic.Bool // an outcome has replaced the claim

	// Only the call's goroutine uses these fields, until it abandons a write.
	startedAt int64  // when the lookup started
	endHold   func() // nil unless the call is responsible for ending the hold
}

// newAttemptClaim returns a claim, not acquired yet, under which c runs fn.
func newAttemptClaim(c *call, previous *recordSnapshot) *claim {
	c.resultShape = c.result.describeShape(c.codec)
	rec := buildClaim(&c.request, previous, uuid.New, describeProcess())
	cl := &claim{call: c, record: rec, version: newVersion(), previous: *previous}
	if c.isFlow {
		cl.steps = newSteps(cl)
	}
	return cl
}

// newLookupClaim returns a claim, not acquired yet, under which c runs the lookup of Reconcile.
func newLookupClaim(c *call, previous *recordSnapshot) *claim {
	return &claim{call: c, record: buildLookupClaim(&c.request, previous), version: newVersion(), previous: *previous}
}

// newSuccessor returns the claim for fn that replaces cl, whose lookup has proved that nothing happened.
func (cl *claim) newSuccessor() *claim {
	previous := recordSnapshot{Record: cl.record, version: cl.version, readAt: cl.call.db.now(), provedNotDone: true}
	previous.State = record.InDoubt
	successor := newAttemptClaim(cl.call, &previous)
	successor.predecessor = cl
	return successor
}

func (cl *claim) isLookup() bool { return isLookupClaim(&cl.record) }

// isRerun reports whether the outcome of an earlier attempt is unknown.
func (cl *claim) isRerun() bool { return cl.previous.state() == InDoubt && !cl.previous.provedNotDone }

// buildWrites returns the write of the claim and, for a step, a check of each enclosing flow's claim.
func (cl *claim) buildWrites() []driver.Write {
	write := buildWrite(cl.call.key, &cl.record, cl.previous.version, cl.version)
	write.Lapsed = cl.predecessor == nil
	write.CancelOnLapse = cl.call.lookup != nil
	writes := []driver.Write{write}
	for steps := cl.call.key.steps; steps != nil; steps = steps.parent() {
		writes = append(writes, driver.Write{Key: steps.flowID(), Old: steps.flow.version})
	}
	return writes
}

// acquire makes the claim durable and returns fn's context. Unless it fails, the caller must call release.
func (cl *claim) acquire(ctx context.Context) (heldCtx context.Context, err error) {
	db := cl.call.db
	heldCtx, cl.endHold = db.store.Hold(ctx, cl.call.key.id, cl.version)
	acquired := false
	defer func() {
		if !acquired {
			cl.release()
		}
	}()

	if db.canAbandonWrite(ctx) {
		err = cl.writeClaimOrAbandon(ctx)
	} else {
		err = db.store.Swap(ctx, cl.buildWrites()...)
	}
	if err != nil && mayBeCommitted(ctx, err) {
		cl.revert(ctx)
	}
	acquired = err == nil
	if cl.predecessor != nil {
		cl.predecessor.release()
	}
	return heldCtx, err
}

// writeClaimOrAbandon writes the claim, but returns ctx's error if the store is still blocked after ctx has ended.
// The claim is then reverted in the background.
func (cl *claim) writeClaimOrAbandon(ctx context.Context) error {
	swap := func() error { return cl.call.db.store.Swap(ctx, cl.buildWrites()...) }
	finished, err := cl.runWrite(ctx, cancellationGrace, swap, func(err error) {
		if mayBeCommitted(ctx, err) {
			_ = recoverStorePanic(func() error { return cl.writeRevert(ctx) }) // on failure, the key is in doubt
		}
	})
	if !finished {
		return ctx.Err()
	}
	return err
}

// mayBeCommitted reports whether a Swap with ctx that returned err may have changed the store.
func mayBeCommitted(ctx context.Context, err error) bool {
	return err == nil || !errors.Is(err, driver.ErrConflict) && !errors.Is(err, ctx.Err())
}

// release ends the hold on the claim, unless a write in the background has taken that over.
func (cl *claim) release() {
	if cl.endHold != nil {
		cl.endHold()
		cl.endHold = nil
	}
}

// runWrite is [DB.runAbandonable] for a write of this claim. If the write is abandoned, the claim stays held
// until the write and then cleanUp, which may be nil, have returned.
func (cl *claim) runWrite(
	ctx context.Context, grace time.Duration, write func() error, cleanUp func(error),
) (finished bool, err error) {
	endHold := cl.endHold
	finished, err = cl.call.db.runAbandonable(ctx, grace, write, func(err error) {
		defer endHold()
		if cleanUp != nil {
			cleanUp(err)
		}
	})
	if !finished {
		cl.endHold = nil
		cl.call.hasWriteInBackground = true
	}
	return finished, err
}

// revert restores the previous record, for a claim whose fn has not started. If that fails, the key is
// in doubt.
func (cl *claim) revert(ctx context.Context) {
	_, _ = cl.runWrite(ctx, cancellationGrace, func() error { return cl.writeRevert(ctx) }, nil)
}

// writeRevert writes the previous record, and leaves that to the background if the store is unavailable.
func (cl *claim) writeRevert(ctx context.Context) error {
	db, key := cl.call.db, cl.call.key
	write := func(ctx context.Context) error {
		restored := buildRevertedRecord(&cl.previous)
		return db.swapRecord(ctx, key, nil, nil, buildWrite(key, &restored, cl.version, newVersion()))
	}
	err := write(context.WithoutCancel(ctx))
	if errors.Is(err, driver.ErrUnavailable) {
		db.pending.add(key.id, write)
	}
	return err
}

var errCompletionAbandoned = fmt.Errorf("%w while the write was blocked, possibly by a bbolt transaction of the "+
	"caller; the write continues in the background", context.DeadlineExceeded)

// complete replaces the claim with result, even if ctx has ended.
func (cl *claim) complete(ctx context.Context, result outcome) error {
	if deadline, ok := ctx.Deadline(); ok && cl.call.db.isApplicationBoltFile {
		return cl.completeOrAbandon(ctx, result, deadline)
	}
	return cl.completeOrDefer(ctx, result)
}

// completeOrAbandon stops waiting for the write soon after deadline. A bbolt commit that grows the file waits for
// every read transaction, and the caller may be inside one.
func (cl *claim) completeOrAbandon(ctx context.Context, result outcome, deadline time.Time) error {
	deadlineCtx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	result.data = bytes.Clone(result.data) // as in completeOrDefer
	write := func() error { return cl.completeOrDefer(ctx, result) }
	finished, err := cl.runWrite(deadlineCtx, completionGrace, write, nil)
	if !finished {
		return errCompletionAbandoned
	}
	return err
}

// completeOrDefer writes the completion, and leaves it to the background if the store is unavailable.
func (cl *claim) completeOrDefer(ctx context.Context, result outcome) error {
	err := cl.writeCompletion(context.WithoutCancel(ctx), result)
	if errors.Is(err, driver.ErrUnavailable) {
		deferred := result                       // only this copy escapes to the heap
		deferred.data = bytes.Clone(result.data) // it may be fn's own slice, which is returned with ErrNotSaved
		cl.call.db.pending.add(
			cl.call.key.id,
			func(ctx context.Context) error { return cl.writeCompletion(ctx, deferred) },
		)
	}
	return err
}

func (cl *claim) writeCompletion(ctx context.Context, result outcome) error {
	db, key := cl.call.db, cl.call.key
	// The stored record is the claim itself, unless that has lapsed.
	storedVersion, operation := cl.version, cl.record.Operation
	for {
		write, updated := cl.buildCompletionWrite(result, storedVersion, operation)
		err := db.swapRecord(ctx, key, operation, updated, write)
		if err == nil {
			cl.isCompleted.Store(true)
			if result.state.isTerminal() {
				db.waiters.publish(key.id, write.Entry)
			}
			cl.adoptAfterCall(ctx)
		}
		if !errors.Is(err, driver.ErrConflict) || cl.call.isFlow || cl.isLookup() {
			return err
		}

		// The claim has lapsed. If no other attempt has started since, this attempt's outcome still applies.
		entry, readErr := db.store.Get(ctx, key.id)
		if readErr != nil {
			return readErr
		}
		current, _ := db.decodeRecord(entry, 0) // an unreadable record is not of this attempt
		if current.version == storedVersion || !isSameOpenAttempt(&cl.record, &current) {
			return err
		}
		storedVersion, operation = current.version, current.Operation
	}
}

// buildCompletionWrite returns the write that applies result to the stored record with this version and
// operation, and the operation after that write.
func (cl *claim) buildCompletionWrite(
	result outcome, storedVersion driver.Version, operation *record.Operation,
) (driver.Write, *record.Operation) {
	now := cl.call.db.now()
	stored := cl.record
	stored.Operation = operation
	completion := buildCompletion(stored, result, now)
	if worker := cl.call.worker; worker != nil && completion.Operation != nil {
		completion.Operation = worker.postponeOperation(operation, result.callerErr, now)
	}
	write := buildWrite(cl.call.key, &completion, storedVersion, newVersion())
	write.NoDependents = !cl.call.isFlow // the claims of steps depend on their flow's
	return write, completion.Operation
}

// swapIfUnowned is swapRecord for Resolve, unless the record has changed or its owner holds it again.
func (db *DB) swapIfUnowned(ctx context.Context, key Key, before, after *record.Operation, write driver.Write) error {
	write.Lapsed = true
	err := db.swapRecord(ctx, key, before, after, write)
	switch {
	case errors.Is(err, driver.ErrConflict):
		return newStaleError(key)
	case err != nil:
		return newStoreError(ctx, key, err)
	}
	return nil
}

type claimContextKey struct{}

// findEnclosingClaim returns the claim whose fn was given ctx or an ancestor of it, or nil.
func findEnclosingClaim(ctx context.Context) *claim {
	cl, _ := ctx.Value(claimContextKey{}).(*claim)
	return cl
}

// findRunning returns the innermost of cl and the claims that enclose it whose fn is running and that
// satisfies matches, or nil. cl may be nil.
func (cl *claim) findRunning(matches func(*claim) bool) *claim {
	for ; cl != nil; cl = cl.call.parent {
		if cl.running.Load() && matches(cl) {
			return cl
		}
	}
	return nil
}

// isInside reports whether cl, or a claim that encloses it, is running and has this version.
func (cl *claim) isInside(version driver.Version) bool {
	return cl.findRunning(func(enclosing *claim) bool { return enclosing.version == version }) != nil
}

var (
	firstVersion = rand.Uint64()>>1 + 1
	versionCount atomic.Uint64
)

// newVersion returns an unused version. Versions count up from a random start, so they never repeat in one
// process, and between processes only with a probability of 2^-63.
func newVersion() driver.Version { return driver.Version(firstVersion + versionCount.Add(1)) }

// describeProcess returns the owner of this process's claims, for an operator who must decide whether that
// owner has exited.
var describeProcess = sync.OnceValue(func() string {
	host, _ := os.Hostname()
	return fmt.Sprintf("%s pid %d", host, os.Getpid())
})
