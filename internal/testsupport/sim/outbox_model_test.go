package sim

// This file models the guarantees of an outbox, which docs/guarantees.md numbers 8 to 11. It knows what callers
// and handlers have observed, and reads only the state of a record from the store.

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/idem/idem"
)

// An operationSpec is the input of an operation. Its Name is its key.
type operationSpec struct {
	Name      string
	Group     string // the ordering key
	IsDelayed bool   // it is enqueued with RunAt
	Revision  int    // distinguishes inputs that have one key
}

// An operationState is what the model knows about one key.
type operationState struct {
	spec           operationSpec // once the operation is acknowledged, with the acknowledged Revision
	isSubmitted    bool          // an enqueue has begun
	isAcknowledged bool          // an enqueue has returned nil
	predecessors   []string      // those with its ordering key that were acknowledged before it was submitted

	token      string // of its ordered runs; empty until the first
	isCanceled bool   // Cancel has returned nil

	// The outcomes that some handler, lookup, Resolve or Cancel has proposed.
	mayBeDone, mayHaveFailed, mayBeCanceled bool

	attempts []*effectAttempt
}

// An effectAttempt is one execution of a handler, or of a step of a flow.
type effectAttempt struct {
	step         string // empty for a handler
	revision     int
	ending       move // empty while it runs
	releaseCount int  // how often an operator or a lookup has declared that it had no effect
	isHeld       bool
}

func (a *effectAttempt) mayHaveEffect() bool { return a.ending != returnNotDone && a.releaseCount == 0 }

// An outboxModel adds the operations to a model, whose lock guards them.
type outboxModel struct {
	*model
	settings   outboxSettings
	runAt      time.Time // of the delayed operations
	operations []*operationState
	observer   *idem.Scope // reads the store without being scheduled
}

func (m *outboxModel) findOperation(name string) *operationState {
	index := slices.IndexFunc(m.operations, func(operation *operationState) bool { return operation.spec.Name == name })
	return m.operations[index]
}

// lookUp returns the record of the key name, or the zero Record.
func (m *outboxModel) lookUp(name string) idem.Record {
	record, err := m.observer.Key(name).Lookup(context.Background())
	if err != nil && !errors.Is(err, idem.ErrNotFound) {
		m.reportViolation("Lookup of %s failed: %v", name, err)
	}
	return record
}

func (m *outboxModel) isTerminal(name string) bool {
	state := m.lookUp(name).State
	return state == idem.Done || state == idem.Failed
}

// isInDoubt reports whether the record of the key name, or one of its steps, is in doubt.
func (m *outboxModel) isInDoubt(name string) bool {
	return findRecordToResolve(m.lookUp(name)).State == idem.InDoubt
}

// findRecordToResolve returns the step of record that is in doubt or, if there is none, record.
func findRecordToResolve(record idem.Record) idem.Record {
	for step, err := range record.Steps(context.Background()) {
		if err == nil && step.State == idem.InDoubt {
			return step
		}
	}
	return record
}

func (m *outboxModel) beginEnqueue(spec operationSpec) {
	m.mu.Lock()
	defer m.mu.Unlock()
	operation := m.findOperation(spec.Name)
	if operation.isSubmitted {
		return
	}
	operation.isSubmitted = true
	for _, other := range m.operations {
		if other.isAcknowledged && spec.Group != "" && other.spec.Group == spec.Group {
			operation.predecessors = append(operation.predecessors, other.spec.Name)
		}
	}
}

func (m *outboxModel) acknowledgeEnqueue(spec operationSpec) {
	m.mu.Lock()
	defer m.mu.Unlock()
	operation := m.findOperation(spec.Name)
	if operation.isAcknowledged && operation.spec != spec {
		m.reportViolation("9: two inputs were acknowledged for %s", spec.Name)
	}
	operation.isAcknowledged = true
	operation.spec = spec
}

// isAcknowledged reports whether an enqueue of the key name has returned nil.
func (m *outboxModel) isAcknowledged(name string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.findOperation(name).isAcknowledged
}

// isDirectCallOrdered reports whether a direct call that starts now must respect order and RunAt. It need not if
// it continues a direct call that began before the enqueue.
func (m *outboxModel) isDirectCallOrdered(name string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	record := m.lookUp(name)
	return m.findOperation(name).isAcknowledged && (record.IsEnqueued || record.Version == 0)
}

// beginRun checks that the handler or the flow's body may start for spec.
func (m *outboxModel) beginRun(spec operationSpec, token string, isOrdered bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	operation := m.findOperation(spec.Name)
	if operation.isCanceled || m.isTerminal(spec.Name) {
		m.reportViolation("8: %s started although it is canceled or terminal", spec.Name)
	}
	if !isOrdered {
		return
	}
	if operation.isAcknowledged && operation.spec != spec {
		m.reportViolation("9: %s started with another input than the acknowledged one", spec.Name)
	}
	if operation.token != "" && operation.token != token {
		m.reportViolation("9: the token of %s changed", spec.Name)
	}
	m.markReached("a second run", operation.token != "")
	m.markReached("a run after a predecessor", len(operation.predecessors) > 0)
	operation.token = token
	m.checkOrder(operation)
}

func (m *outboxModel) checkOrder(operation *operationState) {
	spec := operation.spec
	if spec.IsDelayed && time.Now().Before(m.runAt) {
		m.reportViolation("10: %s started before its RunAt", spec.Name)
	}
	for _, other := range m.operations {
		hasStartedInGroup := spec.Group != "" && other.spec.Group == spec.Group && other.token != ""
		mustBeTerminal := hasStartedInGroup || slices.Contains(operation.predecessors, other.spec.Name)
		if other != operation && mustBeTerminal && !m.isTerminal(other.spec.Name) {
			m.reportViolation("10: %s started before %s was terminal", spec.Name, other.spec.Name)
		}
	}
}

// beginEffect checks that the handler, or the step, may be executed for spec.
func (m *outboxModel) beginEffect(spec operationSpec, step string) *effectAttempt {
	m.mu.Lock()
	defer m.mu.Unlock()
	operation := m.findOperation(spec.Name)
	for _, earlier := range operation.listAttempts(step) {
		if earlier.isHeld && earlier.ending == "" {
			m.reportViolation("8: %s %s started while another attempt holds its claim", spec.Name, step)
		}
		if earlier.mayHaveEffect() && m.settings.recovery != recoverByRepeating {
			m.reportViolation("8: %s %s started although an earlier attempt may have had the effect", spec.Name, step)
		}
	}
	current := &effectAttempt{step: step, revision: spec.Revision, isHeld: true}
	operation.attempts = append(operation.attempts, current)
	return current
}

func (o *operationState) listAttempts(step string) []*effectAttempt {
	return slices.DeleteFunc(slices.Clone(o.attempts), func(a *effectAttempt) bool { return a.step != step })
}

func (m *outboxModel) endEffect(name string, current *effectAttempt, ending move) {
	m.mu.Lock()
	current.ending = ending
	m.mu.Unlock()
	m.proposeOutcome(name, current.step, ending)
}

// proposeOutcome records that the operation, or its step, may be given the outcome that ending stands for.
func (m *outboxModel) proposeOutcome(name, step string, ending move) {
	m.mu.Lock()
	defer m.mu.Unlock()
	operation := m.findOperation(name)
	operation.mayBeDone = operation.mayBeDone || ending == returnValue && step == ""
	operation.mayHaveFailed = operation.mayHaveFailed || ending == returnFinal
}

// listPossibleEffects returns the attempts at the operation, or its step, that may have had the effect.
func (m *outboxModel) listPossibleEffects(name, step string) []*effectAttempt {
	m.mu.Lock()
	defer m.mu.Unlock()
	attempts := m.findOperation(name).listAttempts(step)
	return slices.DeleteFunc(attempts, func(a *effectAttempt) bool { return a.ending == returnNotDone })
}

// addReleases adds count to the declarations that attempts had no effect.
func (m *outboxModel) addReleases(attempts []*effectAttempt, count int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, released := range attempts {
		released.releaseCount += count
	}
}

func (m *outboxModel) beginCancel(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.findOperation(name).mayBeCanceled = true
}

func (m *outboxModel) acknowledgeCancel(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	operation := m.findOperation(name)
	operation.isCanceled = true
	m.markReached("a cancellation", true)
	if slices.ContainsFunc(operation.attempts, (*effectAttempt).mayHaveEffect) {
		m.reportViolation("8: %s was canceled although it may have had its effect", name)
	}
}

// checkError reports a violation unless err is nil or one of expected, or the task has met a fault.
func (m *outboxModel) checkError(ctx context.Context, err error, expected ...error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	isExpected := slices.ContainsFunc(append(expected, errStore, errUnavailable, context.Canceled),
		func(target error) bool { return errors.Is(err, target) })
	if a := findActor(ctx); err != nil && !isExpected && (a == nil || !a.process.hasCrashed) {
		m.reportViolation("unexpected error: %v", err)
	}
}

// checkOutcome checks what Wait has returned for a terminal operation.
func (m *outboxModel) checkOutcome(operation *operationState, err error, isCanceled bool) {
	isProposed := operation.mayHaveFailed && errors.As(err, new(*idem.FinalError))
	switch {
	case err == nil:
		isProposed = operation.mayBeDone
	case isCanceled:
		isProposed = operation.mayBeCanceled
	}
	if !isProposed || operation.isCanceled && !isCanceled {
		m.reportViolation("9: %s has an outcome that nobody produced: %v", operation.spec.Name, err)
	}
	hasOtherInput := func(a *effectAttempt) bool { return a.mayHaveEffect() && a.revision != operation.spec.Revision }
	if operation.isAcknowledged && slices.ContainsFunc(operation.attempts, hasOtherInput) {
		m.reportViolation("9: %s was executed with another input than the acknowledged one", operation.spec.Name)
	}
}
