package sim

import (
	"slices"
	"strconv"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/encoding/record"
	"github.com/idem/idem/internal/queue"
)

// A setupTask runs without faults until it returns, or until its handler starts.
type setupTask struct {
	task
	ending move // of its handler or steps; if empty, the task stays suspended there
}

// lapseInSetup stands, in a setup, for the lapse of the first claim that is held.
var lapseInSetup = setupTask{}

// setUpOutbox creates the outbox of the scenario, in which each task has its own DB, and runs the setup.
func (e *execution) setUpOutbox() {
	e.separateDBs = true
	e.outbox = newOutboxSimulation(e.simulation, e.scenario.settings, scenarioOperations)
	for _, setup := range e.scenario.setup {
		if setup == lapseInSetup {
			e.listLapses()[0]()
			continue
		}
		a := e.outbox.startTask(setup.task)
		a.appendHistory(setup.task)
		for suspended := a.findReadySuspension(); suspended != nil; suspended = a.findReadySuspension() {
			chosen := proceed
			if suspended.point == inFn {
				chosen = setup.ending
			}
			if chosen == "" {
				break
			}
			e.resume(suspended, chosen)
		}
	}
}

// omitQueueTime returns key without the time, which is random in the backoff queue, if it is that of an item.
func omitQueueTime(key string) string {
	if topic, recordKey, isItem := queue.ParseItemKey(key); isItem {
		return topic + recordKey
	}
	return key
}

// addPosition encodes the time as an ID, because workers only compare it. The model has the time of RunAt.
func (e *stateEncoder) addPosition(position record.Position) {
	e.add(int(position.Queue), opaqueID(strconv.FormatInt(position.Time, 10)))
	e.add(driver.Version(position.Version), position.Lane, int(position.Sequence))
	if position.Queue == record.QueueArrivals {
		e.add(int(position.Time))
	}
}

func (e *stateEncoder) addOutbox(current *execution) {
	e.addList(current.scenario.tasks)
	e.add(int(current.outbox.lastSequence), current.hadInterruption)
	holds := current.outbox.listHolds()
	for _, operation := range current.outbox.outboxModel.operations {
		e.add(operation.spec.Revision, operation.isSubmitted, operation.isAcknowledged, opaqueID(operation.token))
		e.add(operation.isCanceled, operation.mayBeDone, operation.mayHaveFailed, operation.mayBeCanceled)
		e.addList(operation.predecessors)
		e.add(len(operation.attempts))
		for _, a := range operation.attempts {
			e.add(a.step, a.revision, a.ending, a.releaseCount, a.isHeld)
			e.add(slices.ContainsFunc(holds, func(hold *lapsableHold) bool { return hold.attempt == a }))
		}
	}
}
