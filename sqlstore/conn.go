package sqlstore

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"

	"github.com/idem/idem/internal/sqlcore"
)

// A conn implements [sqlcore.Conn] with database/sql.
type conn struct {
	pool     *pool
	conn     *sql.Conn
	panicked bool // database/sql may still hold the locks of conn and tx, so closing either could block forever

	tx       *sql.Tx
	cancelTx func()               // cancels the context of tx; nil if that cannot be canceled
	txStmts  map[string]*sql.Stmt // the pool's prepared statements that have been bound to tx
}

// An executor is a *sql.Conn or a *sql.Tx.
type executor interface {
	ExecContext(ctx context.Context, statement string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, statement string, args ...any) (*sql.Rows, error)
}

// A preparedExecutor runs one prepared statement, and ignores the statement that it is passed.
type preparedExecutor struct{ stmt *sql.Stmt }

func (e preparedExecutor) ExecContext(ctx context.Context, _ string, args ...any) (sql.Result, error) {
	return e.stmt.ExecContext(ctx, args...)
}

func (e preparedExecutor) QueryContext(ctx context.Context, _ string, args ...any) (*sql.Rows, error) {
	return e.stmt.QueryContext(ctx, args...)
}

func (c *conn) selectExecutor(statement string) executor {
	if c.tx == nil {
		return c.conn
	}
	stmt := c.pool.prepared[statement]
	if stmt == nil {
		return c.tx
	}
	if c.txStmts == nil {
		c.txStmts = make(map[string]*sql.Stmt)
	}
	if c.txStmts[statement] == nil {
		c.txStmts[statement] = c.tx.Stmt(stmt)
	}
	return preparedExecutor{c.txStmts[statement]}
}

func (c *conn) markPanicked() { c.panicked = true }

func (c *conn) Exec(ctx context.Context, statement string, args ...any) (rowCount int64, err error) {
	defer recoverDriverPanic(&err, c.markPanicked)
	result, err := c.selectExecutor(statement).ExecContext(ctx, statement, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (c *conn) Query(ctx context.Context, scan func(sqlcore.Scanner) error, statement string, args ...any) (err error) {
	if c.tx == nil && ctx.Done() != nil {
		if err := queryDirectly(ctx, c.conn, scan, statement, args); !errors.Is(err, sqldriver.ErrSkip) {
			return err
		}
	}
	defer recoverDriverPanic(&err, c.markPanicked)
	rows, err := c.selectExecutor(statement).QueryContext(ctx, statement, args...)
	if err != nil {
		return err
	}
	return scanRows(rows, scan)
}

func (c *conn) Begin(ctx context.Context) (err error) {
	defer recoverDriverPanic(&err, c.markPanicked)
	txCtx := context.Background()
	if ctx.Done() != nil {
		txCtx, c.cancelTx = context.WithCancel(txCtx)
	}
	defer c.cancelTxAfter(ctx)()
	c.tx, err = c.conn.BeginTx(txCtx, nil)
	return err
}

// cancelTxAfter cancels the transaction if ctx ends before stop is called. BEGIN, COMMIT and ROLLBACK observe
// only the transaction's own context.
func (c *conn) cancelTxAfter(ctx context.Context) (stop func() bool) {
	if c.cancelTx == nil {
		return func() bool { return true }
	}
	return context.AfterFunc(ctx, c.cancelTx)
}

func (c *conn) Commit(ctx context.Context) (err error) {
	defer recoverDriverPanic(&err, c.markPanicked)
	defer c.cancelTxAfter(ctx)()
	return c.tx.Commit()
}

func (c *conn) Rollback(ctx context.Context) (err error) {
	defer recoverDriverPanic(&err, c.markPanicked)
	tx := c.tx
	c.tx = nil
	c.txStmts = nil
	if c.panicked {
		_, err = c.conn.ExecContext(ctx, "ROLLBACK")
		return err
	}
	defer c.cancelTxAfter(ctx)()
	return tx.Rollback()
}

func (c *conn) InTransaction() bool { return c.tx != nil }

func (c *conn) Release() {
	if c.panicked {
		c.closeDriverConn()
		c.pool.replaceLeakedConn()
		return
	}
	if c.cancelTx != nil {
		c.cancelTx()
	}
	_ = c.conn.Close() // fails only if database/sql has already discarded the connection
}

// closeDriverConn closes the driver's connection without closing c.conn.
func (c *conn) closeDriverConn() {
	_ = c.conn.Raw(func(driverConn any) error { // Raw could close c.conn after an error or a panic
		defer func() { _ = recover() }()
		_ = driverConn.(sqldriver.Conn).Close()
		return nil
	})
}
