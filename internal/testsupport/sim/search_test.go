package sim

import (
	"cmp"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"time"
)

// A scenario holds the bounds of a search.
type scenario struct {
	name        string
	calls       []callSpec
	resolutions []move // one Resolve for each, of the first or the last non-terminal record
	endings     []move // that each fn, lookup and flow body can have
	faults      faultBudget
	options     options
	delay       time.Duration // of each clock advance; 0 means repeatWindow, so two of them exceed retention

	// A scenario of an outbox has these fields in place of calls and resolutions.
	tasks    []task
	setup    []setupTask // run one after another, before the search starts
	settings outboxSettings
}

// A faultBudget holds the maximum number of each fault in one schedule. Each can occur at any point.
type faultBudget struct {
	storeFailures int // of a read, of a write before its commit, or of the reply to a write
	cancellations int
	crashes       int
	lapses        int
	clockAdvances int
}

// A choice is one edge of the search tree.
type choice struct {
	action          action
	index           int // of the call, task, resolution, actor or held attempt
	suspensionIndex int // in the actor's suspensions
	move            move
}

type action int

const (
	actionStartCall action = iota
	actionStartTask
	actionResolveFirst
	actionResolveLast
	actionResume
	actionCancelAndResume // Only the actor reads its context, so a cancellation can wait for its next move.
	actionCancel
	actionLapse
	actionCrash
	actionAdvanceClock
)

// An execution is one simulation of a scenario. Its scenario holds the bounds that remain.
type execution struct {
	*simulation[*[]string]
	outbox    *outboxSimulation[*[]string] // nil unless the scenario has tasks
	scenario  scenario
	store     *recordingStore
	startedAt time.Time
	newActor  *actor   // the actor that was started by the last choice, if any
	byRecency []*actor // the actors that have moved, the most recent last
}

func newExecution(bounds scenario) *execution {
	store := newRecordingStore()
	bounds.calls = slices.Clone(bounds.calls)
	bounds.resolutions = slices.Clone(bounds.resolutions)
	bounds.delay = cmp.Or(bounds.delay, repeatWindow)
	bounds.tasks = slices.Clone(bounds.tasks)
	e := &execution{
		simulation: newSimulation(store.newBackend(), bounds.options),
		scenario:   bounds,
		store:      store,
		startedAt:  time.Now(),
	}
	if len(bounds.tasks) > 0 {
		e.setUpOutbox()
	}
	return e
}

// listLapses returns a function for each claim that can lapse now.
func (e *execution) listLapses() []func() {
	var lapses []func()
	for _, held := range e.listHeldAttempts() {
		lapses = append(lapses, func() { e.expireLease(held) })
	}
	if e.outbox != nil {
		for _, hold := range e.outbox.listHolds() {
			lapses = append(lapses, func() { e.outbox.expireHold(hold) })
		}
	}
	return lapses
}

func (e *execution) runFinalChecks() error {
	if e.outbox != nil {
		return e.outbox.runFinalChecks()
	}
	return e.simulation.runFinalChecks()
}

// listChoices returns every way to continue, or nothing if the schedule is complete.
func (e *execution) listChoices() []choice {
	ready := e.listReadyActors()
	live := e.listLiveActors()
	faults := e.scenario.faults
	awaitsTimer := faults.clockAdvances > 0 && (len(live) > 0 || e.process.outageActor != nil)
	if len(ready)+len(e.scenario.calls)+len(e.scenario.tasks)+len(e.scenario.resolutions) == 0 && !awaitsTimer {
		return nil
	}
	// A move that only leads to the next read commutes with all other moves, so it is the only choice. So is
	// the first move of a call: until then, the call might as well not have started.
	for _, a := range ready {
		if a == e.newActor || len(a.suspensions) == 1 && a.isSuspendedAt(afterFailedWrite, inWait) {
			return e.listMoves(a)
		}
	}

	var choices []choice
	for _, a := range live {
		choices = append(choices, e.listMoves(a)...)
	}
	for index, spec := range e.scenario.calls {
		if slices.Index(e.scenario.calls, spec) == index { // Equal calls are interchangeable.
			choices = append(choices, choice{action: actionStartCall, index: index})
		}
	}
	for index, started := range e.scenario.tasks {
		if slices.Index(e.scenario.tasks, started) == index {
			choices = append(choices, choice{action: actionStartTask, index: index})
		}
	}
	for index := range e.scenario.resolutions {
		choices = append(choices, choice{action: actionResolveFirst, index: index})
		if len(e.store.listEntries()) > 1 {
			choices = append(choices, choice{action: actionResolveLast, index: index})
		}
	}
	if faults.lapses > 0 {
		for index := range e.listLapses() {
			choices = append(choices, choice{action: actionLapse, index: index})
		}
	}
	if faults.crashes > 0 && (len(live) > 0 || e.process.outageActor != nil) {
		choices = append(choices, choice{action: actionCrash})
	}
	if faults.clockAdvances > 0 {
		choices = append(choices, choice{action: actionAdvanceClock})
	}
	return choices
}

// listMoves returns the choices that concern a live actor.
func (e *execution) listMoves(a *actor) []choice {
	index := slices.Index(e.actors, a)
	canCancel := e.scenario.faults.cancellations > 0 && !a.hasReturned
	// A cancellation takes effect without a move if the actor is in a wait queue or a delay of Retry, or if it
	// abandons its write when the clock advances.
	canAbandonWrite := e.scenario.faults.clockAdvances > 0 && a.isSuspendedAt(beforeWrite, afterWrite)
	var choices []choice
	if canCancel && (len(a.suspensions) == 0 || canAbandonWrite) {
		choices = append(choices, choice{action: actionCancel, index: index})
	}
	for suspensionIndex, suspended := range a.suspensions {
		for _, candidate := range suspended.moves {
			if !e.isMoveAllowed(candidate) {
				continue
			}
			if suspended.isReady() {
				choices = append(choices, choice{actionResume, index, suspensionIndex, candidate})
			}
			if canCancel {
				choices = append(choices, choice{actionCancelAndResume, index, suspensionIndex, candidate})
			}
		}
	}
	return choices
}

func (e *execution) isMoveAllowed(candidate move) bool {
	if candidate.isStoreFailure() {
		return e.scenario.faults.storeFailures > 0
	}
	return !slices.Contains(allEndings, candidate) || slices.Contains(e.scenario.endings, candidate)
}

func (e *execution) applyChoice(c choice) {
	e.newActor = nil
	bounds := &e.scenario
	switch c.action {
	case actionStartCall:
		e.newActor = e.startCall(bounds.calls[c.index])
		e.newActor.appendHistory(bounds.calls[c.index])
		bounds.calls = slices.Delete(bounds.calls, c.index, c.index+1)
	case actionStartTask:
		e.newActor = e.outbox.startTask(bounds.tasks[c.index])
		e.newActor.appendHistory(bounds.tasks[c.index])
		bounds.tasks = slices.Delete(bounds.tasks, c.index, c.index+1)
	case actionResolveFirst, actionResolveLast:
		recordIndex := 0
		if c.action == actionResolveLast {
			recordIndex = -1
		}
		e.newActor = e.startResolve(recordIndex, bounds.resolutions[c.index])
		e.newActor.appendHistory(bounds.resolutions[c.index], recordIndex, time.Now())
		bounds.resolutions = slices.Delete(bounds.resolutions, c.index, c.index+1)
	case actionCancel:
		e.applyCancellation(e.actors[c.index])
	case actionCancelAndResume:
		e.applyCancellation(e.actors[c.index])
		e.applyMove(c)
	case actionResume:
		e.applyMove(c)
	case actionLapse:
		bounds.faults.lapses--
		e.listLapses()[c.index]()
	case actionCrash:
		bounds.faults.crashes--
		e.crashAndRestart() // an outbox needs no restartProcess: the store stays, and no DB is shared
	case actionAdvanceClock:
		bounds.faults.clockAdvances--
		e.advanceClock(bounds.delay)
		for _, a := range e.listLiveActors() {
			a.appendHistory(time.Now())
		}
	}
}

func (e *execution) applyCancellation(a *actor) {
	e.scenario.faults.cancellations--
	a.appendHistory("cancel")
	e.cancelActor(a)
}

func (e *execution) applyMove(c choice) {
	if c.move.isStoreFailure() {
		e.scenario.faults.storeFailures--
	}
	a := e.actors[c.index]
	a.appendHistory(c.move, c.suspensionIndex)
	e.byRecency = append(slices.DeleteFunc(e.byRecency, func(other *actor) bool { return other == a }), a)
	e.resume(a.suspensions[c.suspensionIndex], c.move)
}

// describeChoice returns a line of a schedule, or "" for a choice that the next line implies.
func (e *execution) describeChoice(c choice) string {
	switch c.action {
	case actionResume, actionCancelAndResume:
		a := e.actors[c.index]
		line := fmt.Sprintf("%s, %s: %s\n", a.name, a.suspensions[c.suspensionIndex].point, c.move)
		if c.action == actionCancelAndResume {
			return "cancel " + line
		}
		return line
	case actionCancel:
		return fmt.Sprintf("cancel %s\n", e.actors[c.index].name)
	case actionLapse:
		return fmt.Sprintf("held claim %d lapses\n", c.index)
	case actionCrash:
		return "crash\n"
	case actionAdvanceClock:
		return fmt.Sprintf("the clock advances by %v\n", e.scenario.delay)
	}
	return ""
}

// A search enumerates the schedules of a scenario, depth first. Goroutines cannot be copied, so each branch
// is reached by executing the real code again from the start. A schedule that reaches an explored state ends
// there, and counts as all the schedules that continue from that state.
type search struct {
	scenario           scenario
	disableMemoization bool

	scheduleCounts map[stateHash]*big.Int // the number of schedules that continue from each explored state
	executionCount int
	path           []choice
}

// countSchedules returns the number of schedules, or an error with the first one that has a violation.
func (s *search) countSchedules() (*big.Int, error) {
	s.scheduleCounts = make(map[stateHash]*big.Int)
	return s.explore(s.replayPath())
}

func (s *search) replayPath() *execution {
	s.executionCount++
	e := newExecution(s.scenario)
	for _, c := range s.path {
		e.applyChoice(c)
	}
	return e
}

// explore counts the schedules that continue from e, which is at the end of s.path. It kills e's process.
func (s *search) explore(e *execution) (*big.Int, error) {
	state := e.hashState()
	choices := e.listChoices()
	count := s.scheduleCounts[state]
	err := e.model.violation
	switch {
	case err != nil, count != nil:
		choices = nil
	case len(choices) == 0:
		count = big.NewInt(1)
		err = e.runFinalChecks()
	default:
		count = new(big.Int)
	}
	if len(choices) == 0 {
		e.killProcess()
	}
	if err != nil {
		return nil, fmt.Errorf("%w\n%s", err, s.describePath())
	}
	for i, c := range choices {
		if i > 0 {
			e = s.replayPath()
		}
		e.applyChoice(c)
		s.path = append(s.path, c)
		branchCount, err := s.explore(e)
		if err != nil {
			return nil, err
		}
		s.path = s.path[:len(s.path)-1]
		count.Add(count, branchCount)
	}
	if !s.disableMemoization {
		s.scheduleCounts[state] = count
	}
	return count, nil
}

func (s *search) describePath() string {
	var text strings.Builder
	e := newExecution(s.scenario)
	defer e.killProcess()
	for _, c := range s.path {
		text.WriteString(e.describeChoice(c))
		e.applyChoice(c)
	}
	return text.String()
}
