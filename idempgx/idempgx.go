// Package idempgx stores idem's records in PostgreSQL through a native pgx pool. With this store, [idem.DoTx] and
// the EnqueueTx method of package outbox take a [pgx.Tx], as sqlc's generated queries, CopyFrom and SendBatch need.
//
// The schema, the options and the behavior are those of [sqlstore.Postgres], and both stores can share one table.
package idempgx

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/sqlcore"
	"github.com/idem/idem/internal/sqlcore/postgres"
	"github.com/idem/idem/sqlstore"
)

// A Store keeps records in one table. Pass it to [idem.New]. It does not need to be closed, but close the
// [idem.DB] before the pool.
//
// If the pool has two or more connections, the store reserves one of them while any fn of [idem.Do] or
// [idem.Flow] is running, so that it can renew their leases.
type Store struct{ *coreStore }

// coreStore lets Store embed the implementation without exporting a field.
type coreStore = sqlcore.Store

var (
	_ driver.TxStore[pgx.Tx]   = (*Store)(nil)
	_ driver.TxWriter[pgx.Tx]  = (*Store)(nil)
	_ driver.Clock             = (*Store)(nil)
	_ driver.OptimisticClaimer = (*Store)(nil)
)

// New returns a store in the database of pool, which must be a primary server. It creates the schema if that does
// not exist (see [sqlstore.PostgresSchema]), and rejects a newer schema.
func New(ctx context.Context, pool *pgxpool.Pool, opts ...sqlstore.Option) (*Store, error) {
	core, err := openCore(ctx, pool, sqlcore.NewConfig(opts))
	if configErr, ok := errors.AsType[*sqlcore.ConfigError](err); ok {
		return nil, fmt.Errorf("%w: %w", idem.ErrInvalid, configErr)
	}
	if err != nil {
		return nil, fmt.Errorf("idempgx: %w", err)
	}
	return &Store{core}, nil
}

func openCore(ctx context.Context, pool *pgxpool.Pool, config sqlcore.Config) (*sqlcore.Store, error) {
	if pool == nil {
		return nil, sqlcore.NewConfigError("pool is nil; expected an open *pgxpool.Pool")
	}
	dialect, err := postgres.New(config.Table)
	if err != nil {
		return nil, err
	}
	return sqlcore.Open(ctx, nativePool{pool}, dialect, config)
}

// SwapTx implements [driver.TxStore].
func (s *Store) SwapTx(ctx context.Context, checks []driver.Write, effect func(pgx.Tx) driver.Commit) error {
	return s.coreStore.SwapTx(ctx, checks, func(c sqlcore.Conn) driver.Commit { return effect(c.(*conn).tx) })
}

// GetInTx implements [driver.TxWriter].
func (s *Store) GetInTx(ctx context.Context, tx pgx.Tx, key string) (driver.Entry, error) {
	return s.coreStore.GetInTx(ctx, &executor{target: tx}, key)
}

// SwapInTx implements [driver.TxWriter].
func (s *Store) SwapInTx(ctx context.Context, tx pgx.Tx, writes ...driver.Write) error {
	return s.coreStore.SwapInTx(ctx, &executor{target: tx}, writes...)
}

// NextSequence implements [driver.TxWriter].
func (s *Store) NextSequence(ctx context.Context, tx pgx.Tx) (int64, error) {
	return s.coreStore.NextSequence(ctx, &executor{target: tx})
}
