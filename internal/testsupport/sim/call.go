package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/idem/idem"
)

// A Kind is a kind of call.
type Kind string

// The kinds of call. All but the first two are flows.
const (
	Do       Kind = "Do"
	DoTx     Kind = "DoTx"
	Sequence Kind = "sequential flow"  // two steps, in reverse order on every second run
	Mixed    Kind = "flow with DoTx"   // a Repeatable step and a DoTx
	Fallback Kind = "fallback flow"    // the step "card" and, if that fails, the step "wallet"
	Parallel Kind = "parallel flow"    // two steps on separate goroutines
	Nested   Kind = "nested flow"      // a Sequence and a step
	Provider Kind = "reconciling flow" // a step with Reconcile and a plain step
)

// maxAttempts limits the calls that have the Retry option.
const maxAttempts = 3

// A callSpec holds the arguments of a call of Do, DoTx or Flow.
type callSpec struct {
	kind        Kind   // "" means Do
	key         string // for a step, its flow's token, a slash and its name
	fingerprint int
	repeatable  bool
	noWait      bool
	retry       bool // needs the fake clock
	reconcile   bool // fn sends a request to the provider; only for Do
}

func (c callSpec) isDo() bool   { return c.kind == "" || c.kind == Do }
func (c callSpec) isFlow() bool { return !c.isDo() && c.kind != DoTx }

func (c callSpec) String() string {
	arguments := []string{c.key, strconv.Itoa(c.fingerprint)}
	for _, option := range []struct {
		name  string
		isSet bool
	}{{"Repeatable", c.repeatable}, {"MaxWait", c.noWait}, {"Retry", c.retry}, {"Reconcile", c.reconcile}} {
		if option.isSet {
			arguments = append(arguments, option.name)
		}
	}
	return fmt.Sprintf("%s(%s)", cmp.Or(c.kind, Do), strings.Join(arguments, ", "))
}

// A result is the ID of the attempt or Resolve that produced it. It is a float because NaN cannot be stored.
type result float64

var (
	errFn    = errors.New("fn failed")
	errPanic = errors.New("fn panicked")
)

// startCall starts an actor that makes the call.
func (s *simulation[Tx]) startCall(spec callSpec) *actor {
	call := &callState{callSpec: spec, process: s.process}
	key := s.openScope().Key(spec.key)
	defer s.waitUntilIdle()
	return s.startActor(context.Background(), s.process, spec.String(), func(ctx context.Context) {
		_ = s.runCall(ctx, call, key)
	})
}

type callContextKey struct{}

// findCall returns the innermost call of ctx, or nil.
func findCall(ctx context.Context) *callState {
	call, _ := ctx.Value(callContextKey{}).(*callState)
	return call
}

// runCall makes one call, and reports its return values to the model. It returns a panic of fn as errPanic.
func (s *simulation[Tx]) runCall(ctx context.Context, call *callState, key idem.Key) (err error) {
	ctx = context.WithValue(ctx, callContextKey{}, call)
	call.ctx = ctx
	a := findActor(ctx)
	enclosingCall := a.currentCall
	a.currentCall = call

	var value result
	defer func() {
		if panicValue := recover(); panicValue == errPanic { //nolint:errorlint // compares a panic's value
			err = errPanic
		} else if panicValue != nil {
			panic(panicValue)
		}
		call.process.synchronizeAfterTimer()
		a.currentCall = enclosingCall
		id := strconv.Itoa(int(value))
		if final, ok := errors.AsType[*idem.FinalError](err); ok {
			id = final.Code
		}
		a.appendHistory(opaqueID(id), err == nil)
		s.model.checkReturn(call, id, err)
	}()

	switch {
	case call.isDo():
		value, err = s.callDo(ctx, call, key)
	case call.kind == DoTx:
		value, err = s.callDoTx(ctx, call, key)
	default:
		value, err = s.callFlow(ctx, call, key)
	}
	return err
}

func (s *simulation[Tx]) buildOptions(call *callState) []idem.Option {
	var opts []idem.Option
	if call.repeatable {
		opts = append(opts, idem.Repeatable(repeatWindow))
	}
	if call.noWait {
		opts = append(opts, idem.MaxWait(0))
	}
	if call.retry {
		opts = append(opts, idem.Retry(idem.RetryPolicy{MaxAttempts: maxAttempts}))
	}
	if call.reconcile {
		opts = append(opts, idem.Reconcile(minAge, func(ctx context.Context) (result, error) {
			return s.searchProvider(ctx, call)
		}))
	}
	return opts
}

func (s *simulation[Tx]) callDo(ctx context.Context, call *callState, key idem.Key) (result, error) {
	s.model.recordCallStart(call)
	return idem.Do(ctx, key, call.fingerprint, func(ctx context.Context) (result, error) {
		current := s.model.beginFn(ctx, call)
		if call.reconcile {
			return s.callProvider(ctx, current)
		}
		return s.endFn(current, suspend(ctx, inFn, allEndings...))
	}, s.buildOptions(call)...)
}

func (s *simulation[Tx]) callDoTx(ctx context.Context, call *callState, key idem.Key) (result, error) {
	// The ending is chosen first, because a suspension inside fn would keep a real database locked.
	ending := suspend(ctx, beforeDoTx, allEndings...)
	canSuspendInTx := s.backend.hasFakeClock && !s.backend.hasLocklessTx
	s.model.recordCallStart(call)
	return idem.DoTx(ctx, key, call.fingerprint, func(ctx context.Context, tx Tx) (result, error) {
		current := s.model.beginFn(ctx, call)
		if canSuspendInTx && suspend(ctx, inDoTx, proceed) == fail || s.backend.WriteMarker(tx, current.id) != nil {
			return s.endFn(current, returnError)
		}
		return s.endFn(current, ending)
	}, s.buildOptions(call)...)
}

// endFn reports the ending of an attempt to the model, and returns or panics accordingly.
func (s *simulation[Tx]) endFn(current *attempt, ending move) (result, error) {
	s.model.endAttempt(current, ending, current.id)
	return buildReturnValues(ending, current.id)
}

func buildReturnValues(ending move, id string) (result, error) {
	switch ending {
	case returnValue:
		number, err := strconv.Atoi(id)
		return result(number), err
	case returnUnstorable:
		return result(math.NaN()), nil
	case returnFinal:
		return 0, idem.Final(id, errFn)
	case returnNotDone:
		return 0, idem.NotDone(errFn)
	case raisePanic:
		panic(errPanic)
	}
	return 0, errFn
}

// startResolve starts an actor that lists the keys in doubt and the unfinished flows, and resolves the one
// at index, modulo their number. resolution is returnValue, returnFinal or returnNotDone.
func (s *simulation[Tx]) startResolve(index int, resolution move) *actor {
	scope := s.openScope()
	defer s.waitUntilIdle()
	return s.startActor(context.Background(), s.process, "Resolve: "+string(resolution), func(ctx context.Context) {
		if records, _ := s.listRecords(ctx, scope, idem.InDoubt, idem.Unfinished); len(records) > 0 {
			s.resolveRecord(ctx, records[(index+len(records))%len(records)], resolution)
		}
	})
}

// listRecords returns the records in these states, in a deterministic order.
func (s *simulation[Tx]) listRecords(
	ctx context.Context, scope *idem.Scope, states ...idem.State,
) ([]idem.Record, error) {
	var records []idem.Record
	for record, err := range scope.List(ctx, states...) {
		if err != nil {
			return nil, err
		}
		records = append(records, record)
	}
	slices.SortFunc(records, s.model.compareRecords)
	return records, nil
}

func (s *simulation[Tx]) resolveRecord(ctx context.Context, record idem.Record, resolution move) {
	resolved, id := s.model.beginResolve(record, resolution)
	findActor(ctx).appendHistory(opaqueID(id))
	value, outcomeErr := buildReturnValues(resolution, id)
	s.model.endResolve(resolved, id, resolution, idem.Resolve(ctx, record, value, outcomeErr))
}
