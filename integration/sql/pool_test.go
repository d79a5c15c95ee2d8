package sql_test

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"fmt"
	"math/rand/v2"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/sqlstore"
)

func TestLeasesAreRenewedWhileFnOccupiesPool(t *testing.T) {
	forEachSetup(t, driverSetups, func(t *testing.T, d database) {
		d.disableClaimLocks()
		owner := d.openClient(t, shortLease)
		other := d.openClient(t)
		owner.pool.SetMaxOpenConns(2)
		repeatable := idem.Repeatable(time.Hour)
		calls := []blockedCall{owner.startBlockedDo(t, "0", repeatable), owner.startBlockedDo(t, "1", repeatable)}

		// These goroutines stand for the long queries of the two calls.
		queryCtx, endQueries := context.WithCancel(t.Context())
		defer endQueries()
		var queries sync.WaitGroup
		for range calls {
			queries.Go(func() {
				if conn, err := owner.pool.Conn(queryCtx); err == nil {
					<-queryCtx.Done()
					conn.Close()
				}
			})
		}
		_, err := other.do(t, "0", "second", repeatable, idem.MaxWait(3*shortLeaseDuration))
		assert.ErrorIs(t, err, idem.ErrInProgress)
		if !t.Failed() {
			owner.assertResult(t, "another key", "new")
		}

		endQueries()
		queries.Wait()
		for _, call := range calls {
			assert.ErrorIs(t, call.finish(), nil)
		}
		assert.Equal(t, owner.pool.Stats().InUse, 0)
	})
}

func TestStoresOnOnePoolLeaveOneConnectionUnreserved(t *testing.T) {
	forEachSetup(t, []setup{pgx, moderncWAL}, func(t *testing.T, d database) {
		pool := d.openPool(t)
		pool.SetMaxOpenConns(2)
		for _, table := range []string{"first", "second"} {
			newClient(t, pool, assert.Must(d.tryOpenStore(pool, sqlstore.Table(table)))).startBlockedDo(t, "k")
		}
		assert.Equal(t, pool.Stats().InUse, 1)
	})
}

func TestTooManyConnectionsBacksOffAndNamesCause(t *testing.T) {
	forEachSetup(t, []setup{pgx, pq}, func(t *testing.T, d database) {
		admin := d.openClient(t)
		role := fmt.Sprint("role_", rand.Uint32())
		assert.Must(admin.pool.Exec(`CREATE ROLE ` + role + ` LOGIN IN ROLE pg_read_all_data, pg_write_all_data`))
		t.Cleanup(func() { assert.Must(admin.pool.Exec(`DROP ROLE ` + role)) })
		address := assert.Must(url.Parse(d.Address))
		address.User = url.User(role)
		proxied, p := database{d.Driver, address.String()}.startProxy(t)
		c := proxied.openClient(t)
		c.pool.SetMaxIdleConns(0)
		assert.Must(admin.pool.Exec(`ALTER ROLE ` + role + ` CONNECTION LIMIT 0`))

		before := p.connectionCount.Load()
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		var wg sync.WaitGroup
		for i := range 16 {
			wg.Go(func() {
				_, err := idem.Do(ctx, c.Key(fmt.Sprint(i)), nil, returnFirst)
				assert.ErrorIs(t, err, context.DeadlineExceeded)
				assert.ErrorContains(t, err, "too many connections")
			})
		}
		wg.Wait()
		if attemptCount := p.connectionCount.Load() - before; attemptCount > 15 {
			t.Errorf("%d connection attempts in 3s, expected at most 15", attemptCount)
		}
		assert.Must(admin.pool.Exec(`ALTER ROLE ` + role + ` CONNECTION LIMIT -1`))
		c.assertResult(t, "0", "new")
	})
}

// A panicConnector opens connections that panic in one statement: the one at which countdown reaches zero.
type panicConnector struct {
	minimalConnector
	countdown *atomic.Int64
}

func (c panicConnector) Connect(ctx context.Context) (sqldriver.Conn, error) {
	conn, err := c.minimalConnector.Connect(ctx)
	return panicConn{conn, c.countdown}, err
}

type panicConn struct {
	sqldriver.Conn
	countdown *atomic.Int64
}

func (c panicConn) Prepare(query string) (sqldriver.Stmt, error) {
	stmt, err := c.Conn.Prepare(query)
	return panicStmt{stmt, c.countdown}, err
}

type panicStmt struct {
	sqldriver.Stmt
	countdown *atomic.Int64
}

// NumInput is called by database/sql in each execution of the statement.
func (s panicStmt) NumInput() int {
	if s.countdown.Add(-1) == 0 {
		panic("injected panic")
	}
	return s.Stmt.NumInput()
}

func TestStoreContinuesAfterDriverPanic(t *testing.T) {
	forEachSetup(t, []setup{pq, moderncWAL}, func(t *testing.T, d database) {
		other := d.openClient(t)
		countdown := new(atomic.Int64)
		pool := sql.OpenDB(panicConnector{minimalConnector{other.pool.Driver(), d.Address}, countdown})
		defer pool.Close()
		pool.SetMaxOpenConns(1)
		c := newClient(t, pool, assert.Must(d.tryOpenStore(pool)))

		// The driver panics in each statement of a call in turn.
		for statementNumber := int64(1); ; statementNumber++ {
			countdown.Store(statementNumber)
			_, err := c.do(t, idem.NewID(), "first")
			if countdown.Swap(0) > 0 {
				assert.NoError(t, err)
				assert.Equal(t, statementNumber > 3, true)
				break
			}
			if err != nil {
				assert.ErrorContains(t, err, "injected panic")
			}
			c.assertResult(t, idem.NewID(), "new")
		}
		assert.NoError(t, c.db.Close())
	})
}
