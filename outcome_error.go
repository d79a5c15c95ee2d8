package idem

// This file turns the outcome of an attempt into the caller's error, and decides whether that is retryable.

import (
	"errors"
	"fmt"
	"time"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/encoding/record"
)

const resolveAdvice = "find out whether the effect happened, and call Resolve"

// buildError returns the caller's error, after result has replaced claim.
func (c *call) buildError(claim *claim, result outcome) error {
	switch {
	case result.state == Done:
		return nil
	case result.state == Failed:
		return &FinalError{Code: result.code, Message: result.message}
	case result.state == InDoubt && (!result.unstorable || c.isTx):
		return c.buildInDoubtError(&claim.record, result.message, result.err)
	}

	err := &keyError{key: c.key, cause: result.err, reason: result.message, unfinished: result.state == Unfinished}
	switch {
	case result.state == absent:
		err.kind = ErrNotDone
		err.advice = "nothing happened, so it is safe to retry"
	case result.unstorable:
		err.kind = ErrNotSaved
		err.advice = "correct the result, or call Resolve"
	default:
		err.kind = result.steps.blockerKind
		err.advice = "the flow is unfinished, and a retry runs only the remaining steps"
	}
	err.retryable = !result.unstorable && canStepsProgress(result)
	for _, stepErr := range result.steps.stepErrors {
		err.minDelay = max(err.minDelay, findRetryAfter(stepErr))
	}
	if errors.Is(err, ErrInDoubt) && !err.retryable {
		err.advice = "find out whether that step's effect happened, call Resolve for it, and retry the flow"
	}
	return err
}

// canStepsProgress reports whether a retry can get past the steps that kept a flow from ending with result.
// It is true for a call that is not a flow.
func canStepsProgress(result outcome) bool {
	steps := result.steps
	if result.bodyEnded && len(steps.stepErrors) == 0 && !errors.Is(steps.blockerKind, ErrInProgress) {
		return false // the body no longer requests the step that blocks the flow
	}
	for _, err := range steps.stepErrors {
		stepErr, ok := errors.AsType[*keyError](err)
		switch {
		case !ok: // a context's error
		case hasPermanentCause(stepErr):
			return false
		case stepErr.retryable, stepErr.requiresFlowRetry:
		case stepErr.isOutcomeUnknown() && !stepErr.unfinished && !errors.Is(steps.blockerKind, ErrInDoubt):
			// The step's record has been resolved or saved since.
		default:
			return false
		}
	}
	return true
}

// buildInDoubtError returns the error for rec, which is in doubt. Its advice is the remedy that applies to
// this call now. reason is the stored one, so that every caller gets the same message.
func (c *call) buildInDoubtError(rec *record.Record, reason string, cause error) *keyError {
	err := &keyError{key: c.key, kind: ErrInDoubt, cause: cause, reason: reason, retryable: true}
	now := c.db.now()
	switch decideInDoubtAction(&c.request, rec, now) {
	case actionExecute:
		err.advice = "the key is Repeatable, so a retry runs fn again"
		return err
	case actionReconcile:
		err.advice = "a retry runs the lookup of Reconcile"
		return err
	}

	err.retryable = false
	switch age := time.Duration(now - rec.Created); {
	case rec.Repeatable > 0 && c.repeatWindow <= 0 && age < rec.Repeatable:
		err.advice = "retry with the Repeatable option, which the first call had, or " + resolveAdvice
	case rec.Reconcilable:
		err.advice = "retry with the Reconcile option, which the last attempt had, or " + resolveAdvice
	case rec.Repeatable > 0:
		err.advice = "the Repeatable window has closed, so " + resolveAdvice
	default:
		err.advice = resolveAdvice
	}
	return err
}

// buildNotSavedError returns the caller's error, after replacing claim with result failed with storeErr.
func (c *call) buildNotSavedError(claim *claim, result outcome, storeErr error) error {
	err := &keyError{key: c.key, kind: ErrNotSaved, cause: result.err, reason: "fn succeeded"}
	if result.err != nil {
		err.reason = fmt.Sprintf("fn returned %q", result.message)
	}
	isConflict := errors.Is(storeErr, driver.ErrConflict)
	if isConflict {
		err.reason += ", but the key was resolved or taken over in the meantime"
		err.advice = "look it up, and compare the two outcomes"
	} else {
		err.isStoreFailure = true
		err.cause = errors.Join(storeErr, result.err)
		err.reason += fmt.Sprintf(", but the store failed: %v", storeErr)
		err.advice = "retry to find out what was stored"
	}

	// The caller of Do must get fn's value at once. A flow can be retried, and then finds out about its step.
	err.retryable = (c.isTx || c.isFlow) && !result.unstorable
	err.requiresFlowRetry = !err.retryable && !result.unstorable && (isConflict ||
		errors.Is(storeErr, driver.ErrUnavailable) ||
		decideInDoubtAction(&c.request, &claim.record, c.db.now()) != actionReportInDoubt)
	return err
}
