package idem

// This file and transition.go are the protocol. A call reads its key's record, and decideAction selects
// what to do: replay the stored outcome, wait for the running call and read again, or claim the key,
// execute fn or the lookup of Reconcile, and store the outcome. Do, DoTx and Flow differ only in that last
// action. Retry repeats the whole loop.
//
// Every change is one compare-and-swap on the version that was read, and only the store knows whether a
// claim still has an owner. No lock is held while fn runs. The invariants are:
//
//  1. fn starts only after this call's claim is durable. In DoTx, the write lock replaces the claim.
//  2. A claim for fn replaces only an absent or expired record, an unfinished flow, a record in doubt inside
//     its Repeatable window, or this call's claim for a lookup that has proved that nothing happened. No
//     claim replaces one that another call holds.
//  3. A claim that nobody holds is in doubt, not absent. So whatever prevents a call from storing its
//     outcome, such as a crash or a full disk, cannot cause a second execution.
//  4. Every result is decoded from the stored bytes, after they are durable.
//  5. Only the owner of an attempt, a lookup and Resolve make a record terminal. The first to write wins,
//     because no version is used twice.
//  6. A step is claimed in the same swap that checks its flow's claim, and a flow becomes terminal only
//     when all of its steps are. Until then, they do not expire.

import (
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/google/uuid"

	"github.com/idem/idem/driver"
)

// Do runs fn at most once for key, and returns the same result to every call with that key.
//
// The fingerprint is the request, or the fields that state its intent. Only its hash is stored, and a call
// with a different one gets [ErrMismatch]. A duplicate of a running call waits for its result. fn runs on
// the caller's goroutine, outside any transaction, and should have one effect; for several, use [Flow].
//
//	fn ends with      this call gets      a retry gets
//	a value           the stored value    the same value
//	Final(code, err)  a *FinalError       an equal *FinalError
//	NotDone(err)      ErrNotDone and err  another run of fn
//	any other error   ErrInDoubt and err  ErrInDoubt
//	a panic or crash  the panic           ErrInDoubt
//
// If the outcome cannot be stored, Do returns fn's value with [ErrNotSaved]. If ctx ends before fn starts,
// Do returns ctx's error and leaves no record. Once fn has returned, its outcome is stored even if ctx
// has ended.
func Do[T any](
	ctx context.Context, key Key, fingerprint any, fn func(context.Context) (T, error), opts ...Option,
) (T, error) {
	result := &resultOf[T]{fn: fn}
	c := &call{key: key, result: result}
	return result.selectReturnValue(c.run(ctx, fingerprint, opts))
}

// Token returns, inside fn, a random UUID that was generated at the key's first claim. It stays the same
// until the key is released or expires, so it can be a provider's own idempotency key, or part of a
// Message-ID. Outside fn it returns "".
func Token(ctx context.Context) string {
	if enclosing := findEnclosingClaim(ctx); enclosing != nil {
		return uuid.UUID(enclosing.record.Token).String()
	}
	return ""
}

// A call is one invocation of Do, DoTx or Flow. Only its own goroutine modifies it.
type call struct {
	// These fields do not change after prepare.
	request
	db     *DB
	key    Key
	result result
	parent *claim       // the claim whose fn made this call, if any
	swapTx swapTxFunc   // set for DoTx
	txType reflect.Type // set for DoTx

	// Set for a type that only the legacy encoding rules accept. Its existing records still replay.
	resultTypeError  error
	fingerprintError error

	blockingStepID       string // for a step that must not start, the step that has no stored outcome
	hasWriteInBackground bool   // the call has stopped waiting for a write
	event                Event

	loopState
}

// loopState is the state of one run of the state machine.
type loopState struct {
	startedAt   int64         // expiry is evaluated at this time, so a call that waits never misses the outcome
	knownEntry  *driver.Entry // if not nil, replaces the next read of the store
	conflicted  bool          // a claim of this call has lost to another
	foundRecord bool          // the last read did not find the key absent
	waiter      waiter
	waited      time.Duration
}

// run takes a call from its arguments to its error. The value is left in c.result.
func (c *call) run(ctx context.Context, fingerprint any, opts []Option) (err error) {
	if c.key.isZero() {
		return c.key.validate()
	}
	c.db = c.key.scope.db
	c.parent = findEnclosingClaim(ctx)
	c.applyOptions(opts)
	c.event.Attempts = 1

	err = errPanicked // for the deferred functions, unless a return statement replaces it
	defer c.report(ctx, c.db.startTimer(), &err)
	if flow := c.key.steps; flow != nil {
		if err := flow.beginStep(c); err != nil {
			return err
		}
		defer flow.endStep(c, &err)
	}
	if err := c.prepare(fingerprint); err != nil {
		return err
	}
	if c.retry != nil {
		return c.runWithRetries(ctx)
	}
	return c.runStateMachine(ctx)
}

// runStateMachine reads the key's record and acts on it, until an action ends the call.
func (c *call) runStateMachine(ctx context.Context) error {
	if err := c.db.beginCall(ctx, c.key); err != nil {
		return err
	}
	defer c.db.endCall()
	c.loopState = loopState{startedAt: c.db.now()}
	defer c.waiter.leave()
	if err := c.db.flushPendingWrites(ctx, c.key); err != nil {
		return err
	}
	if c.worker != nil {
		c.knownEntry = &c.worker.entry
		c.startedAt = 0 // the outbox has read the entry, and has evaluated its expiry
	} else if c.shouldClaimFirst() {
		c.knownEntry = new(driver.Entry) // assume that the key is absent; the claim's swap verifies that
	}

	for ctx.Err() == nil {
		current, err := c.readRecord(ctx)
		if err != nil {
			return err
		}
		if current.state() == Running && c.parent.isInside(current.version) {
			return newReentrancyError(c.key)
		}
		finished := false
		switch action := decideAction(&c.request, &current); action {
		case actionReplay:
			return c.replay(&current)
		case actionWait:
			err = c.wait(ctx, &current)
		case actionExecute:
			finished, err = c.execute(ctx, newAttemptClaim(c, &current))
		case actionReconcile:
			finished, err = c.execute(ctx, newLookupClaim(c, &current))
		case actionReportInDoubt:
			return c.buildInDoubtError(&current.Record, current.Error, nil)
		default:
			return newRejectionError(c.key, action, &current)
		}
		if finished || err != nil {
			return err
		}
	}
	return ctx.Err()
}

// shouldClaimFirst reports whether to skip the first read. A step or a call with a legacy type never
// does, because it may be allowed to replay but not to start. Nor does DoTx, whose duplicates would take locks.
func (c *call) shouldClaimFirst() bool {
	isLegacy := c.resultTypeError != nil || c.fingerprintError != nil
	return c.db.claimer != nil && !isLegacy && c.key.steps == nil && !c.isTx && c.db.claimer.ShouldClaimFirst()
}

// readRecord returns the key's current record.
func (c *call) readRecord(ctx context.Context) (recordSnapshot, error) {
	entry, err := c.readEntry(ctx)
	if err != nil {
		return recordSnapshot{}, newStoreError(ctx, c.key, err)
	}
	current, err := c.db.decodeRecord(entry, c.startedAt)
	if err != nil {
		return current, newStoreError(ctx, c.key, err)
	}
	c.foundRecord = current.state() != absent
	if c.waiter.isLeader && current.state().isTerminal() {
		c.db.waiters.publish(c.key.id, entry)
	}
	return current, nil
}

func (c *call) readEntry(ctx context.Context) (driver.Entry, error) {
	known := c.knownEntry
	if known == nil {
		return c.db.store.Get(ctx, c.key.id)
	}
	c.knownEntry = nil
	return *known, nil
}

// replay returns the stored outcome of a terminal record.
func (c *call) replay(current *recordSnapshot) error {
	if current.state() == Failed {
		c.event.Replayed = true
		return &FinalError{Code: current.Code, Message: current.Error}
	}
	if err := c.result.decode(current.Format, current.Result, c.codec); err != nil {
		return &keyError{
			key: c.key, kind: ErrResultType, cause: err, reason: err.Error(),
			advice: "the effect is done and will not run again, so request the type that was stored",
		}
	}
	c.event.Replayed = true
	return nil
}

// execute acquires claim, runs fn or the lookup, and stores the outcome. It returns false and nil if the
// record must be read again.
func (c *call) execute(ctx context.Context, claim *claim) (finished bool, err error) {
	if err := c.checkLegacyTypes(&claim.previous); err != nil {
		return true, err
	}
	if mustReread, err := c.waitForTurn(ctx, &claim.previous); mustReread {
		return false, err
	}
	if c.conflicted && c.worker == nil && !c.waiter.tryLead(&c.db.waiters, c.key.id) {
		return false, c.wait(ctx, &claim.previous) // contending duplicates claim one at a time
	}
	if err := c.checkStepMayStart(ctx, &claim.previous); err != nil {
		return true, err
	}
	if c.isTx {
		return c.executeInTx(ctx, claim)
	}

	heldCtx, err := claim.acquire(ctx)
	if err != nil {
		return false, c.handleClaimFailure(ctx, err)
	}
	defer claim.release()
	c.conflicted = false
	c.waiter.leave()
	if !c.canStart(ctx, claim) {
		claim.revert(ctx)
		return false, nil
	}
	result := c.invokeOrStorePanic(heldCtx, claim)
	if claim.isLookup() {
		return c.finishLookup(ctx, claim, result)
	}
	return true, c.storeOutcome(ctx, claim, result)
}

// canStart rechecks, just before fn or the lookup, what may have changed while claim was being written.
func (c *call) canStart(ctx context.Context, claim *claim) bool {
	if claim.isRerun() && !claim.isLookup() && !isInRepeatWindow(&c.request, &claim.record, c.db.now()) {
		return false
	}
	return ctx.Err() == nil
}

// handleClaimFailure returns the error of a call whose claim failed with err, or nil if the record must be
// read again.
func (c *call) handleClaimFailure(ctx context.Context, err error) error {
	if !errors.Is(err, driver.ErrConflict) {
		return newStoreError(ctx, c.key, err)
	}
	c.conflicted = true
	if conflict, ok := errors.AsType[*driver.Conflict](err); ok {
		c.knownEntry = &conflict.Found
	}
	return c.checkFlowOwnership(ctx)
}

// invokeOrStorePanic is invoke, but stores an outcome if fn panics or calls runtime.Goexit. It does not
// recover, so the panic continues with its stack.
func (c *call) invokeOrStorePanic(ctx context.Context, claim *claim) outcome {
	returned := false
	defer func() {
		switch {
		case returned:
		case claim.isLookup(): // the released claim reads as in doubt, as before
			c.event.Outcome = eventOutcomes[ErrInDoubt]
		default:
			err := c.storeOutcome(ctx, claim, classifyError(errPanicked, nil))
			c.event.Outcome = formatEventOutcome(err)
		}
	}()
	result := c.invoke(ctx, claim)
	returned = true
	return result
}

// invoke runs fn or the lookup under claim, and classifies what it returned.
func (c *call) invoke(ctx context.Context, claim *claim) outcome {
	start := c.db.startTimer()
	claim.running.Store(true)
	if c.worker != nil {
		c.worker.claim = claim
	}
	defer func() {
		claim.running.Store(false)
		c.event.Ran += c.db.stopTimer(start)
	}()
	ctx = context.WithValue(ctx, claimContextKey{}, claim)
	if !claim.isLookup() {
		return classifyResult(c.result, c.result.run(ctx), c.codec, claim.steps)
	}
	c.event.Lookups++
	claim.startedAt = c.db.now()
	return classifyResult(c.result, c.lookup.run(ctx, c.result), c.codec, nil)
}

// storeOutcome replaces claim with the outcome of its attempt, and returns the caller's error.
func (c *call) storeOutcome(ctx context.Context, claim *claim, result outcome) error {
	result = preserveInDoubt(result, claim.isRerun())
	if c.isFlow {
		summary, err := claim.steps.finishRun(context.WithoutCancel(ctx))
		if err != nil {
			return c.buildNotSavedError(claim, result, err)
		}
		result = finalizeFlow(result, summary)
	}
	result.callerErr = c.buildError(claim, result)
	if err := claim.complete(ctx, result); err != nil {
		return c.buildNotSavedError(claim, result, err)
	}
	return result.callerErr
}
