package sqlite

// SQLite does not allow a transaction to raise its synchronous setting, so the application's commit may not be
// synced. The claim that precedes an operation is, and that makes every earlier commit durable too.

import (
	"context"
	"errors"
	"math"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/sqlcore"
)

// ReadInTx implements [sqlcore.TxWriter]. It takes the write lock first, because a transaction that has already
// read cannot wait for it.
func (d *Dialect) ReadInTx(ctx context.Context, tx sqlcore.Executor, key string) (sqlcore.Row, error) {
	if err := ctx.Err(); err != nil {
		return sqlcore.Row{}, err
	}
	ctx = context.Background() // an interrupt could roll back the transaction
	if _, err := tx.Exec(ctx, d.statements.lock); err != nil {
		return sqlcore.Row{}, err
	}
	rows, err := d.Read(ctx, tx, []string{key}, math.MaxInt32)
	if err != nil || len(rows) == 0 {
		return sqlcore.Row{}, err
	}
	return rows[0], nil
}

// ApplyInTx implements [sqlcore.TxWriter].
func (d *Dialect) ApplyInTx(_ context.Context, tx sqlcore.Executor, writes []driver.Write) error {
	ctx := context.Background()
	if _, err := tx.Exec(ctx, d.statements.lock); err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, `SAVEPOINT idem_swap`); err != nil {
		return err
	}
	list := make(sqlcore.OperationList, len(writes))
	for i, write := range writes {
		list[i].Write = write
	}
	outcome, err := d.applyList(tx, list)
	if err == nil && outcome.Err() == nil {
		_, err = tx.Exec(ctx, `RELEASE idem_swap`)
		return err
	}
	if _, undoErr := tx.Exec(ctx, `ROLLBACK TO idem_swap; RELEASE idem_swap`); err != nil || undoErr != nil {
		return errors.Join(err, undoErr)
	}
	return outcome.Err()
}

// NextSequence implements [sqlcore.TxWriter].
func (d *Dialect) NextSequence(_ context.Context, tx sqlcore.Executor) (sequence int64, err error) {
	err = sqlcore.QueryRow(context.Background(), tx, d.statements.nextSequence, &sequence)
	return sequence, err
}
