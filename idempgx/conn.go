package idempgx

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/puddle/v2"

	"github.com/idem/idem/internal/sqlcore"
)

// A nativePool implements [sqlcore.Pool].
type nativePool struct{ pool *pgxpool.Pool }

func (nativePool) HonorsContext() bool { return true }
func (p nativePool) ID() any           { return p.pool }

// Prepare does nothing, because pgx caches prepared statements as the pool's query mode allows.
func (nativePool) Prepare(context.Context, string) error { return nil }

func (p nativePool) Stats() sqlcore.PoolStats {
	stats := p.pool.Stat()
	return sqlcore.PoolStats{
		MaxOpen: int(stats.MaxConns()),
		InUse:   int(stats.AcquiredConns()),
		Idle:    int(stats.IdleConns()),
	}
}

func (p nativePool) Query(ctx context.Context, scan func(sqlcore.Scanner) error, statement string, args ...any) error {
	acquired, err := p.Acquire(ctx)
	if err != nil {
		return err
	}
	defer acquired.Release()
	return acquired.Query(ctx, scan, statement, args...)
}

func (p nativePool) Acquire(ctx context.Context) (_ sqlcore.Conn, err error) {
	acquired := new(conn)
	defer acquired.translateFailure(&err)
	acquired.pooled, err = p.pool.Acquire(ctx)
	if errors.Is(err, puddle.ErrClosedPool) {
		return nil, sqlcore.NewConfigError("pool is closed; expected an open *pgxpool.Pool")
	}
	if err != nil {
		return nil, err
	}
	acquired.target = acquired.pooled
	return acquired, nil
}

// A statementRunner is a connection or a transaction.
type statementRunner interface {
	Exec(ctx context.Context, statement string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, statement string, args ...any) (pgx.Rows, error)
}

// An executor implements [sqlcore.Executor].
type executor struct {
	target   statementRunner
	panicked bool // a tracer or a codec has panicked, so the state of the connection is unknown
}

func (e *executor) Exec(ctx context.Context, statement string, args ...any) (rowCount int64, err error) {
	defer e.translateFailure(&err)
	tag, err := e.target.Exec(ctx, statement, args...)
	return tag.RowsAffected(), err
}

func (e *executor) Query(
	ctx context.Context, scan func(sqlcore.Scanner) error, statement string, args ...any,
) (err error) {
	defer e.translateFailure(&err)
	rows, err := e.target.Query(ctx, statement, args...)
	if err != nil {
		return err
	}
	return scanRows(rows, scan)
}

func scanRows(rows pgx.Rows, scan func(sqlcore.Scanner) error) error {
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// translateFailure must be deferred. It turns a panic, and an error of pgx that sqlcore must recognize, into the
// corresponding error of sqlcore.
func (e *executor) translateFailure(err *error) {
	if value := recover(); value != nil {
		e.panicked = true
		*err = fmt.Errorf("%w: %v", sqlcore.ErrDriverPanic, value)
	}
	if errors.Is(*err, pgx.ErrTxClosed) {
		*err = fmt.Errorf("%w: %w", sqlcore.ErrTxDone, *err)
	}
}

// A conn implements [sqlcore.Conn].
type conn struct {
	executor
	pooled *pgxpool.Conn
	tx     pgx.Tx
}

func (c *conn) Begin(ctx context.Context) (err error) {
	defer c.translateFailure(&err)
	tx, err := c.pooled.Begin(ctx)
	if err != nil {
		return err
	}
	c.tx = tx
	c.target = tx
	return nil
}

var _ sqlcore.Pipeliner = (*conn)(nil)

func (c *conn) QueryThenExec(
	ctx context.Context, scan func(sqlcore.Scanner) error, statement string, args []any, nextStatement string,
) (err error) {
	defer c.translateFailure(&err)
	var batch pgx.Batch
	batch.Queue(statement, args...).Query(func(rows pgx.Rows) error { return scanRows(rows, scan) })
	batch.Queue(nextStatement)
	return c.tx.SendBatch(ctx, &batch).Close()
}

func (c *conn) Commit(ctx context.Context) (err error) {
	defer c.translateFailure(&err)
	return c.tx.Commit(ctx)
}

func (c *conn) Rollback(ctx context.Context) (err error) {
	defer c.translateFailure(&err)
	tx := c.tx
	c.tx = nil
	c.target = c.pooled
	return tx.Rollback(ctx)
}

func (c *conn) InTransaction() bool { return c.tx != nil }

// Release relies on the pool, which closes a connection that is broken, busy or still in a transaction.
func (c *conn) Release() {
	if c.panicked {
		_ = c.pooled.Conn().PgConn().Conn().Close()
		_ = c.pooled.Conn().Close(context.Background()) // it cannot block, since the socket is closed
	}
	c.pooled.Release()
}
