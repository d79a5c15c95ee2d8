package sim

import (
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// randomOperations are the operations of a random schedule.
var randomOperations = []operationSpec{
	{Name: "a", Group: "g"},
	{Name: "b", Group: "g"},
	{Name: "c", Group: "g", IsDelayed: true},
	{Name: "d", Group: "g"},
	{Name: "ungrouped"},
	{Name: "delayed", IsDelayed: true},
	{Name: "other", Group: "h"},
}

// randomTaskKinds lists each kind in proportion to its frequency.
var randomTaskKinds = []taskKind{
	taskAttempt, taskEnqueue, taskCallDirectly, taskEnqueueTx, taskAttempt, taskCancel, taskResolveNotDone,
	taskLinkArrivals, taskRetryNow, taskResolveDone, taskResolveFinal, taskEnqueue, taskAttempt,
}

// No random schedule of producers, workers, direct calls and operators violates the model of the outbox.
func TestOutboxSchedules(t *testing.T) {
	for name, isFlow := range map[string]bool{"handler": false, "flow": true} {
		t.Run(name+"/memory", func(t *testing.T) {
			scheduleCount := 0
			reachedCounts := make(map[string]int)
			checkRandomly(t, func(t *rapid.T) {
				scheduleCount++
				for state := range runRandomOutboxSchedule(t, NewMemoryBackend(), isFlow) {
					reachedCounts[state]++
				}
			})
			requireDeepStates(t, reachedCounts, scheduleCount,
				"a second run", "a run after a predecessor", "a cancellation", "an operation that needs attention")
		})
		if isFullRun {
			directory := t.TempDir()
			t.Run(name+"/bbolt", func(t *testing.T) {
				checkRandomly(t, func(t *rapid.T) { runRandomOutboxSchedule(t, NewBoltBackend(t, directory), isFlow) })
			})
		}
	}
}

// An outboxScheduler generates the next action of an outboxSimulation.
type outboxScheduler[Tx any] struct {
	*randomScheduler[Tx]
	outbox *outboxSimulation[Tx]
}

// runRandomOutboxSchedule returns the states that the schedule has reached.
func runRandomOutboxSchedule[Tx any](t *rapid.T, backend Backend[Tx], isFlow bool) map[string]bool {
	recoveries := []recovery{recoverByOperator, recoverByOperator, recoverByRepeating, recoverByLookup}
	settings := outboxSettings{
		isFlow:      isFlow,
		recovery:    rapid.SampledFrom(recoveries).Draw(t, "recovery"),
		maxAttempts: rapid.SampledFrom([]int{0, 0, 2}).Draw(t, "max attempts"),
	}
	s := newSimulation(backend, drawOptions(t))
	defer s.killProcess()
	r := &outboxScheduler[Tx]{&randomScheduler[Tx]{simulation: s}, newOutboxSimulation(s, settings, randomOperations)}
	actions := map[string]func(*rapid.T){
		"":                      r.checkModel,
		"advance actor":         r.advanceActor,
		"complete task":         func(t *rapid.T) { r.completeTask(t, r.drawTask(t)) },
		"enqueue during a call": r.enqueueDuringCall,
		"enqueue and attempt":   r.enqueueAndAttempt,
		"end fn":                func(t *rapid.T) { r.endFnRandomly(t, drawActor(t, r.listReadyActors())) },
		"inject fault":          r.injectOutboxFault,
		"move":                  func(t *rapid.T) { r.makeRandomMove(t, drawActor(t, r.listReadyActors())) },
		"race":                  r.raceTwoTasks,
	}
	t.Repeat(actions)
	if err := r.outbox.runFinalChecks(); err != nil {
		t.Fatal(err)
	}
	return maps.Clone(s.model.reachedStates)
}

// drawOperation prefers the first operations that are not terminal, since tasks have little effect on others.
func (r *outboxScheduler[Tx]) drawOperation(t *rapid.T) operationSpec {
	isTerminal := func(spec operationSpec) bool { return r.outbox.outboxModel.isTerminal(spec.Name) }
	specs := slices.Concat(slices.DeleteFunc(slices.Clone(randomOperations), isTerminal), randomOperations[:1])
	return rapid.SampledFrom(specs).Draw(t, "operation")
}

func (r *outboxScheduler[Tx]) drawTask(t *rapid.T) task { return r.drawTaskFor(t, r.drawOperation(t)) }

func (r *outboxScheduler[Tx]) drawTaskFor(t *rapid.T, spec operationSpec) task {
	kind := rapid.SampledFrom(randomTaskKinds).Draw(t, "task")
	if rapid.IntRange(0, 15).Draw(t, "other input") == 7 {
		spec.Revision++
	}
	if kind == taskEnqueueTx && spec.Group == "h" { // arrivals of two lanes are linked in a random order
		kind = taskEnqueue
	}
	return task{kind, spec}
}

// completeTask runs a new task until it blocks or returns, with a random ending of each handler.
func (r *outboxScheduler[Tx]) completeTask(t *rapid.T, started task) {
	r.completeActor(t, r.outbox.startTask(started))
}

// raceTwoTasks interrupts one task with another, which is for the same operation half of the time.
func (r *outboxScheduler[Tx]) raceTwoTasks(t *rapid.T) {
	first := r.drawTask(t)
	r.advanceBy(t, r.outbox.startTask(first), rapid.IntRange(1, 8).Draw(t, "moves of the first task"))
	spec := first.spec
	if rapid.Bool().Draw(t, "other operation") {
		spec = r.drawOperation(t)
	}
	r.completeTask(t, r.drawTaskFor(t, spec))
}

func (r *outboxScheduler[Tx]) enqueueAndAttempt(t *rapid.T) {
	spec := r.drawOperation(t)
	r.completeTask(t, task{taskEnqueue, spec})
	r.endFnRandomly(t, r.outbox.startTask(task{taskAttempt, spec}))
}

func (r *outboxScheduler[Tx]) enqueueDuringCall(t *rapid.T) {
	spec := r.drawOperation(t)
	kind := taskEnqueue
	if spec.Group != "h" && rapid.Bool().Draw(t, "in a transaction") {
		kind = taskEnqueueTx
	}
	r.advanceIntoFn(t, r.outbox.startTask(task{taskCallDirectly, spec}))
	r.completeTask(t, task{kind, spec})
}

func (r *outboxScheduler[Tx]) injectOutboxFault(t *rapid.T) {
	switch rapid.SampledFrom([]string{"lapse", "delay", "crash", "cancel"}).Draw(t, "fault") {
	case "lapse":
		if holds := r.outbox.listHolds(); len(holds) > 0 {
			r.outbox.expireHold(holds[rapid.IntRange(0, len(holds)-1).Draw(t, "hold")])
		}
	case "delay":
		r.advanceClock(rapid.SampledFrom([]time.Duration{outboxMinAge, runAtDelay}).Draw(t, "delay"))
	case "crash":
		r.outbox.restartProcess()
	case "cancel":
		if a := drawActor(t, r.listLiveActors()); a != nil {
			r.cancelActor(a)
		}
	}
}
