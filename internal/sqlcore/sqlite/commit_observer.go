package sqlite

import (
	"context"
	"net/url"
	"sync"
	"time"

	"github.com/idem/idem/internal/sqlcore"
)

const (
	dataVersionQuery = `PRAGMA data_version`

	// observerIdleTimeout is how long the observer's connection stays open after a transaction.
	observerIdleTimeout = time.Second

	// observerParameters keep the observer from creating the file and, in the syntax of each driver, from
	// waiting for a lock.
	observerParameters = "mode=rw&_busy_timeout=0&_pragma=busy_timeout(0)"
)

// An OpenPoolFunc returns a new pool for a data source name, and a function that closes it.
type OpenPoolFunc func(dataSourceName string) (pool sqlcore.Pool, closePool func())

// A commitObserver detects whether anything was committed to the file during one transaction at a time.
//
// When a statement is interrupted or fails with ON CONFLICT ROLLBACK, SQLite rolls back the whole transaction,
// and each later statement commits by itself. The connection cannot tell afterwards whether there was such a
// statement: its change counters include rolled-back rows, and its data_version ignores its own commits. The
// data_version of a second connection counts them. That connection is not from the application's pool, which
// may have only one.
type commitObserver struct {
	openPool OpenPoolFunc
	path     string

	mu          sync.Mutex
	pool        sqlcore.Pool // nil while it is closed
	closePool   func()
	idleTimer   *time.Timer
	isObserving bool
	baseline    int64
	baselineErr error
}

// start records the file's data version. The caller has the file's write lock, and must call stop.
func (o *commitObserver) start() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.isObserving = true
	if o.pool == nil {
		path := url.URL{Path: o.path}
		o.pool, o.closePool = o.openPool("file:" + path.EscapedPath() + "?" + observerParameters)
	}
	o.baselineErr = sqlcore.QueryRow(context.Background(), o.pool, dataVersionQuery, &o.baseline)
}

// mayHaveChanged reports whether anything has been committed since start, or the observer cannot tell.
func (o *commitObserver) mayHaveChanged() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	var current int64
	err := sqlcore.QueryRow(context.Background(), o.pool, dataVersionQuery, &current)
	return o.baselineErr != nil || err != nil || current != o.baseline
}

func (o *commitObserver) stop() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.isObserving = false
	if o.idleTimer == nil {
		o.idleTimer = time.AfterFunc(observerIdleTimeout, o.closeIfIdle)
	} else {
		o.idleTimer.Reset(observerIdleTimeout)
	}
}

func (o *commitObserver) closeIfIdle() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.isObserving || o.pool == nil {
		return
	}
	o.idleTimer.Stop()
	o.idleTimer = nil
	o.closePool()
	o.pool = nil
}
