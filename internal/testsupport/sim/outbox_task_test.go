package sim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/encoding/keycodec"
	"github.com/idem/idem/internal/encoding/record"
	"github.com/idem/idem/internal/outboxcore"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/outbox"
)

// A taskKind is something that a producer, a worker or an operator does with an outbox.
type taskKind string

const (
	taskEnqueue        taskKind = "Enqueue"
	taskEnqueueTx      taskKind = "EnqueueTx"
	taskLinkArrivals   taskKind = "LinkArrivals"
	taskAttempt        taskKind = "worker"
	taskCallDirectly   taskKind = "direct call"
	taskCancel         taskKind = "Cancel"
	taskRetryNow       taskKind = "RetryNow"
	taskResolveDone    taskKind = "Resolve with a value"
	taskResolveFinal   taskKind = "Resolve with Final"
	taskResolveNotDone taskKind = "Resolve with NotDone"
)

var resolutionsByTask = map[taskKind]move{
	taskResolveDone: returnValue, taskResolveFinal: returnFinal, taskResolveNotDone: returnNotDone,
}

// A task is what one actor does.
type task struct {
	kind taskKind
	spec operationSpec
}

func (t task) String() string { return fmt.Sprintf("%s%v", t.kind, t.spec) }

// startTask starts an actor that runs the task.
func (s *outboxSimulation[Tx]) startTask(started task) *actor {
	scope, store := s.openScope(), s.buildStagingStore()
	defer s.waitUntilIdle()
	return s.startActor(context.Background(), s.process, started.String(), func(ctx context.Context) {
		spec, key := started.spec, scope.Key(started.spec.Name)
		switch started.kind {
		case taskEnqueue:
			s.enqueue(ctx, spec, func(opt outbox.EnqueueOption) error {
				return s.openOutbox(scope).Enqueue(ctx, key, spec, opt)
			})
		case taskEnqueueTx:
			s.enqueue(ctx, spec, func(opt outbox.EnqueueOption) error {
				tx := new(stagedTx)
				if err := s.openOutbox(scope).EnqueueTx(ctx, tx, key, spec, opt); err != nil {
					return err
				}
				return store.commit(ctx, tx)
			}, driver.ErrConflict)
		case taskLinkArrivals:
			_, err := s.openCore(scope).LinkArrivals(ctx)
			s.outboxModel.checkError(ctx, err)
		case taskAttempt:
			s.attemptOperation(ctx, s.openCore(scope), spec.Name)
		case taskCallDirectly:
			s.callDirectly(ctx, key, spec)
		case taskCancel:
			s.cancelOperation(ctx, s.openOutbox(scope), key, spec.Name)
		case taskRetryNow:
			s.outboxModel.checkError(ctx, s.openOutbox(scope).RetryNow(ctx, key), idem.ErrNotFound)
		default:
			s.resolveOperation(ctx, key, spec.Name, resolutionsByTask[started.kind])
		}
	})
}

func (s *outboxSimulation[Tx]) enqueue(
	ctx context.Context, spec operationSpec, store func(outbox.EnqueueOption) error, expected ...error,
) {
	var opt outbox.EnqueueOption
	if spec.IsDelayed {
		opt = outbox.RunAt(s.outboxModel.runAt)
	}
	s.outboxModel.beginEnqueue(spec)
	err := store(opt)
	s.outboxModel.checkError(ctx, err, append(expected, idem.ErrMismatch)...)
	if err == nil {
		s.outboxModel.acknowledgeEnqueue(spec)
	}
}

type outboxCore = outboxcore.Core[idem.Key, idem.Option, idem.Record]

func (s *outboxSimulation[Tx]) openCore(scope *idem.Scope) outboxCore {
	return assert.Must(outboxcore.Open[idem.Key, idem.Option, idem.Record](scope, s.buildRetryPolicy()))
}

// attemptOperation does what a worker does for the operation name, if that is in a queue. It ignores the backoff
// delay, which is random. The item can become stale, because the scheduler may delay the attempt.
func (s *outboxSimulation[Tx]) attemptOperation(ctx context.Context, core outboxCore, name string) {
	if suspend(ctx, beforeList, proceed) == fail {
		return
	}
	for _, kind := range []record.Queue{record.QueueReady, record.QueueScheduled, record.QueueBackoff} {
		items, err := core.ListQueue(withActor(ctx, nil), kind, 0, len(s.outboxModel.operations))
		s.outboxModel.checkError(ctx, err)
		for _, item := range items {
			isDue := kind != record.QueueScheduled || item.Position.Time <= core.Now()
			if isDue && keycodec.Split(item.RecordKey).Parts[0] == name {
				findActor(ctx).appendHistory(item.Position)
				core.Attempt(ctx, item, s.prepareCall)
				return
			}
		}
	}
}

// prepareCall is the [outboxcore.Handler] of the scheduled workers.
func (s *outboxSimulation[Tx]) prepareCall(
	input []byte,
) ([]idem.Option, outboxcore.Call[idem.Key, idem.Option], error) {
	var spec operationSpec
	err := json.Unmarshal(input[1:], &spec) // the first byte is the format
	return s.buildCallOptions(spec), func(ctx context.Context, key idem.Key, opts []idem.Option) error {
		return s.callOperation(ctx, key, spec, true, opts)
	}, err
}

// callDirectly calls Do or Flow with no outbox. If it has a DB of its own, that has no outbox either.
func (s *outboxSimulation[Tx]) callDirectly(ctx context.Context, key idem.Key, spec operationSpec) {
	defer func() {
		if value := recover(); value != nil && value != errPanic { //nolint:errorlint // compares a panic's value
			panic(value)
		}
	}()
	isOrdered := s.outboxModel.isDirectCallOrdered(spec.Name)
	findActor(ctx).appendHistory(isOrdered)
	_ = s.callOperation(ctx, key, spec, isOrdered, s.buildCallOptions(spec)) // the model checks the effects
}

func (s *outboxSimulation[Tx]) cancelOperation(
	ctx context.Context, box *outbox.Outbox[operationSpec, result], key idem.Key, name string,
) {
	expected := []error{idem.ErrInProgress, idem.ErrInvalid}
	if !s.outboxModel.isAcknowledged(name) {
		expected = append(expected, idem.ErrNotFound)
	}
	findActor(ctx).appendHistory(len(expected))
	s.outboxModel.beginCancel(name)
	err := box.Cancel(ctx, key)
	s.outboxModel.checkError(ctx, err, expected...)
	if err == nil {
		s.outboxModel.acknowledgeCancel(name)
	}
}

// resolveOperation resolves the step of the operation that is in doubt or, if there is none, its own record.
func (s *outboxSimulation[Tx]) resolveOperation(ctx context.Context, key idem.Key, name string, resolution move) {
	target, err := key.Lookup(ctx)
	if err != nil {
		return
	}
	target = findRecordToResolve(target)
	step := ""
	if target.Key.Parts()[0] != name {
		step = target.Key.Parts()[0]
	}
	var released []*effectAttempt
	if resolution == returnNotDone {
		released = s.outboxModel.listPossibleEffects(name, step)
	}
	findActor(ctx).appendHistory(step, driver.Version(target.Version), len(released))
	s.outboxModel.addReleases(released, 1)
	s.outboxModel.proposeOutcome(name, step, resolution)

	value, outcomeErr := buildReturnValues(resolution, outcomeID)
	err = idem.Resolve(ctx, target, value, outcomeErr)
	s.outboxModel.checkError(ctx, err, idem.ErrStale, idem.ErrInvalid)
	if errors.Is(err, idem.ErrStale) || errors.Is(err, idem.ErrInvalid) {
		s.outboxModel.addReleases(released, -1)
	}
}
