package sqlstore

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/idem/idem/internal/sqlcore"
)

// A pool implements [sqlcore.Pool] with database/sql.
type pool struct {
	db          *sql.DB
	isPgx       bool
	prepared    map[string]*sql.Stmt // by statement; read-only once the store is open
	leakedCount atomic.Int32         // see replaceLeakedConn
}

func newPool(db *sql.DB) *pool {
	return &pool{
		db:       db,
		isPgx:    fmt.Sprintf("%T", db.Driver()) == "*stdlib.Driver",
		prepared: make(map[string]*sql.Stmt),
	}
}

// openPool returns a pool that is separate from the application's.
func openPool(driver sqldriver.Driver, dataSourceName string) (_ sqlcore.Pool, closePool func()) {
	db := sql.OpenDB(connector{driver, dataSourceName})
	return newPool(db), func() { _ = db.Close() }
}

type connector struct {
	driver         sqldriver.Driver
	dataSourceName string
}

func (c connector) Connect(context.Context) (sqldriver.Conn, error) {
	return c.driver.Open(c.dataSourceName)
}
func (c connector) Driver() sqldriver.Driver { return c.driver }

func (p *pool) HonorsContext() bool { return p.isPgx }
func (p *pool) ID() any             { return p.db }

func (p *pool) Stats() sqlcore.PoolStats {
	stats := p.db.Stats()
	leakedCount := int(p.leakedCount.Load())
	return sqlcore.PoolStats{
		MaxOpen: max(stats.MaxOpenConnections-leakedCount, 0),
		InUse:   stats.InUse - leakedCount,
		Idle:    stats.Idle,
	}
}

func (p *pool) Prepare(ctx context.Context, statement string) (err error) {
	defer recoverDriverPanic(&err, p.replaceLeakedConn)
	stmt, err := p.db.PrepareContext(ctx, statement)
	if err != nil {
		return err
	}
	p.prepared[statement] = stmt
	runtime.AddCleanup(p, func(stmt *sql.Stmt) { _ = stmt.Close() }, stmt)
	return nil
}

func (p *pool) Query(ctx context.Context, scan func(sqlcore.Scanner) error, statement string, args ...any) (err error) {
	stmt := p.prepared[statement]
	if stmt == nil {
		return p.queryUnprepared(ctx, scan, statement, args)
	}
	defer recoverDriverPanic(&err, p.replaceLeakedConn)
	rows, err := stmt.QueryContext(ctx, args...)
	if err != nil {
		return err
	}
	return scanRows(rows, scan)
}

func (p *pool) queryUnprepared(ctx context.Context, scan func(sqlcore.Scanner) error, query string, args []any) error {
	conn, err := p.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	return conn.Query(ctx, scan, query, args...)
}

func (p *pool) Acquire(ctx context.Context) (_ sqlcore.Conn, err error) {
	defer recoverDriverPanic(&err, p.replaceLeakedConn)
	sqlConn, err := p.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	return &conn{pool: p, conn: sqlConn}, nil
}

// limitMutex serializes the changes that replaceLeakedConn makes to the limit of a pool.
var limitMutex sync.Mutex

// replaceLeakedConn raises the pool's limit by one. After a panic in the driver, database/sql counts the
// connection as in use forever, so a limited pool would otherwise run out of connections.
func (p *pool) replaceLeakedConn() {
	limitMutex.Lock()
	defer limitMutex.Unlock()
	p.leakedCount.Add(1)
	if limit := p.db.Stats().MaxOpenConnections; limit > 0 {
		p.db.SetMaxOpenConns(limit + 1)
	}
}

// recoverDriverPanic must be deferred. If there is a panic, it calls onPanic and sets *err.
func recoverDriverPanic(err *error, onPanic func()) {
	if value := recover(); value != nil {
		onPanic()
		*err = fmt.Errorf("%w: %v", sqlcore.ErrDriverPanic, value)
	}
}

func scanRows(rows *sql.Rows, scan func(sqlcore.Scanner) error) error {
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}
