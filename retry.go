package idem

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/encoding/record"
	"github.com/idem/idem/internal/outboxcore"
)

// A RetryPolicy configures [Retry]. The zero RetryPolicy retries until the context ends.
type RetryPolicy struct {
	MaxAttempts  int           // including the first; 0 means no limit
	InitialDelay time.Duration // 0 means 500 ms; the delay doubles after each attempt, with jitter
	MaxDelay     time.Duration // 0 means 1 minute, or InitialDelay if that is longer
}

const (
	defaultInitialDelay = 500 * time.Millisecond
	defaultMaxDelay     = time.Minute
)

// Retry repeats the call for as long as its error satisfies [IsRetryable]. It never runs fn where a manual
// retry would not, and it holds no claim during a delay, so a crash there leaves nothing in doubt.
//
// When the attempts run out, the context ends or the DB is closed, the call returns the error of its last
// attempt, which then also matches the context's error or [ErrClosed]. While the outcome of an attempt is
// unknown, that error is [ErrInDoubt], whatever failed later.
//
// As a scope's option, Retry applies only to the outermost call: not to steps, and not inside the fn of a
// call that retries.
func Retry(policy RetryPolicy) Option {
	return func(options *callOptions) { options.retry = &policy }
}

// RetryAfter returns err with a minimum delay before [Retry] makes the next attempt, such as a provider's
// Retry-After header. err keeps its marker, or its lack of one. RetryAfter(delay, nil) is nil.
func RetryAfter(delay time.Duration, err error) error {
	if err == nil {
		return nil
	}
	return &retryAfterError{delay, err}
}

type retryAfterError struct {
	delay time.Duration
	err   error
}

func (e *retryAfterError) Error() string { return e.err.Error() }
func (e *retryAfterError) Unwrap() error { return e.err }

// findRetryAfter returns the longest delay that RetryAfter has set anywhere in err, or zero.
func findRetryAfter(err error) (longest time.Duration) {
	switch err := err.(type) { //nolint:errorlint // this function is the traversal of the error tree
	case *retryAfterError:
		return max(err.delay, findRetryAfter(err.err))
	case *keyError:
		return max(err.minDelay, findRetryAfter(err.cause))
	case interface{ Unwrap() error }:
		return findRetryAfter(err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, joined := range err.Unwrap() {
			longest = max(longest, findRetryAfter(joined))
		}
	}
	return longest
}

// IsRetryable reports whether the call that returned err can get further if it is repeated later, with no
// operator. That is so after [ErrNotDone], a transient store failure, [ErrInProgress], [ErrStale], the
// [ErrNotSaved] of a DoTx or a Flow, an unfinished flow, and an [ErrInDoubt] that [Repeatable] or
// [Reconcile] can still resolve.
//
// It is false for whatever [ErrMismatch], [ErrInvalid] or [ErrResultType] caused, in a step too, for the
// ErrNotSaved of Do, for a stored failure, and for a context's own error.
func IsRetryable(err error) bool {
	if state, _ := findMarker(err, nil); state != InDoubt { // err is from an fn, and not from a call
		return state == absent && !hasPermanentCause(err)
	}
	keyErr, ok := errors.AsType[*keyError](err)
	return ok && keyErr.retryable && !hasPermanentCause(keyErr)
}

// hasPermanentCause reports whether err was caused by something that no retry changes.
func hasPermanentCause(err error) bool {
	return slices.ContainsFunc(permanentErrors, func(permanent error) bool { return errors.Is(err, permanent) })
}

var permanentErrors = []error{
	ErrMismatch, ErrInvalid, ErrResultType, ErrClosed, ErrCorrupt, driver.ErrPermanent, record.ErrNewerVersion,
	outboxcore.ErrNeedsAttention,
	bolterrors.ErrDatabaseNotOpen,
}

func (p *RetryPolicy) validate() error {
	if p != nil && (p.MaxAttempts < 0 || p.InitialDelay < 0 || p.MaxDelay < 0) {
		return fmt.Errorf("the RetryPolicy is %+v; expected no negative field", *p)
	}
	return nil
}

// computeDelay returns the delay after this number of failed attempts: between half and all of a limit that
// doubles with each attempt, up to MaxDelay. It is always positive.
func (p *RetryPolicy) computeDelay(attemptCount int) time.Duration {
	initial := cmp.Or(p.InitialDelay, defaultInitialDelay)
	limit := cmp.Or(p.MaxDelay, max(defaultMaxDelay, initial))
	if doublings := attemptCount - 1; initial <= limit>>doublings { // so the shift cannot overflow
		limit = initial << doublings
	}
	return limit - rand.N(limit/2+1)
}

// inheritsRetry reports whether the scope's Retry option applies to c.
func (c *call) inheritsRetry() bool {
	isRetrying := func(enclosing *claim) bool {
		outer := enclosing.call
		return outer.worker != nil || outer.retry != nil && outer.retry.MaxAttempts != 1
	}
	return c.key.steps == nil && c.parent.findRunning(isRetrying) == nil
}

// runWithRetries runs the state machine until it returns an error that is not retryable, or a limit is reached.
func (c *call) runWithRetries(ctx context.Context) error {
	var reported *keyError // what to return if there is no further attempt
	var unknown *keyError  // the last attempt whose outcome is unknown, unless a later attempt has resolved that
	for {
		err := c.runStateMachine(ctx)
		latest, ok := err.(*keyError) //nolint:errorlint // runStateMachine does not wrap it
		if !ok {
			interrupted := reported != nil && ctx.Err() != nil && errors.Is(err, ctx.Err()) && !isFinalError(err)
			// ErrNotDone no longer holds once another call has claimed the key.
			if interrupted && (!errors.Is(reported, ErrNotDone) || !c.foundRecord) {
				return reported.withLaterError(err)
			}
			return err
		}

		reported = latest
		switch {
		case latest.isOutcomeUnknown():
			unknown = latest
		case latest.describesRecord():
			unknown = nil
		case unknown != nil:
			reported = unknown.withLaterError(latest)
		}
		if !IsRetryable(latest) || latest.requiresFlowRetry {
			return reported
		}
		stopErr := ctx.Err()
		if c.event.Attempts != c.retry.MaxAttempts {
			stopErr = c.delay(ctx, max(c.retry.computeDelay(c.event.Attempts), findRetryAfter(latest)))
		} else if stopErr == nil {
			return reported
		}
		if stopErr != nil {
			return reported.withLaterError(stopErr)
		}
		c.event.Attempts++
	}
}

// delay waits for duration, and returns an error if ctx ends or the DB is closed first.
func (c *call) delay(ctx context.Context, duration time.Duration) error {
	start := time.Now()
	defer func() { c.event.Delayed += time.Since(start) }()
	return c.db.sleep(ctx, duration)
}
