package workload

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
	"github.com/idem/idem/outbox"
)

// ProducerCount is the number of producers of an [OutboxLoad]. Producer p enqueues the operations p,
// p+ProducerCount, ... in order. Each producer but the first has its own ordering key.
const ProducerCount = 4

// An OutboxLoad enqueues numbered operations and runs them. An operation's number determines its key, its
// ordering key and how it is enqueued.
type OutboxLoad struct {
	DB      *idem.DB
	OnEvent func(Event)

	// EarlierEffects holds the results of the effects before DB was opened, by operation. It is what the lookup of
	// Reconcile searches. Only a crash leaves an operation in doubt, so later effects need no lookup.
	EarlierEffects map[int]string
}

func hasOrderingKey(operation int) bool { return operation%ProducerCount != 0 }
func isEnqueuedInTx(operation int) bool { return operation%3 == 1 }
func isToBeCanceled(operation int) bool { return operation%5 == 2 }
func isToBeAwaited(operation int) bool  { return operation%7 == 3 }

func (l OutboxLoad) scope() *idem.Scope { return l.DB.Scope("operations", idem.Forever) }

func (l OutboxLoad) key(operation int) idem.Key { return l.scope().Key(fmt.Sprint(operation)) }

// txKey returns the key of the DoTx call that enqueues operation.
func (l OutboxLoad) txKey(operation int) idem.Key {
	return l.DB.Scope("enqueuing", idem.Forever).Key(fmt.Sprint(operation))
}

func (l OutboxLoad) newOutbox() (*outbox.Outbox[int, string], error) {
	return outbox.New(l.scope(), outbox.Config[int, string]{
		Handler: l.performEffect,
		Options: func(operation int) []idem.Option {
			return []idem.Option{idem.Reconcile(0, func(context.Context) (string, error) {
				if result, ok := l.EarlierEffects[operation]; ok {
					return result, nil
				}
				return "", idem.NotDone(errors.New("not found"))
			})}
		},
		OrderingKey: func(operation int) string {
			if !hasOrderingKey(operation) {
				return ""
			}
			return fmt.Sprint(operation % ProducerCount)
		},
		Retry:   idem.RetryPolicy{InitialDelay: time.Millisecond, MaxDelay: time.Millisecond},
		Workers: 3,
	})
}

// performEffect rejects some attempts, so that operations also pass through the backoff queue.
func (l OutboxLoad) performEffect(_ context.Context, operation int) (string, error) {
	if mathrand.N(8) == 0 {
		return "", idem.NotDone(errors.New("rejected"))
	}
	result := rand.Text()
	l.OnEvent(Event{Kind: OperationPerformed, Job: operation, Text: result})
	return result, nil
}

// Run enqueues the operations below end, starting each producer at its element of next. It runs workers
// meanwhile, and returns when the outbox is drained.
func (l OutboxLoad) Run(ctx context.Context, next [ProducerCount]int, end int) error {
	box, err := l.newOutbox()
	if err != nil {
		return err
	}
	l.OnEvent(Event{Kind: OutboxStarted})
	workerCtx, stopWorkers := context.WithCancel(ctx)
	runError := make(chan error, 1)
	go func() { runError <- box.Run(workerCtx) }()
	var errs [ProducerCount]error
	var producers sync.WaitGroup
	for producer, first := range next {
		producers.Go(func() {
			for operation := first; operation < end && errs[producer] == nil; operation += ProducerCount {
				errs[producer] = l.produceOperation(ctx, box, operation)
			}
		})
	}
	producers.Wait()
	drainError := box.Drain(ctx)
	stopWorkers()
	return errors.Join(errors.Join(errs[:]...), drainError, <-runError)
}

// produceOperation enqueues operation, and then cancels it or waits for it if its number says so.
func (l OutboxLoad) produceOperation(ctx context.Context, box *outbox.Outbox[int, string], operation int) error {
	if err := l.enqueueOperation(ctx, box, operation); err != nil {
		return err
	}
	l.OnEvent(Event{Kind: OperationEnqueued, Job: operation})
	switch {
	case isToBeCanceled(operation):
		err := box.Cancel(ctx, l.key(operation))
		if err == nil {
			l.OnEvent(Event{Kind: OperationCanceled, Job: operation})
		}
		if errors.Is(err, idem.ErrInProgress) || errors.Is(err, idem.ErrInvalid) { // a worker was faster
			return nil
		}
		return err
	case isToBeAwaited(operation):
		result, err := box.Wait(ctx, l.key(operation))
		if err == nil {
			l.OnEvent(Event{Kind: OperationReturned, Job: operation, Text: result})
		}
		return err
	}
	return nil
}

func (l OutboxLoad) enqueueOperation(ctx context.Context, box *outbox.Outbox[int, string], operation int) error {
	if !isEnqueuedInTx(operation) {
		return box.Enqueue(ctx, l.key(operation), operation)
	}
	_, err := idem.DoTx(ctx, l.txKey(operation), nil, func(ctx context.Context, tx *bolt.Tx) (bool, error) {
		return true, box.EnqueueTx(ctx, tx, l.key(operation), operation)
	})
	return err
}
