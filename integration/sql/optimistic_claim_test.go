package sql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/sqlstore"
)

// openOptimisticClient returns a client, and a function that calls new keys until the store skips its reads.
func (d database) openOptimisticClient(t *testing.T) (client, func()) {
	pool := d.openPool(t)
	store := assert.Must(d.tryOpenStore(pool, sqlstore.Lease(time.Hour)))
	c := newClient(t, pool, store)
	return c, func() {
		deadline := time.Now().Add(time.Minute)
		for !store.ShouldClaimFirst() {
			if time.Now().After(deadline) {
				t.Fatal("ShouldClaimFirst is still false after 1m")
			}
			c.assertResult(t, idem.NewID(), "new")
		}
	}
}

func TestConsecutiveNewKeysSkipRead(t *testing.T) {
	forEachSetup(t, []setup{pgx}, func(t *testing.T, d database) {
		proxied, p := d.startProxy(t)
		c, callNewKeys := proxied.openOptimisticClient(t)
		assert.WaitUntil(t, func() bool { // on a busy machine, ShouldClaimFirst can be false again before the call
			callNewKeys()
			before := p.requestCount.Load()
			c.assertResult(t, idem.NewID(), "new")
			return p.requestCount.Load()-before == 2
		})
	})
}

func TestFailedOptimisticClaimIsOneRequestAndWritesNoWAL(t *testing.T) {
	t.Parallel()
	d := database{"pgx", startPrivateServer(t).URL}
	proxied, p := d.startProxy(t)
	c, callNewKeys := proxied.openOptimisticClient(t)
	assert.Must(c.do(t, "k", "first"))
	admin := d.openPool(t)
	readWALPosition := func() (position string) {
		panicOnError(admin.QueryRow(`SELECT pg_current_wal_insert_lsn()::text`).Scan(&position))
		return position
	}
	assert.WaitUntil(t, func() bool { // ShouldClaimFirst can be false again, and the server writes WAL by itself
		callNewKeys()
		position := readWALPosition()
		before := p.requestCount.Load()
		wasClaimSent := p.injectOnce(noFault, claimMarker)
		c.assertResult(t, "k", "first")
		return wasClaimSent() && p.requestCount.Load()-before == 1 && readWALPosition() == position
	})
}

func TestFailedOptimisticClaimChangesNothing(t *testing.T) {
	forEachSetup(t, postgresSetups, func(t *testing.T, d database) {
		other := d.openClient(t).createEffectsTable()
		assert.Must(other.do(t, "done", "first"))
		other.startBlockedDo(t, "running")
		for _, key := range []string{"in doubt", "locked"} {
			_, err := idem.Do(t.Context(), other.Key(key), nil, returnError, idem.Repeatable(time.Hour))
			assert.ErrorIs(t, err, idem.ErrInDoubt)
		}
		startBlockedCall(t, func(block func(context.Context)) error {
			fn := func(ctx context.Context, _ *sql.Tx) (string, error) {
				block(ctx)
				return "first", nil
			}
			_, err := sqlstore.DoTx(t.Context(), other.Key("locked"), nil, fn, idem.Repeatable(time.Hour))
			return err
		})

		c, callNewKeys := d.openOptimisticClient(t)
		for key, expected := range map[string]error{
			"done": nil, "running": idem.ErrInProgress, "in doubt": idem.ErrInDoubt, "locked": idem.ErrInDoubt,
		} {
			before := assert.Must(c.Key(key).Lookup(t.Context()))
			callNewKeys()
			actual, err := c.do(t, key, "second", idem.MaxWait(0))
			assert.ErrorIs(t, err, expected)
			assert.Equal(t, actual, string(before.Result))
			assert.Equal(t, assert.Must(c.Key(key).Lookup(t.Context())).Version, before.Version)
		}
	})
}

func TestOptimisticClaimReplaysWhenWriteIsBlockedOrLost(t *testing.T) {
	forEachSetup(t, []setup{pgx, pq}, func(t *testing.T, d database) {
		proxied, p := d.startProxy(t)
		c, callNewKeys := proxied.openOptimisticClient(t)
		assert.Must(c.do(t, "k", "first"))
		for _, lock := range []string{`LOCK idem_keys IN SHARE MODE`, `UPDATE idem_keys SET lease = lease`} {
			operator := assert.Must(d.openPool(t).Begin())
			callNewKeys()
			assert.Must(operator.Exec(lock))
			c.assertResult(t, "k", "first")
			panicOnError(operator.Rollback())
		}
		for _, f := range []fault{dropRequest, dropReply} {
			callNewKeys()
			p.injectOnce(f, claimMarker)
			c.assertResult(t, "k", "first")
			p.injectAlways(noFault)
		}
	})
}

// A hookedConnector calls beforeConnect before it connects.
type hookedConnector struct {
	minimalConnector
	beforeConnect func()
}

func (g hookedConnector) Connect(ctx context.Context) (driver.Conn, error) {
	g.beforeConnect()
	return g.minimalConnector.Connect(ctx)
}

// On SQLite a write waits for the running reads, but only after many consecutive new keys.
func TestSQLiteCompletionDoesNotWaitForReplay(t *testing.T) {
	forEachSetup(t, []setup{moderncWAL}, func(t *testing.T, d database) {
		var stall atomic.Pointer[func(context.Context)]
		pool := sql.OpenDB(hookedConnector{minimalConnector{d.openPool(t).Driver(), d.Address}, func() {
			if block := stall.Swap(nil); block != nil {
				(*block)(t.Context())
			}
		}})
		t.Cleanup(func() { pool.Close() })
		pool.SetMaxIdleConns(0)
		c := newClient(t, pool, assert.Must(d.tryOpenStore(pool, sqlstore.Lease(time.Hour))))
		c.assertResult(t, "old", "new")
		call := c.startBlockedDo(t, "saved")
		startBlockedCall(t, func(block func(context.Context)) error {
			stall.Store(&block)
			_, err := c.do(t, "old", "again")
			return err
		})
		saved := make(chan error, 1)
		go func() { saved <- call.finish() }()
		assert.WaitUntil(t, func() bool { return len(saved) > 0 })
		assert.NoError(t, <-saved)
	})
}
