package outbox

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"reflect"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/encoding/fingerprint"
	"github.com/idem/idem/internal/outboxcore"
	"github.com/idem/idem/internal/storechain"
)

// An EnqueueOption configures an operation when it is first enqueued.
type EnqueueOption func(*enqueueOptions)

type enqueueOptions struct{ runAt time.Time }

// RunAt delays the first attempt until the store's clock reaches t. The operation blocks those after it that have
// its ordering key.
func RunAt(t time.Time) EnqueueOption {
	return func(options *enqueueOptions) { options.runAt = t }
}

type newOperation = outboxcore.NewOperation[idem.Key, idem.Option]

// Enqueue stores an operation, which is durable when it returns nil. key must be from the outbox's scope.
//
// The input is the fingerprint. The same key and input again do nothing if the operation is enqueued or has an
// outcome, and another input is [idem.ErrMismatch]. If a direct call has left the key running, in doubt or
// unfinished, the outbox takes over from there. An input that would not be decoded whole, or that takes more than
// 64 MiB, is [idem.ErrInvalid]. After any other error the operation may have been stored, so call Enqueue again.
func (o *Outbox[In, Out]) Enqueue(ctx context.Context, key idem.Key, input In, opts ...EnqueueOption) error {
	operation, err := o.buildOperation(key, input, opts)
	if err != nil {
		return err
	}
	return o.core.Enqueue(ctx, []newOperation{operation})
}

// EnqueueTx is [Outbox.Enqueue] inside tx: the operation exists if and only if tx commits. tx is a transaction on
// the store's database, from [idem.DoTx] or the application's own: a *bolt.Tx, a *sql.Tx or a pgx.Tx. A duplicate
// or [idem.ErrMismatch] leaves tx usable.
func (o *Outbox[In, Out]) EnqueueTx[Tx any](
	ctx context.Context, tx Tx, key idem.Key, input In, opts ...EnqueueOption,
) error {
	writer, ok := storechain.Find[driver.TxWriter[Tx]](o.core.Store())
	if !ok {
		return fmt.Errorf("%w: store %T has no transactions of type %v",
			idem.ErrInvalid, o.core.Store(), reflect.TypeFor[Tx]())
	}
	if reflect.ValueOf(&tx).Elem().IsZero() {
		return fmt.Errorf("%w: tx is nil", idem.ErrInvalid)
	}
	operation, err := o.buildOperation(key, input, opts)
	if err != nil {
		return err
	}
	return o.core.EnqueueInTx(ctx, boundTx[Tx]{writer, tx}, operation)
}

// The limits of one commit of EnqueueAll.
const (
	maxBatchCount = 256
	maxBatchBytes = 4 << 20
)

// EnqueueAll is [Outbox.Enqueue] for each item, in order, with many in one commit. After an error, a prefix of the
// items is durable, and it is safe to repeat the call.
func (o *Outbox[In, Out]) EnqueueAll(ctx context.Context, items iter.Seq2[idem.Key, In], opts ...EnqueueOption) error {
	var batch []newOperation
	batchKeys := make(map[string]bool)
	byteCount := 0
	for key, input := range items {
		operation, err := o.buildOperation(key, input, opts)
		if err != nil {
			return cmp.Or(o.core.Enqueue(ctx, batch), err)
		}
		keyText := key.String()
		if len(batch) == maxBatchCount || byteCount >= maxBatchBytes || batchKeys[keyText] {
			if err := o.core.Enqueue(ctx, batch); err != nil {
				return err
			}
			batch = batch[:0]
			byteCount = 0
			clear(batchKeys)
		}
		batch = append(batch, operation)
		batchKeys[keyText] = true
		byteCount += len(operation.Input)
	}
	return o.core.Enqueue(ctx, batch)
}

func (o *Outbox[In, Out]) buildOperation(key idem.Key, input In, opts []EnqueueOption) (newOperation, error) {
	stored, err := encodeInput(input)
	if err != nil {
		return newOperation{}, fmt.Errorf("%w: key %s: %w", idem.ErrInvalid, key, err)
	}
	hash, err := fingerprint.Compute(input)
	if err != nil {
		return newOperation{}, fmt.Errorf("%w: key %s: %w", idem.ErrInvalid, key, err)
	}
	var options enqueueOptions
	for _, opt := range opts {
		if opt != nil {
			opt(&options)
		}
	}
	operation := newOperation{
		Key: key, Fingerprint: hash, Input: stored, RunAt: options.runAt, Options: o.buildOptions(input),
	}
	if o.config.OrderingKey != nil {
		operation.OrderingKey = o.config.OrderingKey(input)
	}
	return operation, nil
}

// A boundTx implements [outboxcore.Tx].
type boundTx[Tx any] struct {
	writer driver.TxWriter[Tx]
	tx     Tx
}

func (b boundTx[Tx]) Get(ctx context.Context, key string) (driver.Entry, error) {
	return b.writer.GetInTx(ctx, b.tx, key)
}

func (b boundTx[Tx]) Swap(ctx context.Context, writes ...driver.Write) error {
	return b.writer.SwapInTx(ctx, b.tx, writes...)
}

func (b boundTx[Tx]) NextSequence(ctx context.Context) (int64, error) {
	return b.writer.NextSequence(ctx, b.tx)
}

func (b boundTx[Tx]) OnCommit(notify func()) {
	if tx, ok := any(b.tx).(interface{ OnCommit(func()) }); ok { // a *bolt.Tx; the other stores are polled
		tx.OnCommit(notify)
	}
}
