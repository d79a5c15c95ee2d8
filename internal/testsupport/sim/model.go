package sim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/idem/idem"
)

// The model observes only what an application can: each entry of fn or lookup with its token, how that
// ended, and what calls and Resolve return. The number in a violation is that of the property in
// docs/guarantees.md. Its text contains nothing random, so that rapid can shrink the schedule.
type model struct {
	mu                 sync.Mutex
	generations        []*keyGeneration
	currentGenerations map[string]*keyGeneration // by key
	reconcilableKeys   map[string]bool           // by top-level key: all its calls were equal and had Reconcile
	txAttempts         []*attempt
	lastID             int
	hadFault           bool  // something has happened that can leave a key in doubt
	violation          error // the first
	reachedStates      map[string]bool
}

func newModel() *model {
	return &model{
		currentGenerations: make(map[string]*keyGeneration),
		reconcilableKeys:   make(map[string]bool),
		reachedStates:      make(map[string]bool),
	}
}

func (m *model) reportViolation(format string, args ...any) {
	if m.violation == nil {
		m.violation = fmt.Errorf(format, args...)
	}
}

// markReached records the states that a schedule has covered.
func (m *model) markReached(state string, isReached bool) {
	if isReached {
		m.reachedStates[state] = true
	}
}

func (m *model) newID() string {
	m.lastID++
	return strconv.Itoa(m.lastID)
}

// mustBeRetained reports whether treating the key of generation as absent, other than after its expiry,
// could repeat an effect or change an outcome.
func (m *model) mustBeRetained(generation *keyGeneration) bool {
	hasPossibleEffect := generation.possibleEffectCount > 0 && generation.releaseCount == 0
	return generation.outcome != "" || generation.isClaimed() || hasPossibleEffect ||
		slices.ContainsFunc(m.listSteps(generation), m.mustBeRetained)
}

// isUnresolved reports whether generation must be retained, but nothing has tried to store an outcome.
func (m *model) isUnresolved(generation *keyGeneration) bool {
	return m.mustBeRetained(generation) && len(generation.proposedOutcomes) == 0
}

func (m *model) listSteps(flow *keyGeneration) []*keyGeneration {
	return slices.DeleteFunc(slices.Clone(m.generations), func(step *keyGeneration) bool {
		return step.isReplaced || !strings.HasPrefix(step.key, flow.token+"/")
	})
}

// findOrBeginGeneration returns the generation that has token, which begins now if the token is new.
func (m *model) findOrBeginGeneration(key, token string, isFlow bool) *keyGeneration {
	if index := slices.IndexFunc(m.generations, func(g *keyGeneration) bool { return g.token == token }); index >= 0 {
		return m.generations[index]
	}
	if previous := m.currentGenerations[key]; previous != nil {
		previous.isReplaced = true
		previous.hadExpired = previous.mayHaveExpired()
		if m.mustBeRetained(previous) && !previous.hadExpired {
			m.reportViolation("1: a key was treated as absent, although it is running or may have had its effect")
		}
		m.markReached("a key reused after expiry", previous.hadExpired)
	}
	generation := &keyGeneration{key: key, token: token, isFlow: isFlow, proposedOutcomes: make(map[string]bool)}
	m.generations = append(m.generations, generation)
	m.currentGenerations[key] = generation
	return generation
}

func (m *model) recordCallStart(call *callState) {
	m.mu.Lock()
	defer m.mu.Unlock()
	call.startedAt = time.Now()
	if generation := m.currentGenerations[call.key]; generation != nil && generation.outcome != "" {
		call.completedAtStart = generation
	}
	if wasReconcilable, isKnown := m.reconcilableKeys[call.key]; call.parent == nil && (wasReconcilable || !isKnown) {
		m.reconcilableKeys[call.key] = call.reconcile && call.fingerprint == 0
	}
}

// beginAttempt checks what holds for both fn and lookup, and registers the attempt.
func (m *model) beginAttempt(ctx context.Context, call *callState, isLookup bool) *attempt {
	generation := m.findOrBeginGeneration(call.key, idem.Token(ctx), call.isFlow())
	call.attempt = &attempt{
		call: call, generation: generation, id: m.newID(), number: generation.runCount, isLookup: isLookup,
		releaseHold: call.releaseLatestHold,
	}
	function := "fn"
	if isLookup {
		function = "lookup"
	}
	switch {
	case generation.isFlow != call.isFlow() || generation.runCount > 0 && generation.fingerprint != call.fingerprint:
		m.reportViolation("4: %s was entered for another request than the first", function)
	case call.hadLostFlow:
		m.reportViolation("6: a superseded run of a flow entered the %s of a step", function)
	case call.attempt.mayBeDisplaced():
	case generation.isReplaced || generation.key != call.key:
		m.reportViolation("1: %s was entered with the token of another generation", function)
	case generation.isClaimed():
		m.reportViolation("1: %s was entered while another call holds a claim", function)
	case generation.outcome != "":
		m.reportViolation("1: %s was entered after an outcome was returned", function)
	}
	m.markReached("a takeover", generation.lapsedAttemptCount > 0)
	call.attempt.addToHeldCount(1)
	findActor(ctx).appendHistory(opaqueID(call.attempt.id))
	return call.attempt
}

// beginCrashedAttempt returns an attempt that the model ignores, for a process that has crashed.
func beginCrashedAttempt(call *callState) *attempt {
	call.attempt = &attempt{call: call, generation: new(keyGeneration)}
	return call.attempt
}

// beginLookup returns the attempt, and the request that the provider has accepted for its token, if any.
func (m *model) beginLookup(ctx context.Context, call *callState) (*attempt, *providerRequest) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if call.process.hasCrashed {
		return beginCrashedAttempt(call), nil
	}
	if !m.hadFault {
		m.reportViolation("7: lookup was entered, although nothing had failed")
	}
	current := m.beginAttempt(ctx, call, true)
	return current, current.generation.request
}

func (m *model) beginFn(ctx context.Context, call *callState) *attempt {
	m.mu.Lock()
	defer m.mu.Unlock()
	if call.process.hasCrashed {
		return beginCrashedAttempt(call)
	}
	previous := call.attempt
	current := m.beginAttempt(ctx, call, false)
	generation := current.generation
	m.checkFnMayRun(current, previous, idem.IsRerun(ctx))

	if generation.runCount == 0 {
		generation.fingerprint = call.fingerprint
		generation.isRepeatable = call.repeatable
		generation.firstRunAt = time.Now()
	}
	generation.runCount++
	generation.pendingResolves = nil
	current.number = generation.runCount
	switch {
	case call.kind == DoTx: // checkMarkers verifies its effect.
		m.txAttempts = append(m.txAttempts, current)
	case call.isDo() && !call.reconcile: // With Reconcile, acceptRequest counts the effect.
		generation.possibleEffectCount++
	}
	return current
}

// checkFnMayRun checks an entry of fn, given the previous attempt of the same call, which may be nil.
func (m *model) checkFnMayRun(current, previous *attempt, isRerun bool) {
	call, generation := current.call, current.generation
	isRepeat := generation.runCount > 0 && !generation.isFlow
	followsLookup := previous != nil && previous.isLookup && previous.ending == returnNotDone &&
		previous.generation == generation
	flowToken, stepName, _ := strings.Cut(call.key, "/")
	card := m.currentGenerations[flowToken+"/card"]
	switch {
	case previous != nil && !previous.isLookup && !call.retry:
		m.reportViolation("1: a call without Retry entered fn twice")
	case isRepeat && !followsLookup && !generation.allowsRepeat(call):
		m.reportViolation("1: fn was entered again without a lookup, and outside a Repeatable window")
	case generation.possibleEffectCount > 0 && !generation.allowsRepeat(call):
		m.reportViolation("1: fn was entered again after a lookup, although the effect may have happened")
	case isRepeat && isRerun == followsLookup:
		m.reportViolation("7: IsRerun is %v in a repeated fn", isRerun)
	case stepName == "wallet" && (card == nil || card.outcome == ""):
		m.reportViolation("6: a flow fell back from a step that has no stored outcome")
	}
	m.markReached("a Repeatable rerun", isRepeat && !followsLookup)
	m.markReached("a run after a lookup", followsLookup)
	m.markReached("a resumed flow", generation.runCount > 0 && generation.isFlow)
	m.markReached("a run by Retry", previous != nil && !previous.isLookup)
}

// endAttempt records how fn or lookup ended. outcomeID identifies its value or final error.
func (m *model) endAttempt(current *attempt, ending move, outcomeID string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	call, generation := current.call, current.generation
	if call.process.hasCrashed {
		return
	}
	current.ending = ending
	if current.hasLapsed {
		generation.lapsedAttemptCount--
	} else {
		current.addToHeldCount(-1)
	}
	switch {
	case ending == returnValue, ending == returnFinal:
		generation.proposeOutcome(outcomeID)
		m.markReached("a lookup that finds the request", current.isLookup)
	case ending == returnNotDone && call.isDo() && !call.reconcile:
		generation.possibleEffectCount--
	}
}

func (m *model) recordLapse(current *attempt) {
	m.hadFault = true
	current.hasLapsed = true
	current.lapsedAt = time.Now()
	if !current.isLookup {
		current.generation.hasLateOwner = true
	}
	if current.ending == "" {
		current.addToHeldCount(-1)
		current.generation.lapsedAttemptCount++
	}
}

func (m *model) recordCrash() {
	m.hadFault = true
	for _, generation := range m.generations {
		generation.heldRunCount = 0
		generation.heldLookupCount = 0
		generation.lapsedAttemptCount = 0
	}
}

// checkReturn checks what a call has returned. outcomeID identifies its value or final error.
func (m *model) checkReturn(call *callState, outcomeID string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if call.process.hasCrashed {
		return
	}
	if _, isFinal := errors.AsType[*idem.FinalError](err); err != nil && !isFinal {
		m.checkError(call, err)
		return
	}
	// A call with Retry, or one whose lookup lost its claim, reads the key again and can replay an outcome.
	last := call.attempt
	mayHaveReplayed := last == nil || call.retry || last.isLookup && call.hadFault()
	if !mayHaveReplayed && !last.isSaved {
		m.reportViolation("3: an outcome was returned before the store had acknowledged it")
	}
	m.checkOutcome(call, outcomeID)
}

func (m *model) checkError(call *callState, err error) {
	last := call.attempt
	switch {
	case errors.Is(err, idem.ErrNotDone) && last != nil && m.hasPossibleEffect(last.generation):
		m.reportViolation("1: ErrNotDone was returned, although an effect may have happened")
	case errors.Is(err, idem.ErrInDoubt) && !m.hadFault:
		m.reportViolation("5: ErrInDoubt was returned, although nothing had failed")
	case call.hadFault():
	case mustReplay(call, err):
		m.reportViolation("3: a retry did not get the outcome that was returned earlier")
	case last != nil && !call.isFlow() && !isExpectedError(last, err):
		m.reportViolation("2: an attempt that ended with %q was reported as something else", last.ending)
	}
}

func (m *model) hasPossibleEffect(generation *keyGeneration) bool {
	return generation.possibleEffectCount > 0 ||
		!generation.isReplaced && slices.ContainsFunc(m.listSteps(generation), m.mustBeRetained)
}

// mustReplay reports whether a call that failed with err, with no fault, should have replayed an outcome.
func mustReplay(call *callState, err error) bool {
	completed := call.completedAtStart
	if completed == nil || completed.mayHaveExpired() {
		return false
	}
	isSameRequest := completed.runCount > 0 && completed.fingerprint == call.fingerprint
	return isSameRequest || !errors.Is(err, idem.ErrMismatch)
}

// isExpectedError reports whether a Do or DoTx with no fault may return err after its last attempt.
func isExpectedError(last *attempt, err error) bool {
	call := last.call
	switch {
	case last.ending == returnValue, last.ending == returnFinal:
		return false
	case last.ending == raisePanic:
		return errors.Is(err, errPanic)
	case call.retry: // Later tries may have found the key in any state, without an attempt.
		return true
	case last.isLookup:
		return errors.Is(err, idem.ErrInDoubt)
	case last.ending == returnNotDone, call.kind == DoTx:
		return errors.Is(err, idem.ErrNotDone) || call.repeatable && errors.Is(err, idem.ErrInDoubt)
	case last.ending == returnUnstorable:
		return errors.Is(err, idem.ErrNotSaved)
	}
	return errors.Is(err, idem.ErrInDoubt) && errors.Is(err, errFn)
}

func (m *model) checkOutcome(call *callState, outcomeID string) {
	index := slices.IndexFunc(m.generations, func(generation *keyGeneration) bool {
		return generation.key == call.key && generation.proposedOutcomes[outcomeID]
	})
	if index < 0 {
		m.reportViolation("4: a call returned an outcome that was not produced for its key")
		return
	}
	generation := m.generations[index]
	hasExpired := generation.outcome != "" && call.startedAt.Sub(generation.firstReturnedAt) >= retention
	switch {
	case generation.runCount > 0 && generation.fingerprint != call.fingerprint:
		m.reportViolation("4: a call returned the outcome of another fingerprint")
	case hasExpired && !generation.isStep():
		m.reportViolation("2: an outcome was replayed after its retention")
	default:
		m.markReached("a replay", call.attempt == nil && call.parent == nil)
		m.markReached("a replayed step", call.attempt == nil && call.parent != nil)
		m.commitOutcome(generation, outcomeID)
	}
}

// commitOutcome records that a caller has learned the outcome of generation.
func (m *model) commitOutcome(generation *keyGeneration, outcomeID string) {
	switch {
	case generation.outcome != "" && generation.outcome != outcomeID:
		m.reportViolation("2: one key has two outcomes")
	case generation.isReplaced && !generation.hadExpired:
		m.reportViolation("2: a key has an outcome, but was also treated as absent")
	case slices.ContainsFunc(m.listSteps(generation), m.isUnresolved):
		m.reportViolation("6: a flow has an outcome, but one of its steps is not terminal")
	case generation.outcome == "":
		generation.outcome = outcomeID
		generation.firstReturnedAt = time.Now()
	}
}

// checkMarkers checks that the committed DoTx effects match the outcomes.
func (m *model) checkMarkers(markers []string) {
	for _, generation := range m.generations {
		for _, marker := range markers {
			if generation.proposedOutcomes[marker] {
				m.commitOutcome(generation, marker)
			}
		}
	}
	for _, txAttempt := range m.txAttempts {
		isDone := txAttempt.ending == returnValue && txAttempt.generation.outcome == txAttempt.id
		if slices.Contains(markers, txAttempt.id) != isDone {
			m.reportViolation("6: a DoTx effect does not match its record")
		}
	}
}

// checkAllResolved is called after every listed record has been resolved.
func (m *model) checkAllResolved() {
	for _, generation := range m.generations {
		if !generation.isReplaced && m.isUnresolved(generation) {
			m.reportViolation("5: a non-terminal key could not be listed and resolved")
		}
	}
}

func (m *model) listCompletedGenerations() []*keyGeneration {
	return slices.DeleteFunc(slices.Clone(m.generations), func(generation *keyGeneration) bool {
		return generation.isReplaced || generation.outcome == "" || generation.isStep()
	})
}

func (m *model) listReconcilableKeys() []string {
	keys := slices.Sorted(maps.Keys(m.reconcilableKeys))
	return slices.DeleteFunc(keys, func(key string) bool { return !m.reconcilableKeys[key] })
}
