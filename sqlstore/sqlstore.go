// Package sqlstore stores idem's records in PostgreSQL, for several machines, or in SQLite, for several
// processes that share a file. It uses the application's own *sql.DB, and imports no driver.
//
// A claim holds a lease, which is renewed while fn runs and is measured by the database's clock. A claim whose
// lease has lapsed is in doubt. Its owner can still store its outcome, unless another caller has resolved or
// claimed the key in the meantime; in that case fn's context is canceled and the call returns
// [idem.ErrNotSaved]. On SQLite, a lock in a file next to the database decides instead: a claim lapses as soon as
// its owner's process exits, and never while that lives.
package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/sqlcore"
	"github.com/idem/idem/internal/sqlcore/postgres"
	"github.com/idem/idem/internal/sqlcore/sqlite"
)

// A Store keeps records in one table. Pass it to [idem.New]. It does not need to be closed.
//
// If the pool is limited to two or more connections, the store reserves one of them while any fn of
// [idem.Do] or [idem.Flow] is running, so that it can renew their leases.
type Store struct{ *coreStore }

// coreStore lets Store embed the implementation without exporting a field.
type coreStore = sqlcore.Store

var (
	_ driver.TxStore[*sql.Tx]  = (*Store)(nil)
	_ driver.TxWriter[*sql.Tx] = (*Store)(nil)
	_ driver.Clock             = (*Store)(nil)
	_ driver.OptimisticClaimer = (*Store)(nil)
)

// Postgres returns a store in the database of db, which must be a primary server. It creates the schema if
// that does not exist (see [PostgresSchema]), and rejects a newer schema.
func Postgres(ctx context.Context, db *sql.DB, opts ...Option) (*Store, error) {
	config := sqlcore.NewConfig(opts)
	dialect, err := postgres.New(config.Table)
	if err != nil {
		return nil, wrapSetupError(err)
	}
	return openStore(ctx, db, dialect, config)
}

// SQLite returns a store in the file of db. It creates the schema if that does not exist (see
// [SQLiteSchema]), and rejects a newer schema. It also rejects a database that could lose records in a crash:
// one without a file or a journal, or with synchronous=OFF in WAL mode.
//
// The store syncs its own commits and waits for locks, so db needs no pragmas.
func SQLite(ctx context.Context, db *sql.DB, opts ...Option) (*Store, error) {
	config := sqlcore.NewConfig(opts)
	dialect, err := sqlite.New(config.Table, func(dataSourceName string) (sqlcore.Pool, func()) {
		return openPool(db.Driver(), dataSourceName)
	})
	if err != nil {
		return nil, wrapSetupError(err)
	}
	return openStore(ctx, db, dialect, config)
}

func openStore(ctx context.Context, db *sql.DB, dialect sqlcore.Dialect, config sqlcore.Config) (*Store, error) {
	if db == nil {
		return nil, wrapSetupError(sqlcore.NewConfigError("db is nil; expected an open *sql.DB"))
	}
	core, err := sqlcore.Open(ctx, newPool(db), dialect, config)
	if err != nil {
		return nil, wrapSetupError(err)
	}
	return &Store{core}, nil
}

func wrapSetupError(err error) error {
	if configErr, ok := errors.AsType[*sqlcore.ConfigError](err); ok {
		return fmt.Errorf("%w: %w", idem.ErrInvalid, configErr)
	}
	return fmt.Errorf("sqlstore: %w", err)
}

// SwapTx implements [driver.TxStore].
func (s *Store) SwapTx(ctx context.Context, checks []driver.Write, effect func(*sql.Tx) driver.Commit) error {
	return s.coreStore.SwapTx(ctx, checks, func(c sqlcore.Conn) driver.Commit { return effect(c.(*conn).tx) })
}

// DoTx is [idem.DoTx] for a *sql.Tx. fn's writes and the record are committed together or not at all, so the
// effect happens exactly once, even across a crash. The transaction has the pool's default isolation level.
//
// An error, or a result that cannot be stored, rolls everything back and returns [idem.ErrNotDone]. A panic
// rolls everything back and continues. [idem.Final] rolls the writes back and stores the failure. A failed
// commit returns [idem.ErrNotSaved]; retry the call to learn whether it was committed.
//
// fn is called at most once per call. It must not commit or roll back the transaction, and should return when
// a statement fails. On SQLite all other writers wait for fn, and on PostgreSQL its duplicates do, so keep it
// short. A call on the same store inside fn returns [idem.ErrInvalid], as does a key of another kind of store.
func DoTx[T any](
	ctx context.Context, key idem.Key, fingerprint any,
	fn func(context.Context, *sql.Tx) (T, error), opts ...idem.Option,
) (T, error) {
	return idem.DoTx(ctx, key, fingerprint, fn, opts...)
}
