package idem

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"

	"github.com/idem/idem/driver"
)

// Flow is [Do] for an operation with several effects. Each effect is a step: a Do, [DoTx] or Flow on a key
// from steps. The body, fn, has no effects of its own, so after an error or a crash a retry runs it from
// the start. Completed steps replay, and only the remaining ones run.
//
// A value or a [Final] error, including that of a step, ends the flow, and the body never runs again.
// After any other error the flow is Unfinished and keeps its fingerprint; or, if no step has a record, the
// key is released and the error is [ErrNotDone]. While a step is in doubt the flow cannot end, and returns
// [ErrInDoubt] whatever the body returned.
//
// The body may branch only on stored outcomes: values and [FinalError]s. Once a step has returned without
// one, this run starts no other new step until that step has been retried and has an outcome. The body
// must wait for the steps that it starts. A step that appears to have been renamed since an earlier run
// returns [ErrMismatch]; see [DistinctStep].
func Flow[T any](
	ctx context.Context, key Key, fingerprint any, fn func(context.Context, *Steps) (T, error), opts ...Option,
) (T, error) {
	result := new(resultOf[T])
	if fn != nil {
		result.fn = func(ctx context.Context) (T, error) { return fn(ctx, findEnclosingClaim(ctx).steps) }
	}
	c := &call{key: key, result: result, isFlow: true}
	return result.selectReturnValue(c.run(ctx, fingerprint, opts))
}

// maxFlowDepth limits how deeply flows may be nested as steps of each other.
const maxFlowDepth = 1000

// validateStep rejects a step that is called outside its flow or nested too deeply. It also rejects one
// that the body of a nested flow starts, because that body could use it as a fallback without being blocked.
func (c *call) validateStep() error {
	steps := c.key.steps
	switch {
	case steps == nil && c.key.isStep():
		return &keyError{
			key:    c.key,
			kind:   ErrInvalid,
			reason: "a step runs only inside its flow",
			advice: "get its key from Steps.Key",
		}
	case steps == nil:
		return nil
	case c.isFlow && steps.depth >= maxFlowDepth:
		return &keyError{
			key: c.key, kind: ErrInvalid, reason: fmt.Sprintf("flows are nested more than %d deep", maxFlowDepth),
			advice: "replace the recursion with a loop",
		}
	}
	innermost := c.parent.findRunning(func(enclosing *claim) bool {
		return enclosing == steps.flow || enclosing.call.isFlow && enclosing.call.key.steps == steps
	})
	if innermost != nil && innermost != steps.flow {
		return &keyError{
			key: c.key, kind: ErrInvalid, reason: "the step is started inside a nested flow",
			advice: "get its key from that flow's Steps",
		}
	}
	return nil
}

// checkStepMayStart returns an error if c is a step with no record that this run of its flow must not start.
func (c *call) checkStepMayStart(ctx context.Context, current *recordSnapshot) error {
	if c.key.steps == nil || current.state() != absent {
		return nil
	}
	if c.blockingStepID != "" {
		return &keyError{
			key:               c.key,
			kind:              ErrNotDone,
			advice:            "retry that step or the flow",
			retryable:         true,
			requiresFlowRetry: true,
			reason: fmt.Sprintf(
				"not started: step %q has no stored outcome",
				formatStepName(c.blockingStepID),
			),
		}
	}
	return c.key.steps.renames.checkNewStep(ctx, c)
}

// checkFlowOwnership returns an error if c is a step and another caller has taken over an enclosing flow.
func (c *call) checkFlowOwnership(ctx context.Context) error {
	for steps := c.key.steps; steps != nil; steps = steps.parent() {
		flowKey := steps.flow.call.key
		current, err := c.db.loadRecord(ctx, flowKey)
		if err != nil {
			return err
		}
		if current.version != steps.flow.version {
			return &keyError{
				key: c.key, kind: ErrStale, advice: "retry the flow", retryable: true, requiresFlowRetry: true,
				reason: fmt.Sprintf("not started: this run no longer owns flow %s", flowKey),
			}
		}
	}
	return nil
}

// A stepSummary is the combined state of the steps of a flow.
type stepSummary struct {
	hasRecords  bool    // some step has a record, or may have one
	blocker     string  // describes a step that is not terminal, if there is one
	blockerKind error   // ErrInDoubt if a step is in doubt, else ErrInProgress if one is running
	stepErrors  []error // of the steps that this run requested and that have no stored outcome
}

// summarizeSteps reads the steps of the flow with this key and token, and those of its unfinished nested
// flows.
func (db *DB) summarizeSteps(ctx context.Context, flowKey Key, token uuid.UUID) (stepSummary, error) {
	var summary stepSummary
	query := driver.Query{Prefix: flowKey.buildStepPrefix(token), PinnedOnly: true}
	for entry, err := range listEntries(ctx, query, db.store.List) {
		if err != nil {
			return summary, err
		}
		step, err := db.summarizeStep(ctx, Key{scope: flowKey.scope, id: entry.Key}, entry)
		if err != nil || errors.Is(step.blockerKind, ErrInDoubt) {
			return step, err
		}
		summary.hasRecords = true
		if step.blocker != "" && summary.blockerKind == nil {
			summary = step
		}
	}
	return summary, nil
}

// summarizeStep returns the summary of a flow whose only step is entry.
func (db *DB) summarizeStep(ctx context.Context, key Key, entry driver.Entry) (stepSummary, error) {
	summary := stepSummary{hasRecords: true}
	step, err := db.decodeRecord(entry, 0)
	if err != nil {
		return summary, fmt.Errorf("reading step %s: %w", key, err)
	}
	if step.state().isTerminal() {
		return summary, nil
	}
	summary.blocker = fmt.Sprintf("step %s is %v", key, step.state())
	switch step.state() {
	case InDoubt:
		summary.blockerKind = ErrInDoubt
	case Running:
		summary.blockerKind = ErrInProgress
	default:
		nested, err := db.summarizeSteps(ctx, key, step.Token)
		if err != nil || errors.Is(nested.blockerKind, ErrInDoubt) {
			return nested, err
		}
	}
	return summary, nil
}
