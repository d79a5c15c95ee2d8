package idem

// This file holds the transitions that only a record with an outbox operation has. Like those in
// transition.go, they perform no I/O and read no clock.
//
//	absent              --Enqueue--> Pending
//	InDoubt, Unfinished --Enqueue--> the same state, with the operation
//	Pending  --claim--> Running, and from there as in transition.go, except that NotDone leads to Pending
//	Pending --Cancel--> Failed
//
// Apart from its record's state, an operation has a position in one queue. Two invariants are added:
//
//  7. A record has an operation if and only if a queue or a lane has its entry, because one swap changes both.
//     The swap that stores the outcome removes both, with the input.
//  8. An operation is claimed only when it is the first in its lane, and it stays first until it is terminal.

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/idem/idem/internal/encoding/record"
)

// maxOpenAttempts is how many attempts in a row may end with their process before the operation is parked.
const maxOpenAttempts = 10

// buildPendingRecord returns the record of a key that is enqueued before any call, without its operation.
func buildPendingRecord(req *request, token uuid.UUID, now int64) record.Record {
	return record.Record{
		State:       record.Pending,
		Algorithm:   req.fingerprint.Version,
		Fingerprint: req.fingerprint.Hash,
		Token:       token,
		Created:     now,
		Updated:     now,
		Retention:   req.retention,
		Note:        req.note,
	}
}

// buildFirstPosition returns the position in which operation waits for its first attempt.
func buildFirstPosition(operation *record.Operation) record.Position {
	position := operation.Position
	position.Queue = record.QueueReady
	position.Time = operation.EnqueuedAt
	if operation.RunAt != 0 {
		position.Queue = record.QueueScheduled
		position.Time = operation.RunAt
	}
	return position
}

// findDueTime returns when operation is or was due, unless it is parked.
func findDueTime(operation *record.Operation) int64 {
	if operation.Position.Queue == record.QueueArrivals {
		return buildFirstPosition(operation).Time
	}
	return operation.Position.Time
}

// countAttempt returns operation, which may be nil, as a claim of req stores it. An attempt is counted before
// it runs, so that one that ends its process is counted too.
func countAttempt(req *request, operation *record.Operation) *record.Operation {
	if req.worker == nil {
		return operation
	}
	counted := *operation
	counted.Attempts++
	counted.OpenAttempts++
	return &counted
}

// closeAttempt returns operation after a worker's attempt has ended with err. A lookup says nothing about whether
// fn ends its process, so it takes back only its own count.
func closeAttempt(operation *record.Operation, isLookup bool, err error) *record.Operation {
	closed := *operation
	if isLookup && errors.Is(err, errMinAgeNotReached) { // nothing has failed, so it does not count toward MaxAttempts
		closed.Attempts = max(operation.Attempts-1, 0)
	}
	closed.OpenAttempts = 0
	if isLookup {
		closed.OpenAttempts = max(operation.OpenAttempts-1, 0)
	}
	return &closed
}

// checkAttemptLimits returns an error if workers must make no further attempt at operation.
func checkAttemptLimits(operation *record.Operation, policy *RetryPolicy) error {
	switch {
	case operation.OpenAttempts >= maxOpenAttempts:
		return fmt.Errorf("%d attempts in a row ended with their process", operation.OpenAttempts)
	case policy.MaxAttempts > 0 && operation.Attempts >= int64(policy.MaxAttempts):
		return fmt.Errorf("MaxAttempts (%d) is reached", policy.MaxAttempts)
	}
	return nil
}

// postponeOperation returns operation after a worker's attempt has failed with err: due again after backoff,
// or parked for an operator.
func postponeOperation(
	operation *record.Operation, err error, policy *RetryPolicy, backoff time.Duration, now int64,
) *record.Operation {
	if !IsRetryable(err) && !errors.Is(err, ErrClosed) { // a closed DB is permanent only for this process
		return parkOperation(operation, err, now)
	}
	if limitErr := checkAttemptLimits(operation, policy); limitErr != nil {
		parked := parkOperation(operation, err, now)
		parked.Attention = truncateText(limitErr.Error() + "; the last error: " + parked.Attention)
		return parked
	}
	return moveOperation(operation, record.QueueBackoff, addSaturating(now, max(backoff, findRetryAfter(err))))
}

// attentionKinds are the errors that a stored reason for attention can match. Their order is stored.
var attentionKinds = []error{ErrNotDone, ErrInDoubt, ErrNotSaved, ErrMismatch, ErrResultType, ErrInvalid, ErrCorrupt}

// parkOperation returns operation as needing attention because of cause.
func parkOperation(operation *record.Operation, cause error, now int64) *record.Operation {
	parked := moveOperation(operation, record.QueueAttention, now)
	parked.Attention = truncateText(describeAttention(cause))
	for index, kind := range attentionKinds {
		if errors.Is(cause, kind) {
			parked.AttentionKinds |= 1 << index
		}
	}
	return parked
}

// describeAttention returns the message of cause, with the advice that applies now that workers have stopped.
func describeAttention(cause error) string {
	if keyErr, ok := cause.(*keyError); ok && !errors.Is(cause, ErrInDoubt) { //nolint:errorlint // only the outermost
		return keyErr.formatAsCause() + "; correct the cause, and call RetryNow"
	}
	return cause.Error()
}

// A storedAttention is the cause with which parkOperation was called, as far as it is stored.
type storedAttention struct {
	message string
	kinds   int64
}

func (e *storedAttention) Error() string { return e.message }

func (e *storedAttention) Is(target error) bool {
	index := slices.Index(attentionKinds, target)
	return index >= 0 && e.kinds&(1<<index) != 0
}

// isParked reports whether workers have set operation aside.
func isParked(operation *record.Operation) bool {
	return operation.Position.Queue == record.QueueAttention || operation.Position.Queue == record.QueueUndecodable
}

// isPostponed reports whether operation is backing off or parked, which requeueOperation ends.
func isPostponed(operation *record.Operation) bool {
	return operation.Position.Queue == record.QueueBackoff || operation.Position.Queue == record.QueueAttention
}

// isRequeueable reports whether current has an operation that is postponed, or whose last attempt ended with its
// process. The latter may be out of attempts although no worker has parked it yet.
func isRequeueable(current *recordSnapshot) bool {
	operation := current.Operation
	return operation != nil && current.state() != Running && (isPostponed(operation) || operation.OpenAttempts > 0)
}

// requeueOperation returns operation with no failed attempts, and due now unless it still waits for its first
// attempt.
func requeueOperation(operation *record.Operation, now int64) *record.Operation {
	requeued := new(*operation)
	if isPostponed(operation) {
		requeued = moveOperation(operation, record.QueueReady, now)
	}
	requeued.Attempts = 0
	requeued.OpenAttempts = 0
	return requeued
}

// moveOperation returns operation in queue, at this time, with no reason for attention.
func moveOperation(operation *record.Operation, queue record.Queue, time int64) *record.Operation {
	moved := *operation
	moved.Position.Queue = queue
	moved.Position.Time = time
	moved.Attention = ""
	moved.AttentionKinds = 0
	return &moved
}

// completeOperation adjusts rec, which has an operation and has just been given the state of an outcome.
func completeOperation(rec record.Record, now int64) record.Record {
	switch state := State(rec.State); {
	case state.isTerminal():
		rec.Created = findCreationTime(&rec)
		rec.Operation = nil
	case state == absent: // nothing has happened, so the operation keeps its token and waits for another attempt
		rec.State = record.Pending
		rec.Owner = ""
		rec.Repeatable = 0
		rec.Reconcilable = false
		rec.AttemptEnded = 0
		if rec.Operation.Attention != "" {
			rec.Operation = requeueOperation(rec.Operation, now)
		}
	}
	return rec
}

// findCreationTime returns when the key of rec was first claimed or enqueued.
func findCreationTime(rec *record.Record) int64 {
	if rec.Operation == nil {
		return rec.Created
	}
	return min(rec.Created, rec.Operation.EnqueuedAt)
}

// buildAdoptedRecord returns current, which is absent, in doubt or unfinished, with the operation of attached.
// attached was enqueued while a call was running.
func buildAdoptedRecord(current *recordSnapshot, attached *record.Record) record.Record {
	if current.state() != absent {
		adopted := buildRevertedRecord(current)
		adopted.Operation = attached.Operation
		return adopted
	}
	adopted := *attached
	if time.Duration(current.readAt-attached.Updated) >= attached.Retention {
		adopted.State = record.InDoubt
		adopted.Error = "the call that was running when the key was enqueued either was not done, " +
			"or completed and has expired"
	}
	return adopted
}

// buildReleasedRecord returns the pending record that replaces released, whose call was not done, with the operation
// of attached. It continues the count of attempts, by which a late owner recognizes its own.
func buildReleasedRecord(released *record.Record, attached record.Record) *record.Record {
	attached.Attempts = released.Attempts
	return &attached
}

// checkCancelable returns an error unless current is pending, so that no effect can have happened.
func checkCancelable(key Key, current *recordSnapshot) error {
	switch current.state() {
	case Pending:
		return nil
	case absent:
		return newNotFoundError(key)
	case Running:
		return &keyError{
			key: key, kind: ErrInProgress, reason: "the operation is running, so it cannot be canceled now",
			retryable: true,
		}
	}
	return &keyError{
		key: key, kind: ErrInvalid,
		reason: fmt.Sprintf("the operation is %v, and only a pending one can be canceled", current.state()),
	}
}
