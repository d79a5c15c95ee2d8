package sim

import (
	"context"
	"slices"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/outbox"
)

// A recovery is how an effect that is in doubt can get an outcome.
type recovery string

const (
	recoverByOperator  recovery = ""
	recoverByRepeating recovery = "Repeatable"
	recoverByLookup    recovery = "Reconcile"
)

// outboxSettings select the configuration of the simulated outbox.
type outboxSettings struct {
	isFlow      bool // each operation is a flow with the steps in stepNames
	recovery    recovery
	maxAttempts int
}

var stepNames = []string{"first", "second"}

// handlerEndings are the ways in which a handler or a step can end.
var handlerEndings = []move{returnValue, returnFinal, returnNotDone, returnError, raisePanic}

const (
	outboxScopeName = "outbox"
	runAtDelay      = 10 * time.Minute
	outboxMinAge    = time.Second
)

// An outboxSimulation is a simulation whose actors use an outbox.
type outboxSimulation[Tx any] struct {
	*simulation[Tx]
	outboxModel  *outboxModel
	lastSequence int64
	holds        []*lapsableHold
	sharedScope  *idem.Scope // of the current process, unless each task has its own DB
}

// A lapsableHold is the hold of a claim whose handler, step or body has started.
type lapsableHold struct {
	actor   *actor
	call    *callState
	attempt *effectAttempt // nil for a flow's body
}

func newOutboxSimulation[Tx any](
	s *simulation[Tx], settings outboxSettings, specs []operationSpec,
) *outboxSimulation[Tx] {
	m := &outboxModel{model: s.model, settings: settings, runAt: time.Now().Add(runAtDelay)}
	for _, spec := range specs {
		m.operations = append(m.operations, &operationState{spec: spec})
	}
	o := &outboxSimulation[Tx]{simulation: s, outboxModel: m}
	m.observer = o.openUnscheduledScope()
	return o
}

func (s *outboxSimulation[Tx]) openUnscheduledScope() *idem.Scope {
	return idem.New(s.process.rawStore).Scope(outboxScopeName, idem.Forever)
}

func (s *outboxSimulation[Tx]) buildStagingStore() stagingStore {
	return stagingStore{s.process.scheduledStore, &s.lastSequence}
}

// openScope returns the scope for a new task in the current process.
func (s *outboxSimulation[Tx]) openScope() *idem.Scope {
	if s.separateDBs || s.sharedScope == nil {
		db := idem.New(s.buildStagingStore())
		s.process.dbs = append(s.process.dbs, db)
		s.sharedScope = db.Scope(outboxScopeName, idem.Forever)
	}
	return s.sharedScope
}

func (s *outboxSimulation[Tx]) buildRetryPolicy() idem.RetryPolicy {
	return idem.RetryPolicy{MaxAttempts: s.outboxModel.settings.maxAttempts}
}

func (s *outboxSimulation[Tx]) openOutbox(scope *idem.Scope) *outbox.Outbox[operationSpec, result] {
	config := outbox.Config[operationSpec, result]{
		Options:     s.buildCallOptions,
		OrderingKey: func(spec operationSpec) string { return spec.Group },
		Retry:       s.buildRetryPolicy(),
	}
	if s.outboxModel.settings.isFlow {
		config.Flow = func(ctx context.Context, steps *idem.Steps, spec operationSpec) (result, error) {
			return s.runBody(ctx, steps, spec, true)
		}
	} else {
		config.Handler = func(ctx context.Context, spec operationSpec) (result, error) {
			return s.runHandler(ctx, spec, true)
		}
	}
	return assert.Must(outbox.New(scope, config))
}

// buildCallOptions returns the options of the outermost call for spec.
func (s *outboxSimulation[Tx]) buildCallOptions(spec operationSpec) []idem.Option {
	if s.outboxModel.settings.isFlow {
		return nil
	}
	return s.buildEffectOptions(spec, "")
}

func (s *outboxSimulation[Tx]) buildEffectOptions(spec operationSpec, step string) []idem.Option {
	switch s.outboxModel.settings.recovery {
	case recoverByRepeating:
		return []idem.Option{idem.Repeatable(idem.Forever)}
	case recoverByLookup:
		lookup := func(ctx context.Context) (result, error) { return s.searchEffect(ctx, spec, step) }
		return []idem.Option{idem.Reconcile(outboxMinAge, lookup)}
	}
	return nil
}

// callOperation makes the Do or Flow call of spec.
func (s *outboxSimulation[Tx]) callOperation(
	ctx context.Context, key idem.Key, spec operationSpec, isOrdered bool, opts []idem.Option,
) (err error) {
	ctx = context.WithValue(ctx, callContextKey{}, new(callState))
	if s.outboxModel.settings.isFlow {
		_, err = idem.Flow(ctx, key, spec, func(ctx context.Context, steps *idem.Steps) (result, error) {
			return s.runBody(ctx, steps, spec, isOrdered)
		}, opts...)
		return err
	}
	fn := func(ctx context.Context) (result, error) { return s.runHandler(ctx, spec, isOrdered) }
	_, err = idem.Do(ctx, key, spec, fn, opts...)
	return err
}

func (s *outboxSimulation[Tx]) runHandler(ctx context.Context, spec operationSpec, isOrdered bool) (result, error) {
	s.outboxModel.beginRun(spec, idem.Token(ctx), isOrdered)
	return s.runEffect(ctx, spec, "")
}

func (s *outboxSimulation[Tx]) runBody(
	ctx context.Context, steps *idem.Steps, spec operationSpec, isOrdered bool,
) (result, error) {
	s.outboxModel.beginRun(spec, idem.Token(ctx), isOrdered)
	s.registerHold(ctx, nil)
	for _, step := range stepNames {
		stepCtx := context.WithValue(ctx, callContextKey{}, new(callState))
		fn := func(ctx context.Context) (result, error) { return s.runEffect(ctx, spec, step) }
		if _, err := idem.Do(stepCtx, steps.Key(step), step, fn, s.buildEffectOptions(spec, step)...); err != nil {
			return 0, err
		}
	}
	s.outboxModel.proposeOutcome(spec.Name, "", returnValue)
	return buildReturnValues(returnValue, outcomeID)
}

// outcomeID is the value or the error code of every outcome. The model of single calls compares outcomes.
const outcomeID = "1"

func (s *outboxSimulation[Tx]) runEffect(ctx context.Context, spec operationSpec, step string) (result, error) {
	current := s.outboxModel.beginEffect(spec, step)
	s.registerHold(ctx, current)
	ending := suspend(ctx, inFn, handlerEndings...)
	s.outboxModel.endEffect(spec.Name, current, ending)
	return buildReturnValues(ending, outcomeID)
}

// searchEffect is the lookup of Reconcile. It may report that an attempt which has failed had no effect, which
// then counts as true.
func (s *outboxSimulation[Tx]) searchEffect(ctx context.Context, spec operationSpec, step string) (result, error) {
	if suspend(ctx, inLookup, proceed, returnError) != proceed {
		return 0, errFn
	}
	attempts := s.outboxModel.listPossibleEffects(spec.Name, step)
	hasEnding := func(ending move) bool {
		return slices.ContainsFunc(attempts, func(a *effectAttempt) bool { return a.ending == ending })
	}
	for _, ending := range []move{returnValue, returnFinal} {
		if hasEnding(ending) {
			return buildReturnValues(ending, outcomeID)
		}
	}
	if hasEnding("") { // the owner of a lapsed claim is still running
		return 0, errFn
	}
	s.outboxModel.addReleases(slices.DeleteFunc(attempts, func(a *effectAttempt) bool { return !a.mayHaveEffect() }), 1)
	return buildReturnValues(returnNotDone, outcomeID)
}

// registerHold lets the scheduler make the claim of ctx lapse.
func (s *outboxSimulation[Tx]) registerHold(ctx context.Context, current *effectAttempt) {
	if a := findActor(ctx); a != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.holds = append(s.holds, &lapsableHold{a, findCall(ctx), current})
	}
}

func (s *outboxSimulation[Tx]) listHolds() []*lapsableHold {
	return slices.DeleteFunc(slices.Clone(s.holds), func(hold *lapsableHold) bool {
		_, isHeld := hold.actor.process.scheduledStore.(*scheduledStore[Tx]).heldVersions.Load(hold.call.heldVersion)
		return !isHeld
	})
}

// expireHold makes a claim lapse while its owner keeps running.
func (s *outboxSimulation[Tx]) expireHold(hold *lapsableHold) {
	s.hadInterruption = true
	if hold.attempt != nil {
		hold.attempt.isHeld = false
	}
	hold.actor.appendHistory("lapse", hold.attempt != nil)
	hold.call.releaseLatestHold()
	s.waitUntilIdle()
}

// restartProcess is crashAndRestart for an outbox.
func (s *outboxSimulation[Tx]) restartProcess() {
	s.crashAndRestart()
	s.sharedScope = nil
	s.outboxModel.observer = s.openUnscheduledScope()
}
