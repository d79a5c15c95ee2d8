package sqlcore

import (
	"context"
	"database/sql"
	"errors"
)

// Errors that the methods of a [Pool] or a [Conn] wrap.
var (
	// ErrTxDone reports that the application has already committed or rolled back the transaction.
	ErrTxDone = sql.ErrTxDone

	// ErrDriverPanic reports a recovered panic of the database driver. The methods themselves never panic.
	ErrDriverPanic = errors.New("database driver panicked")
)

// A Querier runs queries.
type Querier interface {
	// Query calls scan for each row. Outside a transaction, it returns nil only after the statement has
	// been committed, which can fail after the last row was sent.
	Query(ctx context.Context, scan func(Scanner) error, statement string, args ...any) error
}

// A Scanner copies the columns of the current row into destinations.
type Scanner interface {
	Scan(destinations ...any) error
}

// A Pool is the application's connection pool. It is safe for concurrent use.
type Pool interface {
	Querier

	// Acquire takes a connection from the pool.
	Acquire(ctx context.Context) (Conn, error)

	// Prepare parses statement once for all of its later uses. Only [Dialect.Init] calls it.
	Prepare(ctx context.Context, statement string) error

	// Stats returns the current connection counts.
	Stats() PoolStats

	// HonorsContext reports whether every method returns when its context ends, even if the server does
	// not respond.
	HonorsContext() bool

	// ID returns a comparable value that is equal for all Pools that share their connections.
	ID() any
}

// PoolStats are the connection counts of a [Pool].
type PoolStats struct {
	MaxOpen int // zero for no limit
	InUse   int
	Idle    int
}

func (s PoolStats) isExhausted() bool { return s.MaxOpen > 0 && s.InUse >= s.MaxOpen }

// An Executor runs statements on one connection.
type Executor interface {
	Querier

	// Exec returns the number of rows that statement changed. Without args, statement may consist of several.
	Exec(ctx context.Context, statement string, args ...any) (rowCount int64, err error)
}

// A Conn is one connection of a [Pool]. Between Begin and Rollback, its statements run in the transaction.
type Conn interface {
	Executor

	// Begin starts a transaction at the pool's default isolation level. The transaction outlives ctx.
	Begin(ctx context.Context) error

	// Commit commits the transaction.
	Commit(ctx context.Context) error

	// Rollback discards whatever has not been committed. It may follow Commit, and then fails harmlessly.
	Rollback(ctx context.Context) error

	// InTransaction reports whether Begin has succeeded and Rollback has not been called since.
	InTransaction() bool

	// Release rolls back an open transaction, and returns the connection to the pool unless it is broken.
	Release()
}

// A Pipeliner is a [Conn] that can send two statements of a transaction in one round trip.
type Pipeliner interface {
	// QueryThenExec is Query, followed by Exec of nextStatement, which has no arguments.
	QueryThenExec(
		ctx context.Context, scan func(Scanner) error, statement string, args []any, nextStatement string,
	) error
}

// QueryRow runs a statement that has no arguments, and scans its only row into destinations.
func QueryRow(ctx context.Context, querier Querier, statement string, destinations ...any) error {
	found := false
	err := querier.Query(ctx, func(row Scanner) error {
		found = true
		return row.Scan(destinations...)
	}, statement)
	if err == nil && !found {
		return sql.ErrNoRows
	}
	return err
}
