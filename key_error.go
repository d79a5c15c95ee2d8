package idem

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// A keyError is an error that idem returns about a key. It has no Unwrap method, so that neither findMarker
// nor errors.Is finds the outcome of an inner call through it. Is and As pass everything else to the cause.
type keyError struct {
	key            Key
	kind           error  // one of the exported sentinels, or nil
	cause          error  // may be nil
	reason         string // what happened
	advice         string // what the caller can do about it; may be empty
	unfinished     bool   // the call was a flow, which is now Unfinished
	isStoreFailure bool   // the call's own read or write failed

	retryable         bool          // a retry can get further, unless the error has a permanent cause
	requiresFlowRetry bool          // the call was a step, and only a retry of its flow can get further
	minDelay          time.Duration // before a retry can get further
}

func (e *keyError) Error() string {
	prefix := "idem"
	if e.kind != nil {
		prefix = e.kind.Error()
	}
	return prefix + ": " + e.formatDetails(true)
}

// formatAsCause returns the message for use inside a flow's error, which has its own kind and advice. An
// invalid call keeps its advice, because no retry corrects it.
func (e *keyError) formatAsCause() string { return e.formatDetails(errors.Is(e.kind, ErrInvalid)) }

func (e *keyError) formatDetails(withAdvice bool) string {
	details := e.key.describe() + ": " + e.reason
	if withAdvice && e.advice != "" {
		details += "; " + e.advice
	}
	return details
}

func (e *keyError) Is(target error) bool {
	switch target {
	case e.kind:
		return true
	case ErrNotDone, ErrInDoubt, ErrNotSaved:
		return false
	}
	switch target.(type) {
	case *finalMarker: // a failure that was not stored must not match a sentinel for the stored outcome
		return false
	case *FinalError: // nor must another key's, although it is still the error that fn returned
		return target == e.cause
	}
	return errors.Is(e.cause, target)
}

func (e *keyError) As(target any) bool {
	_, isFinalTarget := target.(**FinalError) // a keyError is never a stored outcome
	return !isFinalTarget && errors.As(e.cause, target)
}

// isOutcomeUnknown reports whether the effect may or may not have happened.
func (e *keyError) isOutcomeUnknown() bool {
	return errors.Is(e, ErrInDoubt) || errors.Is(e, ErrNotSaved)
}

// describesRecord reports whether e shows that no earlier attempt of the call is in doubt any longer, given
// that its own outcome is known.
func (e *keyError) describesRecord() bool {
	return e.unfinished && e.kind == nil || slices.Contains([]error{ErrNotDone, ErrMismatch, ErrResultType}, e.kind)
}

// withLaterError returns a copy of e that also matches and describes later.
func (e *keyError) withLaterError(later error) *keyError {
	combined := *e
	combined.cause = errors.Join(e.cause, later)
	description := later.Error()
	if laterKeyErr, ok := errors.AsType[*keyError](later); ok {
		description = laterKeyErr.reason
	}
	combined.reason += "; then: " + description
	return &combined
}

var errPanicked = errors.New("fn panicked or called runtime.Goexit")

func newInvalidError(key Key, cause error) error {
	return &keyError{key: key, kind: ErrInvalid, cause: cause, reason: cause.Error()}
}

func newReentrancyError(key Key) error {
	return &keyError{
		key: key, kind: ErrInvalid, reason: "the key is used inside its own fn, which would deadlock",
		advice: "give the inner call a key of its own",
	}
}

func newInProgressError(key Key, maxWait time.Duration) error {
	return &keyError{
		key: key, kind: ErrInProgress,
		reason: fmt.Sprintf("another call is still running, or the operation is not due, after %v", maxWait),
		advice: "retry to get its result", retryable: true,
	}
}

func newNotFoundError(key Key) error {
	return &keyError{key: key, kind: ErrNotFound, reason: "the key has no record"}
}

func newStaleError(key Key) error {
	return &keyError{
		key: key, kind: ErrStale, reason: "the record changed after it was read", advice: "look it up again",
		retryable: true,
	}
}

// newStoreError returns the error of a call that failed to read or claim key.
func newStoreError(ctx context.Context, key Key, err error) error {
	if errors.Is(err, ctx.Err()) {
		return err // the store may have added why it was still waiting
	}
	return &keyError{key: key, cause: err, reason: err.Error(), retryable: true, isStoreFailure: true}
}

// newRejectionError returns the error for one of the actions that reject a call.
func newRejectionError(key Key, rejection action, current *recordSnapshot) error {
	switch rejection {
	case actionRejectFingerprint:
		return &keyError{
			key: key, kind: ErrMismatch, reason: "the key was first used with another fingerprint",
			advice: "repeat that request, or use a new key for a new request",
		}
	case actionRejectTx:
		return &keyError{
			key: key, kind: ErrMismatch, reason: "the key is enqueued in an outbox, so DoTx cannot use it",
			advice: "give each its own scope",
		}
	case actionYield:
		return &keyError{key: key, kind: ErrInProgress, cause: errOperationTaken, reason: errOperationTaken.Error()}
	case actionRejectKind:
		return &keyError{
			key: key, kind: ErrMismatch, reason: "the key is used both for a Flow and for a single call",
			advice: "give each its own scope",
		}
	}
	return &keyError{
		key: key, advice: "upgrade this program",
		reason: fmt.Sprintf("the fingerprint has hash version %d, from a newer version of idem", current.Algorithm),
	}
}
