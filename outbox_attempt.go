package idem

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/encoding/record"
	"github.com/idem/idem/internal/outboxcore"
	"github.com/idem/idem/internal/queue"
)

// A worker is the part of a call that an outbox makes. Such a call has no fingerprint, because its input comes
// from the record. It neither waits nor retries, and it runs only if the operation is still in position.
type worker struct {
	entry    driver.Entry // the record, as the outbox has read it
	position record.Position
	policy   *RetryPolicy // nil if the call only replays the terminal entry

	// The call sets these fields.
	claim *claim // the last under which fn or the lookup has started
}

func (w *worker) buildOption() Option {
	return func(options *callOptions) {
		options.worker = w
		options.retry = nil
	}
}

// errOperationTaken ends a worker's call whose operation another caller has claimed or moved.
var errOperationTaken = errors.New("another caller has taken the operation")

// postponeOperation returns operation after an attempt by w has failed with err.
func (w *worker) postponeOperation(operation *record.Operation, err error, now int64) *record.Operation {
	if w.claim != nil {
		operation = closeAttempt(operation, w.claim.isLookup(), err)
	}
	return postponeOperation(operation, err, w.policy, w.policy.computeDelay(max(int(operation.Attempts), 1)), now)
}

func (o *outboxCore) Attempt(ctx context.Context, item queue.Item, handler outboxHandler) outboxcore.Report {
	key := Key{scope: o.scope, id: item.RecordKey}
	if err := o.db.beginCall(ctx, key); err != nil {
		return reportStoreError(err)
	}
	defer o.db.endCall()
	if err := o.db.flushPendingWrites(ctx, key); err != nil {
		return reportStoreError(err)
	}
	entry, err := o.db.store.Get(ctx, key.id)
	if err != nil {
		return reportStoreError(newStoreError(ctx, key, err))
	}
	current, decodeErr := o.db.decodeRecord(entry, 0)
	switch {
	case decodeErr != nil:
		return outboxcore.Report{Result: outboxcore.Ignored}
	case !isInPosition(current.Operation, item.Position):
		return o.handleStrayItem(ctx, key, item)
	case current.state() == Running:
		return outboxcore.Report{Result: outboxcore.Busy}
	}
	if err := o.checkAttemptLimits(key, &current); err != nil {
		return o.moveItem(ctx, key, item, func(operation *record.Operation, now int64) *record.Operation {
			return parkOperation(operation, err, now)
		})
	}

	w := &worker{entry: entry, position: item.Position, policy: &o.policy}
	inputErr, callErr := w.runHandler(ctx, key, current.Operation.Input, handler)
	if inputErr == nil {
		return o.finishAttempt(context.WithoutCancel(ctx), key, w, callErr)
	}
	if item.Position.Queue == record.QueueUndecodable {
		return outboxcore.Report{Result: outboxcore.Skipped}
	}
	return o.moveItem(ctx, key, item, func(operation *record.Operation, _ int64) *record.Operation {
		return moveOperation(operation, record.QueueUndecodable, o.db.newEnqueueTime()) // readers page by time
	})
}

// checkAttemptLimits returns why the operation of current gets no further attempt, if that is so.
func (o *outboxCore) checkAttemptLimits(key Key, current *recordSnapshot) error {
	limitErr := checkAttemptLimits(current.Operation, &o.policy)
	if limitErr == nil {
		return nil
	}
	err := &keyError{key: key, reason: limitErr.Error() + "; the last error: " + current.Error}
	if current.state() == InDoubt {
		err.kind = ErrInDoubt
	}
	return err
}

// runHandler decodes input and makes the call. A panic is logged and becomes the call's error.
func (w *worker) runHandler(
	ctx context.Context,
	key Key,
	input []byte,
	handler outboxHandler,
) (inputErr, callErr error) {
	defer func() {
		if value := recover(); value != nil {
			slog.ErrorContext(ctx, "idem: an outbox handler panicked",
				"key", key.String(), "panic", value, "stack", string(debug.Stack()))
			// If fn panicked, its outcome is stored. A lookup is repeated, and a panic before any claim is not.
			callErr = &keyError{
				key:       key,
				cause:     errPanicked,
				reason:    fmt.Sprint("panic: ", value),
				retryable: w.claim != nil,
			}
		}
	}()
	opts, call, err := handler(input)
	if err != nil {
		return err, nil
	}
	return nil, call(ctx, key, append(slices.Clip(opts), w.buildOption()))
}

// finishAttempt reports how the call of w ended, and postpones the operation unless the call has done that.
func (o *outboxCore) finishAttempt(ctx context.Context, key Key, w *worker, callErr error) outboxcore.Report {
	report := outboxcore.Report{HasRun: w.claim != nil, Err: callErr, MinDelay: findRetryAfter(callErr)}
	keyErr, isKeyError := errors.AsType[*keyError](callErr)
	switch {
	case callErr == nil, isFinalError(callErr):
		return outboxcore.Report{Result: outboxcore.Completed, HasRun: true}
	case errors.Is(callErr, errOperationTaken):
		return outboxcore.Report{Result: outboxcore.Busy}
	case !isKeyError, keyErr.isStoreFailure, keyErr.kind == ErrClosed: //nolint:errorlint // not those of steps
		report.Result = outboxcore.Busy
		return report
	case errors.Is(callErr, ErrNotSaved) && w.claim != nil && !w.claim.isCompleted.Load():
		// The claim has lapsed, and another caller has taken over the operation.
		return outboxcore.Report{Result: outboxcore.Busy, HasRun: true}
	}

	if w.claim == nil || !w.claim.isCompleted.Load() {
		item := queue.Item{RecordKey: key.id, Position: w.position}
		moved := o.moveItem(ctx, key, item, func(operation *record.Operation, now int64) *record.Operation {
			return w.postponeOperation(operation, callErr, now)
		})
		if moved.Result == outboxcore.Busy {
			return moved
		}
	}
	if keyErr.unfinished && keyErr.kind == ErrInDoubt && !IsRetryable(keyErr) { //nolint:errorlint // a bare sentinel
		o.requeueIfStepsResolved(ctx, key, w.claim)
	}
	isWaitingForMinAge := errors.Is(callErr, errMinAgeNotReached)
	if report.HasRun && !isWaitingForMinAge {
		report.Result = outboxcore.Failed
	}
	return report
}

// requeueIfStepsResolved covers a Resolve of the step in doubt just before its flow was parked, which found the
// flow running and so could not requeue it. After a failure, the flow needs attention until it is requeued.
func (o *outboxCore) requeueIfStepsResolved(ctx context.Context, key Key, flow *claim) {
	summary, err := o.db.summarizeSteps(ctx, key, flow.record.Token)
	if err == nil && !errors.Is(summary.blockerKind, ErrInDoubt) {
		_ = o.db.requeue(ctx, key)
	}
}

// moveItem replaces the operation of item with what move returns, unless it is running or has moved.
func (o *outboxCore) moveItem(
	ctx context.Context, key Key, item queue.Item, move func(operation *record.Operation, now int64) *record.Operation,
) outboxcore.Report {
	report := outboxcore.Report{Result: outboxcore.Skipped}
	err := o.db.updateRecord(ctx, key, func(current *recordSnapshot) (*record.Record, error) {
		switch {
		case !isInPosition(current.Operation, item.Position):
			return nil, nil
		case current.state() == Running:
			report.Result = outboxcore.Busy
			return nil, nil
		}
		return replaceOperation(current, move(current.Operation, current.readAt)), nil
	})
	if err != nil {
		return reportStoreError(err)
	}
	return report
}

// handleStrayItem handles an item that its record does not refer to. Usually the item has moved since it was
// listed. It may also belong to an attachment, or to a corrupt record that an operator has replaced.
func (o *outboxCore) handleStrayItem(ctx context.Context, key Key, item queue.Item) outboxcore.Report {
	removal := o.queues.PlanDelete(item)
	entry, err := o.db.store.Get(ctx, removal.Key)
	if err != nil || entry.Version == 0 {
		return reportSkippedOrError(err)
	}
	isStillAttached, err := o.db.adoptAttachment(ctx, key)
	if err != nil || isStillAttached {
		return outboxcore.Report{Result: outboxcore.Busy, Err: err}
	}
	current, err := o.db.loadRecord(ctx, key)
	if err != nil || isInPosition(current.Operation, item.Position) {
		return reportSkippedOrError(err)
	}

	item.Position.Version = uint64(entry.Version)
	writes, err := o.queues.PlanRemoval(ctx, item)
	if err == nil {
		check := driver.Write{Key: key.id, Op: driver.Check, Old: current.version}
		err = o.db.swapAndNotify(ctx, append(writes, check)...)
	}
	if errors.Is(err, driver.ErrConflict) {
		err = nil
	}
	return reportSkippedOrError(err)
}

func reportStoreError(err error) outboxcore.Report {
	return outboxcore.Report{Result: outboxcore.Busy, Err: err}
}

func reportSkippedOrError(err error) outboxcore.Report {
	if err != nil {
		return reportStoreError(err)
	}
	return outboxcore.Report{Result: outboxcore.Skipped}
}

// requeueEnclosingFlow lets the outermost flow of step continue, if that is an operation of an outbox.
func (db *DB) requeueEnclosingFlow(ctx context.Context, step Key, flowID string) error {
	key := Key{scope: step.scope, id: flowID}
	for key.isStep() {
		nested, err := db.loadRecord(ctx, key)
		if err != nil {
			return err
		}
		key.id = nested.Parent
	}
	if key.id == "" {
		return nil
	}
	if err := db.requeue(ctx, key); !errors.Is(err, ErrNotFound) && !errors.Is(err, ErrCorrupt) {
		return err
	}
	return nil
}
