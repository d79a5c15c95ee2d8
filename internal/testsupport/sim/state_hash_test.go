package sim

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/encoding/keycodec"
	"github.com/idem/idem/internal/encoding/record"
	"github.com/idem/idem/internal/queue"
	"github.com/idem/idem/internal/testsupport/assert"
)

// A stateHash identifies everything that determines how an execution can continue, and what the model will
// report about it.
type stateHash [16]byte

func (e *execution) hashState() stateHash {
	encoder := stateEncoder{startedAt: e.startedAt, buffer: make([]byte, 0, 4096), ids: []any{opaqueID("")}}
	faults := e.scenario.faults
	encoder.add(faults.storeFailures, faults.cancellations, faults.crashes, faults.lapses, faults.clockAdvances)
	encoder.add(e.store.listEntries(), e.model.hadFault)
	encoder.addList(e.scenario.calls)
	encoder.addList(e.scenario.resolutions)
	encoder.addList(e.model.generations)
	encoder.addList(e.model.txAttempts)
	for _, marker := range e.store.markers {
		encoder.add(opaqueID(marker))
	}

	if e.outbox != nil {
		encoder.addOutbox(e)
	}

	actors := e.listLiveActors()
	if outageActor := e.process.outageActor; outageActor != nil { // Its history determines the pending write.
		encoder.addList(outageActor.history)
		encoder.addList(e.process.backgroundActor.history)
	}
	// Any order is correct. One that ignores the order of the starts gives symmetric states the same hash.
	slices.SortStableFunc(actors, func(a, b *actor) int { return len(a.history) - len(b.history) })
	blocked := slices.DeleteFunc(slices.Clone(e.byRecency), func(a *actor) bool {
		return a.hasReturned || len(a.suspensions) > 0
	})
	for _, a := range actors {
		queuePosition := slices.Index(blocked, a)
		encoder.add("actor", a == e.newActor, a.hasReturned, queuePosition, a.currentCall, len(a.suspensions))
		for _, suspended := range a.suspensions {
			encoder.add(string(suspended.point))
			encoder.addList(suspended.moves)
		}
		encoder.addList(a.history)
	}
	sum := sha256.Sum256(encoder.buffer)
	return stateHash(sum[:])
}

// A stateEncoder serializes a state. It replaces opaque IDs and versions with the order of their first
// appearance, and times with their offset from startedAt.
type stateEncoder struct {
	startedAt time.Time
	buffer    []byte
	ids       []any
}

func (e *stateEncoder) addList[T any](values []T) {
	e.addNumber(int64(len(values)))
	for _, value := range values {
		e.add(value)
	}
}

func (e *stateEncoder) addNumber(number int64) { e.buffer = binary.AppendVarint(e.buffer, number) }

func (e *stateEncoder) add(values ...any) {
	for _, untyped := range values {
		switch value := untyped.(type) {
		case opaqueID, driver.Version:
			if !slices.Contains(e.ids, untyped) {
				e.ids = append(e.ids, untyped)
			}
			e.addNumber(int64(slices.Index(e.ids, untyped)))
		case int:
			e.addNumber(int64(value))
		case bool:
			e.buffer = strconv.AppendBool(e.buffer, value)
		case string:
			e.buffer = append(append(e.buffer, value...), 0)
		case move:
			e.add(string(value))
		case time.Time:
			e.addNumber(int64(value.Sub(e.startedAt)))
		case callSpec:
			e.addKey(value.key)
			e.add(string(value.kind), value.fingerprint, value.repeatable, value.noWait, value.retry, value.reconcile)
		case task:
			e.add(string(value.kind), value.spec.Name, value.spec.Revision)
		case record.Position:
			e.addPosition(value)
		case []driver.Entry:
			e.addList(slices.SortedStableFunc(slices.Values(value), compareEntries))
		case driver.Entry:
			e.addEntry(value)
		case *keyGeneration:
			e.addGeneration(value)
		case *attempt:
			e.addAttempt(value)
		case *callState:
			e.addCall(value)
		default:
			panic(fmt.Sprintf("cannot encode a value of type %T", untyped))
		}
	}
}

// compareEntries orders entries without regard to the random tokens in their keys.
func compareEntries(a, b driver.Entry) int {
	if queue.IsInternalKey(a.Key) || queue.IsInternalKey(b.Key) {
		return strings.Compare(omitQueueTime(a.Key), omitQueueTime(b.Key))
	}
	keyA, keyB := keycodec.Split(a.Key), keycodec.Split(b.Key)
	return cmp.Or(slices.Compare(keyA.Parts, keyB.Parts), len(keyA.String())-len(keyB.String()))
}

// addEntry omits only the informational text: the note, the owner and the error.
func (e *stateEncoder) addEntry(entry driver.Entry) {
	e.add(entry.Version == 0)
	if entry.Version == 0 {
		return
	}
	if queue.HoldsPosition(entry.Key) {
		e.add(omitQueueTime(entry.Key), entry.Version, assert.Must(record.DecodePosition(entry.Data)))
		return
	}
	if queue.IsInternalKey(entry.Key) {
		e.add(entry.Key)
	} else {
		key := keycodec.Split(entry.Key)
		e.addList(key.Parts)
		if key.Flows != nil {
			e.add(opaqueID(key.Flows.Root.String()), opaqueID(key.Flows.Parent.String()))
		}
	}
	e.add(entry.Version, entry.Held, entry.Expires == driver.Pinned)
	if entry.Expires != driver.Pinned && entry.Expires != driver.Never {
		e.add(time.Unix(0, entry.Expires))
	}

	var rec record.Record
	if err := rec.Decode(entry.Data); err != nil {
		panic(err)
	}
	e.add(int(rec.State), rec.Flow, rec.Parent != "", string(rec.Fingerprint[:]))
	e.add(opaqueID(uuid.UUID(rec.Token).String()), time.Unix(0, rec.Created), time.Unix(0, rec.Updated))
	e.add(rec.Repeatable > 0, int(rec.Attempts), int(rec.Format), opaqueID(rec.Code), opaqueID(rec.Result))
	e.add(rec.Reconcilable, rec.AttemptEnded == 0)
	if rec.AttemptEnded != 0 {
		e.add(time.Unix(0, rec.AttemptEnded))
	}
	e.add(rec.Operation != nil)
	if operation := rec.Operation; operation != nil {
		e.add(operation.Position, int(operation.Attempts), int(operation.OpenAttempts), operation.Attention != "")
	}
}

func (e *stateEncoder) addKey(key string) {
	if flowToken, stepName, isStep := strings.Cut(key, "/"); isStep {
		e.add("/", opaqueID(flowToken), stepName)
	} else {
		e.add(key)
	}
}

func (e *stateEncoder) addGeneration(g *keyGeneration) {
	e.addKey(g.key)
	e.add(opaqueID(g.token), g.isFlow, g.fingerprint, g.isRepeatable, g.firstRunAt, g.isReplaced, g.hadExpired)
	e.add(g.runCount, g.heldRunCount, g.heldLookupCount, g.hasLateOwner, g.possibleEffectCount, g.releaseCount)
	e.add(g.firstProposedAt, g.firstReturnedAt, opaqueID(g.outcome), len(g.pendingResolves), len(g.proposedOutcomes))
	for _, id := range slices.Concat(g.pendingResolves, slices.Sorted(maps.Keys(g.proposedOutcomes))) {
		e.add(opaqueID(id))
	}
	e.add(g.request != nil)
	if g.request != nil {
		e.add(opaqueID(g.request.id), g.request.searchableAt)
	}
}

func (e *stateEncoder) addAttempt(a *attempt) {
	e.add(a != nil)
	if a != nil {
		e.add(opaqueID(a.generation.token), opaqueID(a.id), a.number, a.isLookup, a.ending, a.isSaved, a.lapsedAt)
	}
}

func (e *stateEncoder) addCall(call *callState) {
	for ; call != nil; call = call.parent {
		e.add(call.callSpec, call.startedAt, call.attempt, call.hadStoreFailure, call.hadLostFlow)
		e.add(call.completedAtStart != nil)
		if call.completedAtStart != nil {
			e.add(opaqueID(call.completedAtStart.token))
		}
	}
	e.add("")
}
