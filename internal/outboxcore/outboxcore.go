// Package outboxcore is the interface between package outbox, which schedules operations, and package idem,
// which owns every transition of their records.
//
// Package idem imports this package, so its types appear here as the type parameters Key, Option and Record.
package outboxcore

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/encoding/fingerprint"
	"github.com/idem/idem/internal/encoding/record"
	"github.com/idem/idem/internal/queue"
)

// ErrNeedsAttention is outbox.ErrNeedsAttention.
var ErrNeedsAttention = errors.New("outbox: needs attention")

// A Core gives access to the operations of one scope.
type Core[Key, Option, Record any] interface {
	Scheduler

	// Store returns the scope's store.
	Store() driver.Store

	// Enqueue stores operations, whose keys differ, in order. After an error, a prefix of them is stored.
	Enqueue(ctx context.Context, operations []NewOperation[Key, Option]) error

	// EnqueueInTx stores operation through tx.
	EnqueueInTx(ctx context.Context, tx Tx, operation NewOperation[Key, Option]) error

	// Attempt makes one attempt at the operation of item, unless it is no longer in that position.
	Attempt(ctx context.Context, item queue.Item, handler Handler[Key, Option]) Report

	// Wait blocks until key is terminal or needs attention. In the first case, it returns the option with
	// which Do returns the stored outcome.
	Wait(ctx context.Context, key Key, handler Handler[Key, Option]) (replay Option, attention, err error)

	// Cancel stores failure, which is a Final error, as the outcome of key if that is pending.
	Cancel(ctx context.Context, key Key, failure error) error

	// Requeue makes the operation of key due now if it is backing off or needs attention.
	Requeue(ctx context.Context, key Key) error

	// RequeueAll is Requeue for every operation.
	RequeueAll(ctx context.Context) error

	// List yields the operations that are not terminal, with the reason why each needs attention, if it does.
	List(ctx context.Context, handler Handler[Key, Option]) iter.Seq2[Listed[Record], error]
}

// A Scheduler is the part of a [Core] that finds due operations.
type Scheduler interface {
	// Now returns the store's time, in Unix nanoseconds.
	Now() int64

	// PollInterval returns how often to read the store for changes that cause no notification.
	PollInterval() time.Duration

	// Subscribe calls notify, which must not block, when this process adds an item to queue or closes the DB.
	Subscribe(queue record.Queue, notify func()) (cancel func())

	// ListQueue is [queue.Set.List].
	ListQueue(ctx context.Context, queue record.Queue, startTime int64, limit int) ([]queue.Item, error)

	// LinkArrivals moves a batch of operations from [record.QueueArrivals] to their lanes, and reports whether
	// more may be left.
	LinkArrivals(ctx context.Context) (hasMore bool, err error)

	// ComputeDelay returns the backoff delay after this number of failed attempts.
	ComputeDelay(attemptCount int) time.Duration
}

// A NewOperation is an operation to enqueue.
type NewOperation[Key, Option any] struct {
	Key         Key
	Fingerprint fingerprint.Fingerprint
	Input       []byte
	OrderingKey string
	RunAt       time.Time
	Options     []Option
}

// A Tx is a [driver.TxWriter] that is bound to a transaction.
type Tx interface {
	Get(ctx context.Context, key string) (driver.Entry, error)
	Swap(ctx context.Context, writes ...driver.Write) error
	NextSequence(ctx context.Context) (int64, error)

	// OnCommit calls notify after the commit, if the transaction supports that.
	OnCommit(notify func())
}

// A Handler decodes a stored input. It returns the options of the operation's call, and a function that makes
// that call.
type Handler[Key, Option any] func(input []byte) ([]Option, Call[Key, Option], error)

// A Call calls idem.Do or idem.Flow, and returns its error.
type Call[Key, Option any] func(ctx context.Context, key Key, opts []Option) error

// A Listed is an operation that is not terminal.
type Listed[Record any] struct {
	Record    Record
	Input     []byte
	Attention error
}

// A Result classifies what [Core.Attempt] did.
type Result uint8

// The results. After the first three, the item has left its position.
const (
	Skipped   Result = iota // nothing ran, or nothing that shows whether the provider is reachable
	Completed               // the operation is terminal
	Failed                  // the attempt failed, and the operation is backing off or needs attention
	Busy                    // another caller is running the operation, or the store failed; try the item again soon
	Ignored                 // this process cannot read the operation
)

// A Report describes what [Core.Attempt] did.
type Report struct {
	Result   Result
	HasRun   bool          // the handler or its lookup was started
	Err      error         // of the attempt or the store
	MinDelay time.Duration // what the handler asked for with RetryAfter
}

// opener holds the argument of Register. Its type has type parameters that this package cannot name.
var opener any

// Register sets the function that [Open] calls. Package idem calls it during initialization.
func Register[Scope, Policy, Key, Option, Record any](open func(Scope, Policy) (Core[Key, Option, Record], error)) {
	opener = open
}

// Open returns the Core of scope, whose workers retry according to policy.
func Open[Key, Option, Record, Scope, Policy any](scope Scope, policy Policy) (Core[Key, Option, Record], error) {
	return opener.(func(Scope, Policy) (Core[Key, Option, Record], error))(scope, policy)
}
