package sqlcore

import (
	"context"
	"errors"
	"fmt"

	"github.com/idem/idem/driver"
)

// A TxWriter is the part of a [Dialect] that runs in a transaction of the application. Its methods use no other
// connection, and change no setting except to make the commit durable.
type TxWriter interface {
	// ReadInTx returns the row of key with its data, or the zero Row.
	ReadInTx(ctx context.Context, tx Executor, key string) (Row, error)

	// ApplyInTx applies all of writes, which are Checks and Puts, or returns [driver.ErrConflict] and applies none.
	ApplyInTx(ctx context.Context, tx Executor, writes []driver.Write) error

	// NextSequence is [driver.TxWriter.NextSequence].
	NextSequence(ctx context.Context, tx Executor) (int64, error)
}

// GetInTx is [driver.TxWriter.GetInTx] for the transaction in which tx runs its statements.
func (s *Store) GetInTx(ctx context.Context, tx Executor, key string) (driver.Entry, error) {
	row, err := s.dialect.ReadInTx(ctx, tx, key)
	if err != nil {
		return driver.Entry{}, s.wrapTxError(ctx, err)
	}
	row.Held = s.isHeld(row)
	return row.Entry, nil
}

// SwapInTx is [driver.TxWriter.SwapInTx] for the transaction in which tx runs its statements.
func (s *Store) SwapInTx(ctx context.Context, tx Executor, writes ...driver.Write) error {
	if ctx.Err() != nil || len(writes) == 0 {
		return ctx.Err()
	}
	return s.wrapTxError(ctx, s.dialect.ApplyInTx(ctx, tx, writes))
}

// NextSequence is [driver.TxWriter.NextSequence] for the transaction in which tx runs its statements.
func (s *Store) NextSequence(ctx context.Context, tx Executor) (int64, error) {
	sequence, err := s.dialect.NextSequence(ctx, tx)
	return sequence, s.wrapTxError(ctx, err)
}

// wrapTxError is [Store.wrapError] for a statement in the application's transaction, which the store cannot retry.
func (s *Store) wrapTxError(ctx context.Context, err error) error {
	switch {
	case s.classify(err) == ClassBusy:
		return fmt.Errorf("transaction conflicts with another; roll it back and run it again: %w", err)
	case errors.Is(err, ErrTxDone):
		return fmt.Errorf("%w: %w", driver.ErrPermanent, err)
	}
	return s.wrapError(ctx, err)
}
