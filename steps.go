package idem

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// Steps creates the keys of a flow's steps, during one run of its body. It is safe for concurrent use.
type Steps struct {
	flow    *claim
	prefix  string          // of the steps' store keys
	depth   int             // 1 unless the flow is itself a step
	renames *renameDetector // nil unless the outermost flow is resumed

	mu           sync.Mutex
	states       map[string]stepState // by store key
	runningCount int
	hasRecords   bool                 // some step has a record, or may have one
	finished     bool                 // the body has returned
	finalErrors  map[*FinalError]bool // what steps have returned as stored failures
	failedIDs    []string             // steps that were allowed to start and returned no stored outcome
	blockedIDs   []string             // steps that were not allowed to start, in order
	reuseErr     error                // of the last step that was rejected because its name was in use
}

// stepState is what one run knows about one step.
type stepState struct {
	running  bool
	terminal bool  // it has returned a stored outcome
	failed   bool  // it is in failedIDs
	blocked  bool  // it is in blockedIDs
	err      error // of its last call, unless it is terminal
}

func newSteps(flow *claim) *Steps {
	key := flow.call.key
	steps := &Steps{
		flow:        flow,
		prefix:      key.buildStepPrefix(flow.record.Token),
		depth:       1,
		states:      make(map[string]stepState),
		finalErrors: make(map[*FinalError]bool),
	}
	if parent := key.steps; parent != nil {
		steps.depth += parent.depth
		steps.renames = parent.renames
	} else if flow.record.Attempts > 1 {
		steps.renames = newRenameDetector(flow)
	}
	return steps
}

// Key returns the key of the step with these parts, under the rules of [Scope.Key].
//
// The parts identify the step across retries and deploys: steps may be reordered or run in parallel, but
// not renamed. Each name can be used once in a run, so a loop puts its item in the parts. A step takes the
// scope's options, not those of the Flow call, and its record expires with the flow's.
func (s *Steps) Key(parts ...string) Key {
	if s == nil || s.flow == nil {
		return Key{}
	}
	key := s.flow.call.key.scope.newKey(s.prefix, parts)
	key.steps = s
	return key
}

// parent returns the run of the flow of which this flow is a step, or nil.
func (s *Steps) parent() *Steps { return s.flow.call.key.steps }

// flowID returns the store key of the flow, or "" if s is nil.
func (s *Steps) flowID() string {
	if s == nil {
		return ""
	}
	return s.flow.call.key.id
}

// beginStep registers step as running. Unless it fails, the caller must call endStep.
func (s *Steps) beginStep(step *call) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := s.states[step.key.id]
	switch {
	case s.finished:
		return &keyError{
			key:    step.key,
			kind:   ErrInvalid,
			reason: "the flow's body has returned",
			advice: "start steps only inside it",
		}
	case state.running || state.terminal:
		s.reuseErr = &keyError{
			key: step.key, kind: ErrInvalid, reason: "this run has already used the step's name",
			advice: "in a loop, put the item in the key",
		}
		return s.reuseErr
	}
	if blockingID := s.findBlockingStep(); blockingID != step.key.id && !state.failed {
		step.blockingStepID = blockingID
	}
	state.running = true
	s.states[step.key.id] = state
	s.runningCount++
	s.renames.markRequested(step.key.id, false)
	return nil
}

// findBlockingStep returns the store key of the step that needs a stored outcome before a new step may
// start, or "". Being blocked is not a stored outcome either, so blocked steps start in order.
func (s *Steps) findBlockingStep() string {
	s.failedIDs = s.skipTerminalSteps(s.failedIDs)
	s.blockedIDs = s.skipTerminalSteps(s.blockedIDs)
	switch {
	case len(s.failedIDs) > 0:
		return s.failedIDs[0]
	case len(s.blockedIDs) > 0:
		return s.blockedIDs[0]
	}
	return ""
}

func (s *Steps) skipTerminalSteps(ids []string) []string {
	for len(ids) > 0 && s.states[ids[0]].terminal {
		ids = ids[1:]
	}
	return ids
}

// endStep registers that step has returned *stepErr.
func (s *Steps) endStep(step *call, stepErr *error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	id, err := step.key.id, *stepErr
	state := s.states[id]
	finalErr, isFinal := err.(*FinalError) //nolint:errorlint // a call returns its stored failure unwrapped
	switch {
	case isFinal:
		state.terminal = true
		s.finalErrors[finalErr] = true
	case err == nil:
		state.terminal = true
	case step.blockingStepID == "" && !state.failed:
		state.failed = true
		s.failedIDs = append(s.failedIDs, id)
	case step.blockingStepID != "" && !state.blocked:
		state.blocked = true
		s.blockedIDs = append(s.blockedIDs, id)
	}
	if state.terminal || errors.Is(err, ErrInDoubt) || errors.Is(err, ErrCorrupt) {
		s.hasRecords = true
	}
	state.running = false
	if !state.terminal {
		state.err = err
	}
	s.states[id] = state
	if step.event.Replayed {
		s.renames.markRequested(id, true)
	}
	if !step.hasWriteInBackground { // otherwise its record can still change, so the flow must not end
		s.runningCount--
	}
}

// hasReturned reports whether a step of this run has returned finalErr.
func (s *Steps) hasReturned(finalErr *FinalError) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.finalErrors[finalErr]
}

// finishRun rejects further steps, and returns the state of all steps, including those of earlier runs.
// From then on only a step that is already running can be claimed, because earlier runs are fenced off.
func (s *Steps) finishRun(ctx context.Context) (stepSummary, error) {
	s.mu.Lock()
	s.finished = true
	hasRunningSteps := s.runningCount > 0
	hasRecords := s.hasRecords
	allTerminal := !hasRunningSteps && s.findBlockingStep() == ""
	var stepErrors []error
	for _, id := range slices.Concat(s.failedIDs, s.blockedIDs) {
		if state := s.states[id]; !state.terminal {
			stepErrors = append(stepErrors, state.err)
		}
	}
	if s.reuseErr != nil {
		stepErrors = append(stepErrors, s.reuseErr)
	}
	s.mu.Unlock()

	if allTerminal && s.flow.record.Attempts == 1 { // this run has seen every step
		return stepSummary{hasRecords: hasRecords, stepErrors: stepErrors}, nil
	}
	summary, err := s.flow.call.db.summarizeSteps(ctx, s.flow.call.key, s.flow.record.Token)
	summary.hasRecords = summary.hasRecords || hasRecords // a corrupt store can omit steps from a listing
	summary.stepErrors = stepErrors
	if hasRunningSteps && summary.blocker == "" {
		summary.blocker = "the body returned before its steps did"
		summary.blockerKind = ErrInProgress
	}
	return summary, err
}
