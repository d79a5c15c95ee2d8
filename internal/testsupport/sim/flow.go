package sim

import (
	"context"
	"errors"
	"slices"

	"github.com/idem/idem"
)

func (s *simulation[Tx]) callFlow(ctx context.Context, flow *callState, key idem.Key) (result, error) {
	s.model.recordCallStart(flow)
	return idem.Flow(ctx, key, flow.fingerprint, func(ctx context.Context, steps *idem.Steps) (result, error) {
		current := s.model.beginFn(ctx, flow)
		stepErr := s.runSteps(ctx, flow, steps)
		return s.endBody(ctx, current, stepErr)
	}, s.buildOptions(flow)...)
}

// planSteps returns the two steps of a flow's current run. Their keys are their names.
func planSteps(flow *callState) []callSpec {
	// Steps with different names have different fingerprints, or idem would take one for a renamed step.
	plan := []callSpec{{key: "a", fingerprint: 1}, {key: "b", fingerprint: 2}}
	if flow.parent != nil {
		plan = []callSpec{{key: "a", fingerprint: 3}, {key: "b", fingerprint: 4}}
	}
	switch flow.kind {
	case Mixed:
		plan[0].repeatable = true
		plan[1].kind = DoTx
	case Provider:
		plan[0].reconcile = true
	case Fallback:
		plan = []callSpec{{key: "card", fingerprint: 5}, {key: "wallet", fingerprint: 6}}
	case Nested:
		plan[0] = callSpec{key: "inner", fingerprint: 7, kind: Sequence}
	case Sequence:
		if flow.attempt.number%2 == 0 {
			slices.Reverse(plan)
		}
	}
	return plan
}

// runSteps runs the steps of a flow, and returns the error of the last, or of both if they are parallel.
func (s *simulation[Tx]) runSteps(ctx context.Context, flow *callState, steps *idem.Steps) error {
	token := idem.Token(ctx)
	runStep := func(ctx context.Context, spec callSpec) error {
		key := steps.Key(spec.key)
		spec.key = token + "/" + spec.key
		return s.runCall(ctx, &callState{callSpec: spec, process: flow.process, parent: flow}, key)
	}
	plan := planSteps(flow)
	if flow.kind != Parallel {
		err := runStep(ctx, plan[0])
		if hasFailed := err != nil; hasFailed == (flow.kind == Fallback) {
			return runStep(ctx, plan[1])
		}
		return err
	}

	var stepErrors [2]error
	var branches [2]*actor
	for i, spec := range plan {
		branches[i] = s.startActor(ctx, flow.process, "step "+spec.key, func(ctx context.Context) {
			suspend(ctx, beforeBranch, proceed)
			stepErrors[i] = runStep(ctx, spec)
		})
	}
	haveReturned := func() bool { return branches[0].hasReturned && branches[1].hasReturned }
	if suspendUntil(ctx, beforeJoin, haveReturned, proceed) == fail {
		return errFn
	}
	return errors.Join(stepErrors[:]...)
}

// endBody ends a flow's body. With the move proceed it returns stepErr; any other move ignores the steps.
func (s *simulation[Tx]) endBody(ctx context.Context, current *attempt, stepErr error) (result, error) {
	ending := suspend(ctx, beforeBodyReturns, append([]move{proceed}, allEndings...)...)
	final, isFinal := errors.AsType[*idem.FinalError](stepErr)
	switch {
	case ending != proceed:
		return s.endFn(current, ending)
	case stepErr == nil:
		return s.endFn(current, returnValue)
	case isFinal:
		s.model.endAttempt(current, returnFinal, final.Code)
	default:
		s.model.endAttempt(current, returnError, "")
	}
	return 0, stepErr
}
