package idem

import (
	"context"
	"errors"
	"time"
)

// Observe calls fn when each [Do], [DoTx] or [Flow] ends, steps included, on the caller's goroutine and
// with the caller's context. The caller waits for it.
func Observe(fn func(context.Context, Event)) DBOption {
	return func(options *dbOptions) { options.observe = fn }
}

// An Event describes a call that has ended; see [Observe]. It contains no key or result.
type Event struct {
	Scope string

	// Outcome is "done", "failed", "not_done", "in_doubt", "not_saved", "unfinished", "mismatch",
	// "in_progress", "result_type", "invalid", "stale", "closed", "canceled" or "store_error". After a
	// panic it describes the state in which the key was left.
	Outcome  string
	Replayed bool

	Attempts   int  // 1, plus the number of times that Retry repeated the call
	Lookups    int  // how often the lookup of Reconcile ran
	Reconciled bool // a lookup found the outcome

	Waited  time.Duration // for other calls with the key
	Ran     time.Duration // inside fn and the lookup
	Delayed time.Duration // between the attempts of Retry
	Total   time.Duration
}

// Info describes a call that has ended; see [Report].
type Info struct {
	Replayed bool // the outcome was already stored, and this call did not run fn
}

// Report fills in info before the call returns. Give each call an Info of its own.
func Report(info *Info) Option {
	return func(options *callOptions) {
		if info != nil {
			options.info = info
		}
	}
}

// report passes the end of a call, whose error is *err, to Report and Observe.
func (c *call) report(ctx context.Context, start time.Time, err *error) {
	if c.info != nil {
		c.info.Replayed = c.event.Replayed
	}
	if c.db.observe == nil || c.worker != nil && c.worker.policy == nil { // the Wait of an outbox is no call
		return
	}
	panicked := *err == errPanicked //nolint:errorlint // call.run sets it unwrapped
	switch {
	case !panicked:
		c.event.Outcome = formatEventOutcome(*err)
	case c.event.Outcome == "": // the panic came before fn, from a fingerprint's marshaler or a codec
		c.event.Outcome = eventOutcomes[ErrInvalid]
	}
	c.event.Scope = c.key.scope.name
	c.event.Total = c.db.stopTimer(start)
	c.db.observe(ctx, c.event)
}

// startTimer starts a measurement for an Event. Without an observer it does not read the clock.
func (db *DB) startTimer() time.Time {
	if db.observe == nil {
		return time.Time{}
	}
	return time.Now()
}

// stopTimer returns the time since startTimer returned start, or zero without an observer.
func (db *DB) stopTimer(start time.Time) time.Duration {
	if db.observe == nil {
		return 0
	}
	return time.Since(start)
}

var eventOutcomes = map[error]string{
	ErrNotDone:    "not_done",
	ErrInDoubt:    "in_doubt",
	ErrNotSaved:   "not_saved",
	ErrMismatch:   "mismatch",
	ErrInProgress: "in_progress",
	ErrResultType: "result_type",
	ErrInvalid:    "invalid",
	ErrStale:      "stale",
	ErrClosed:     "closed",
}

// formatEventOutcome returns the [Event.Outcome] of a call that returned err.
func formatEventOutcome(err error) string {
	keyErr, isKeyError := errors.AsType[*keyError](err)
	switch {
	case err == nil:
		return "done"
	case isFinalError(err):
		return "failed"
	case !isKeyError:
		return "canceled"
	case keyErr.kind != nil:
		return eventOutcomes[keyErr.kind]
	case keyErr.unfinished:
		return "unfinished"
	}
	return "store_error"
}
