package idem

// This file and the other outbox_*.go files implement the interface that package outbox is built on.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/encoding/record"
	"github.com/idem/idem/internal/outboxcore"
	"github.com/idem/idem/internal/queue"
)

func init() { outboxcore.Register(newOutboxCore) }

// An outboxCore implements [outboxcore.Core] for one scope.
type outboxCore struct {
	db     *DB
	scope  *Scope
	queues queue.Set
	policy RetryPolicy
}

type outboxHandler = outboxcore.Handler[Key, Option]

func newOutboxCore(scope *Scope, policy RetryPolicy) (outboxcore.Core[Key, Option, Record], error) {
	if err := errors.Join(scope.validate(), policy.validate()); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	scope.db.outboxScopes.Store(scope.name, true)
	return &outboxCore{db: scope.db, scope: scope, queues: scope.findQueues(), policy: policy}, nil
}

func (s *Scope) findQueues() queue.Set { return queue.NewSet(s.db.store, s.name) }

func (o *outboxCore) Store() driver.Store         { return o.db.store }
func (o *outboxCore) Now() int64                  { return o.db.now() }
func (o *outboxCore) PollInterval() time.Duration { return o.db.pollInterval }

func (o *outboxCore) ComputeDelay(attemptCount int) time.Duration {
	return o.policy.computeDelay(attemptCount)
}

func (o *outboxCore) Subscribe(kind record.Queue, notify func()) (cancel func()) {
	return o.db.subscribe(o.queues.Topic(kind), func(driver.Entry) { notify() })
}

func (o *outboxCore) ListQueue(
	ctx context.Context, kind record.Queue, startTime int64, limit int,
) ([]queue.Item, error) {
	if err := o.db.beginCall(ctx, Key{}); err != nil {
		return nil, err
	}
	defer o.db.endCall()
	items, err := o.queues.List(ctx, kind, startTime, limit)
	if err != nil {
		return nil, fmt.Errorf("idem: listing the outbox of scope %q: %w", o.scope.name, err)
	}
	return items, nil
}

// validateKey returns an error unless key can be an operation of this outbox.
func (o *outboxCore) validateKey(key Key) error {
	if err := key.validate(); err != nil {
		return err
	}
	if key.scope.db != o.db || key.scope.name != o.scope.name || key.isStep() {
		return newInvalidError(key, fmt.Errorf("expected a key from Scope.Key of the outbox's scope %q", o.scope.name))
	}
	return nil
}

// beginKeyCall validates key and calls beginCall.
func (o *outboxCore) beginKeyCall(ctx context.Context, key Key) error {
	if err := o.validateKey(key); err != nil {
		return err
	}
	_, err := beginKeyCall(ctx, key)
	return err
}

func (o *outboxCore) Cancel(ctx context.Context, key Key, failure error) error {
	if err := o.beginKeyCall(ctx, key); err != nil {
		return err
	}
	defer o.db.endCall()
	result := classifyError(failure, nil)
	return o.db.updateRecord(ctx, key, func(current *recordSnapshot) (*record.Record, error) {
		if current.state() == Failed && current.Code == result.code {
			return nil, nil
		}
		if err := checkCancelable(key, current); err != nil {
			return nil, err
		}
		return new(buildCompletion(current.Record, result, current.readAt)), nil
	})
}

func (o *outboxCore) Requeue(ctx context.Context, key Key) error {
	if err := o.beginKeyCall(ctx, key); err != nil {
		return err
	}
	defer o.db.endCall()
	return o.db.requeue(ctx, key)
}

// requeue applies requeueOperation to the operation of key, if that is requeueable.
func (db *DB) requeue(ctx context.Context, key Key) error {
	return db.updateRecord(ctx, key, func(current *recordSnapshot) (*record.Record, error) {
		switch {
		case current.state() == absent:
			return nil, newNotFoundError(key)
		case !isRequeueable(current):
			return nil, nil
		}
		return replaceOperation(current, requeueOperation(current.Operation, current.readAt)), nil
	})
}

// requeueBatchSize is how many operations RequeueAll updates concurrently, so that they share commits.
const requeueBatchSize = 128

func (o *outboxCore) RequeueAll(ctx context.Context) error {
	var batch []Key
	query := driver.Query{Prefix: o.scope.prefix, PinnedOnly: true}
	for entry, err := range listEntries(ctx, query, o.db.readPage) {
		if err == nil && len(batch) == requeueBatchSize {
			err = o.requeueBatch(ctx, batch)
			batch = batch[:0]
		}
		if err != nil {
			return err
		}
		current, _ := o.db.decodeRecord(entry, 0) // List reports an unreadable record
		if isRequeueable(&current) {
			batch = append(batch, Key{scope: o.scope, id: entry.Key})
		}
	}
	return o.requeueBatch(ctx, batch)
}

func (o *outboxCore) requeueBatch(ctx context.Context, keys []Key) error {
	return runConcurrently(len(keys), func(index int) error {
		err := o.Requeue(ctx, keys[index])
		if errors.Is(err, ErrNotFound) || errors.Is(err, ErrCorrupt) { // List reports a corrupt record
			return nil
		}
		return err
	})
}

// runConcurrently calls run with each index below count, and returns the first error. Stores batch concurrent
// reads and writes.
func runConcurrently(count int, run func(index int) error) error {
	if count == 1 {
		return run(0)
	}
	errs := make([]error, count)
	var group sync.WaitGroup
	for index := range count {
		group.Go(func() { errs[index] = recoverStorePanic(func() error { return run(index) }) })
	}
	group.Wait()
	return cmp.Or(errs...)
}
