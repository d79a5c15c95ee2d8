// Package outbox stores operations with their input, and finishes them with no caller.
//
// [Outbox.Enqueue] makes an operation durable. Workers in any process that calls [Outbox.Run] then make the
// [idem.Do] or [idem.Flow] call for it, and retry until it has an outcome, across restarts. The guarantee is that
// of package idem: the effect happens at most once. After a crash an operation is not run again blindly. It is
// repeated only under [idem.Repeatable], or when the lookup of [idem.Reconcile] proves that nothing happened.
//
// An operation that cannot continue by itself needs attention. It is kept until [idem.Resolve],
// [Outbox.RetryNow] or [Outbox.Cancel] lets it continue or ends it.
package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/outboxcore"
	"github.com/idem/idem/internal/queue"
)

var (
	// ErrNeedsAttention means that an operation cannot continue without an operator. It is wrapped together
	// with the cause. A handler or a step that wraps it in its error, usually inside [idem.NotDone], stops the
	// attempts until [Outbox.RetryNow] is called.
	ErrNeedsAttention = outboxcore.ErrNeedsAttention

	// ErrCanceled is the stored failure of an operation that [Outbox.Cancel] has ended. It is a sentinel made
	// with [idem.Final].
	ErrCanceled = idem.Final("outbox_canceled", errors.New("outbox: the operation was canceled"))
)

// A Config describes the operations of an outbox. Exactly one of Handler and Flow must be set.
type Config[In, Out any] struct {
	// Handler performs an operation that has one effect. It is the fn of [idem.Do], and marks its errors in the
	// same way.
	Handler func(ctx context.Context, input In) (Out, error)

	// Flow performs an operation that has several effects. It is the fn of [idem.Flow].
	Flow func(ctx context.Context, steps *idem.Steps, input In) (Out, error)

	// Options returns the options of the operation's call, such as [idem.Note], [idem.Repeatable] and
	// [idem.Reconcile]. It may be nil, and it may be called many times for one operation.
	Options func(input In) []idem.Option

	// OrderingKey, if it is set, groups operations: those with the same non-empty key run one at a time, in the
	// order in which they were enqueued.
	OrderingKey func(input In) string

	// Retry sets the delays between attempts. By default their number has no limit.
	Retry idem.RetryPolicy

	// Workers is how many operations this process runs at a time. Zero means 8.
	Workers int

	// RateLimit is how many attempts this process starts per second. Zero means no limit.
	RateLimit float64

	// ShutdownTimeout is how long Run waits for running handlers before it cancels them. Zero means 30 seconds.
	ShutdownTimeout time.Duration
}

const (
	defaultWorkers         = 8
	defaultShutdownTimeout = 30 * time.Second
)

func (c *Config[In, Out]) validate() error {
	switch {
	case (c.Handler == nil) == (c.Flow == nil):
		return errors.New("exactly one of Config.Handler and Config.Flow must be set")
	case c.Workers < 0:
		return fmt.Errorf("Config.Workers is %d; expected a positive number, or 0 for the default", c.Workers)
	case c.RateLimit < 0 || math.IsNaN(c.RateLimit):
		return fmt.Errorf("Config.RateLimit is %v; expected a positive number, or 0 for no limit", c.RateLimit)
	case c.ShutdownTimeout < 0 || 0 < c.ShutdownTimeout && c.ShutdownTimeout < time.Millisecond:
		return fmt.Errorf("Config.ShutdownTimeout is %v; expected 0, or at least 1ms", c.ShutdownTimeout)
	}
	return checkInputType[In]()
}

// An Outbox runs the operations of one scope, whose inputs have type In and whose results have type Out. It is
// safe for concurrent use.
type Outbox[In, Out any] struct {
	core   outboxcore.Core[idem.Key, idem.Option, idem.Record]
	config Config[In, Out]
	runner runner
}

// New returns the outbox of scope. An operation belongs to the scope's name, so every process that creates an
// outbox for that name on the same store shares its operations. New starts no workers; see [Outbox.Run].
func New[In, Out any](scope *idem.Scope, config Config[In, Out]) (*Outbox[In, Out], error) {
	if err := config.validate(); err != nil {
		return nil, fmt.Errorf("%w: %w", idem.ErrInvalid, err)
	}
	core, err := outboxcore.Open[idem.Key, idem.Option, idem.Record](scope, config.Retry)
	if err != nil {
		return nil, err
	}
	o := &Outbox[In, Out]{core: core, config: config}
	o.runner.settings = dispatchSettings{
		scheduler: core,
		attempt: func(ctx context.Context, item queue.Item, onSuccess func()) outboxcore.Report {
			return core.Attempt(ctx, item, o.newHandler(onSuccess))
		},
		workerCount:     cmp.Or(config.Workers, defaultWorkers),
		rateLimiter:     newRateLimiter(config.RateLimit),
		shutdownTimeout: cmp.Or(config.ShutdownTimeout, defaultShutdownTimeout),
	}
	return o, nil
}

type (
	handler = outboxcore.Handler[idem.Key, idem.Option]
	call    = outboxcore.Call[idem.Key, idem.Option]
)

// newHandler returns the function through which the core decodes an input and makes its call. onSuccess is
// called when Config.Handler has returned a value, before that is stored. It may be nil if no call is made.
func (o *Outbox[In, Out]) newHandler(onSuccess func()) handler {
	return func(stored []byte) ([]idem.Option, call, error) {
		input, err := decodeInput[In](stored)
		if err != nil {
			return nil, nil, fmt.Errorf("this process cannot decode the stored input: %w", err)
		}
		return o.buildOptions(input), o.newCall(input, onSuccess), nil
	}
}

func (o *Outbox[In, Out]) newCall(input In, onSuccess func()) call {
	return func(ctx context.Context, key idem.Key, opts []idem.Option) (err error) {
		if o.config.Flow != nil {
			_, err = idem.Flow(ctx, key, nil, func(ctx context.Context, steps *idem.Steps) (Out, error) {
				return o.config.Flow(ctx, steps, input)
			}, opts...)
			return err
		}
		_, err = idem.Do(ctx, key, nil, func(ctx context.Context) (Out, error) {
			result, err := o.config.Handler(ctx, input)
			if err == nil {
				onSuccess()
			}
			return result, err
		}, opts...)
		return err
	}
}

func (o *Outbox[In, Out]) buildOptions(input In) []idem.Option {
	if o.config.Options == nil {
		return nil
	}
	return o.config.Options(input)
}

// Run runs the operations as they become due, until ctx ends. It then starts no more, waits for the running
// handlers, cancels those that exceed [Config.ShutdownTimeout], and returns nil. A handler's context has the
// values of ctx.
//
// Run outlasts failures of the store that may be transient, and logs them with [log/slog]. It returns an error
// only if the DB is closed or the store has failed permanently. Concurrent calls of Run and Drain share the workers.
func (o *Outbox[In, Out]) Run(ctx context.Context) error { return o.runner.run(ctx, false) }

// Drain is like Run, but returns nil as soon as only an operator or a future [RunAt] can advance any operation.
// If ctx ends first, it returns ctx's error together with that of the last failed attempt.
func (o *Outbox[In, Out]) Drain(ctx context.Context) error { return o.runner.run(ctx, true) }

// Wait blocks until the operation has an outcome, and returns that as [idem.Do] would. It returns
// [ErrNeedsAttention] with the cause if the operation cannot continue, and [idem.ErrNotFound] if key has no
// record. Wait runs nothing itself.
func (o *Outbox[In, Out]) Wait(ctx context.Context, key idem.Key) (Out, error) {
	var zero Out
	replay, attention, err := o.core.Wait(ctx, key, o.newHandler(nil))
	if replay == nil {
		return zero, cmp.Or(err, wrapAttention(attention))
	}
	return idem.Do(ctx, key, nil, func(context.Context) (Out, error) { panic("outbox: a replay ran fn") }, replay)
}

func wrapAttention(cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrNeedsAttention, cause)
}

// Cancel ends an operation that is pending, so that no effect can have happened. The key then fails with
// [ErrCanceled] for the scope's retention, and a late duplicate does not run it. Canceling again is no error.
//
// Cancel returns [idem.ErrNotFound] if key has no record, [idem.ErrInProgress] if the operation is running, and
// [idem.ErrInvalid] in any other state.
func (o *Outbox[In, Out]) Cancel(ctx context.Context, key idem.Key) error {
	return o.core.Cancel(ctx, key, ErrCanceled)
}

// RetryNow ends the backoff of these operations, or of all if no key is given, and gives those that need attention
// a new set of attempts. Call it when connectivity returns. It does not override [RunAt] or the order, and it never
// runs an operation in doubt again unless that is Repeatable or a lookup proves that nothing happened.
// With no key, it reads the whole backlog.
func (o *Outbox[In, Out]) RetryNow(ctx context.Context, keys ...idem.Key) error {
	defer o.runner.endOutage()
	if len(keys) == 0 {
		return o.core.RequeueAll(ctx)
	}
	var errs []error
	for _, key := range keys {
		errs = append(errs, o.core.Requeue(ctx, key))
	}
	return errors.Join(errs...)
}

// An Item is an operation that has no outcome yet.
type Item[In any] struct {
	Record    idem.Record
	Input     In    // zero if this process cannot decode it
	Attention error // why the operation needs attention, or nil; it matches ErrNeedsAttention
}

// List yields the operations that have no outcome yet, in no particular order. An error ends the sequence. It holds
// no lock, so the loop may call other methods.
func (o *Outbox[In, Out]) List(ctx context.Context) iter.Seq2[Item[In], error] {
	return func(yield func(Item[In], error) bool) {
		for listed, err := range o.core.List(ctx, o.newHandler(nil)) {
			input, _ := decodeInput[In](listed.Input) // Attention reports the error
			if !yield(Item[In]{Record: listed.Record, Input: input, Attention: wrapAttention(listed.Attention)}, err) {
				return
			}
		}
	}
}

// Stats counts the operations that have no outcome yet. Each is counted once.
type Stats struct {
	Pending        int // waiting for a first or another attempt
	Running        int
	NeedsAttention int
}

// Stats counts the operations that [Outbox.List] yields. It takes time in proportion to their number.
func (o *Outbox[In, Out]) Stats(ctx context.Context) (Stats, error) {
	var stats Stats
	for listed, err := range o.core.List(ctx, o.newHandler(nil)) {
		switch {
		case err != nil:
			return Stats{}, err
		case listed.Attention != nil:
			stats.NeedsAttention++
		case listed.Record.State == idem.Running:
			stats.Running++
		default:
			stats.Pending++
		}
	}
	return stats, nil
}
