package idem

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/idem/idem/driver"
)

// Reconcile lets a call that finds its key in doubt ask the provider what happened. fn must send its [Token]
// along with the effect, and lookup searches for it. lookup runs under a claim, so one caller at a time
// across all processes, and Token works inside it.
//
//	lookup ends with                 effect
//	a value, or Final                it is stored as the outcome
//	NotDone, after minAge            fn runs in this call, with the same Token
//	NotDone, before minAge           ErrInDoubt; Retry waits for the rest of minAge
//	another error, a panic or crash  the key is in doubt as before
//
// minAge must be longer than a request can be in transit plus the time by which the provider's search can
// lag. It counts from when fn returned or, after a crash, from when the claim was first found without an
// owner, to the start of lookup. If the attempt in doubt lacked this option, it may not have sent the token,
// so NotDone leaves the key to an operator. Inside a [Repeatable] window, the call runs fn again instead.
//
// T must be the call's result type. The option is [ErrInvalid] on [DoTx] and [Flow], but steps take it. As
// a scope's option, it applies to the scope's calls of Do, steps included.
func Reconcile[T any](minAge time.Duration, lookup func(context.Context) (T, error)) Option {
	return func(options *callOptions) {
		options.minAge = minAge
		options.lookup = typedLookup[T](lookup)
	}
}

// IsRerun reports, inside fn, whether the outcome of an earlier attempt is unknown, as it is when
// [Repeatable] runs fn again. A [Final] error from a rerun is stored although the earlier attempt may have
// had the effect. That is right for a provider's rejection of the token, and wrong for a local reason such
// as a deadline, so fn should return Final for a local reason only if IsRerun is false.
func IsRerun(ctx context.Context) bool {
	enclosing := findEnclosingClaim(ctx)
	return enclosing != nil && enclosing.isRerun()
}

// A lookupFunc is the lookup of Reconcile without its type parameter.
type lookupFunc interface {
	// validate returns an error unless run accepts destination.
	validate(destination result) error
	// run calls the lookup, and leaves its value in destination as if fn had returned it.
	run(ctx context.Context, destination result) error
}

type typedLookup[T any] func(context.Context) (T, error)

func (lookup typedLookup[T]) validate(destination result) error {
	if lookup == nil {
		return errors.New("the lookup of Reconcile is nil")
	}
	if _, ok := destination.(*resultOf[T]); !ok {
		return fmt.Errorf("the lookup of Reconcile returns %v; expected the result type of fn", reflect.TypeFor[T]())
	}
	return nil
}

func (lookup typedLookup[T]) run(ctx context.Context, destination result) (err error) {
	destination.(*resultOf[T]).returned, err = lookup(ctx)
	return err
}

// validateReconcile returns an error if c has an invalid Reconcile option.
func (c *call) validateReconcile() error {
	switch {
	case c.lookup == nil:
		return nil
	case c.isTx:
		return errors.New("DoTx is never in doubt, so it does not take Reconcile")
	case c.isFlow:
		return errors.New("a Flow does not take Reconcile; pass the option to its steps")
	case c.minAge < 0 || lacksUnit(c.minAge):
		return fmt.Errorf("minAge of Reconcile is %v; expected a duration with a unit, such as time.Minute", c.minAge)
	}
	return c.lookup.validate(c.result)
}

// finishLookup acts on what the lookup under claim has found. Its results are those of execute.
func (c *call) finishLookup(ctx context.Context, claim *claim, found outcome) (finished bool, err error) {
	remaining := computeRemainingMinAge(c.minAge, &claim.record, claim.startedAt)
	if found.state == absent && remaining <= 0 && claim.record.Reconcilable {
		return c.execute(ctx, claim.newSuccessor())
	}

	result := buildLookupOutcome(&claim.record, found)
	if !result.state.isTerminal() {
		result.callerErr = c.buildLookupError(claim, found, remaining, nil)
	}
	err = claim.complete(ctx, result)
	switch {
	case errors.Is(err, driver.ErrConflict): // a late owner has stored its outcome, or this claim has lapsed
		return false, nil
	case err == nil && found.state.isTerminal():
		c.event.Reconciled = true
		return true, c.buildError(claim, found)
	}
	return true, c.buildLookupError(claim, found, remaining, err)
}

var errMinAgeNotReached = errors.New("minAge has not passed")

// buildLookupError returns the error of a call whose lookup has left the key in doubt.
func (c *call) buildLookupError(claim *claim, found outcome, remaining time.Duration, storeErr error) error {
	err := c.buildInDoubtError(&claim.record, claim.record.Error, errors.Join(found.err, storeErr))
	switch {
	case found.state.isTerminal():
		err.reason += fmt.Sprintf("; the lookup found the outcome, but the store failed: %v", storeErr)
	case found.unstorable:
		err.reason += fmt.Sprintf("; the value that the lookup found cannot be stored: %v", found.err)
		err.advice = "correct the lookup, or call Resolve"
		err.retryable = false
	case found.state != absent:
		err.reason += "; the lookup failed: " + found.message
	case remaining > 0:
		err.reason += fmt.Sprintf("; the lookup found nothing, but minAge (%v) has not passed", c.minAge)
		err.advice = fmt.Sprintf("retry in %v, which runs the lookup again", remaining.Round(time.Millisecond))
		err.cause = errors.Join(err.cause, errMinAgeNotReached)
		err.minDelay = computeRemainingMinAge(c.minAge, &claim.record, c.db.now())
	default:
		err.reason += "; the lookup found nothing, but an attempt without Reconcile may not have sent the token"
		err.advice = resolveAdvice
		err.retryable = false
	}
	return err
}
