package sqlstore

import (
	"context"
	"database/sql"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/sqlcore"
)

// GetInTx implements [driver.TxWriter].
func (s *Store) GetInTx(ctx context.Context, tx *sql.Tx, key string) (driver.Entry, error) {
	return s.coreStore.GetInTx(ctx, newTxExecutor(tx), key)
}

// SwapInTx implements [driver.TxWriter].
func (s *Store) SwapInTx(ctx context.Context, tx *sql.Tx, writes ...driver.Write) error {
	return s.coreStore.SwapInTx(ctx, newTxExecutor(tx), writes...)
}

// NextSequence implements [driver.TxWriter].
func (s *Store) NextSequence(ctx context.Context, tx *sql.Tx) (int64, error) {
	return s.coreStore.NextSequence(ctx, newTxExecutor(tx))
}

// newTxExecutor uses no prepared statement, because tx may be from another pool, and would keep every statement
// that is bound to it until it ends.
func newTxExecutor(tx *sql.Tx) sqlcore.Executor { return &conn{pool: new(pool), tx: tx} }
