package sql_test

// An ordinary call's writes reach PostgreSQL alone or in a batch, by different statements.

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	jackc "github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/sqlstore"
)

// execAtCommit makes the server run statement when an INSERT or UPDATE, as write specifies, is committed.
func (c client) execAtCommit(write, statement string) {
	assert.Must(c.pool.Exec(fmt.Sprintf(`CREATE FUNCTION on_%[1]s() RETURNS trigger LANGUAGE plpgsql
		AS $$ BEGIN %[2]s; RETURN NULL; END $$;
		CREATE CONSTRAINT TRIGGER on_%[1]s AFTER %[1]s ON idem_keys INITIALLY DEFERRED
		FOR EACH ROW EXECUTE FUNCTION on_%[1]s()`, write, statement)))
}

// aloneAndTogether makes ten calls with new keys one after another, and then forty at once.
func callSeriallyAndConcurrently(call func(key string)) {
	for range 10 {
		call(idem.NewID())
	}
	var wg sync.WaitGroup
	for range 40 {
		wg.Go(func() { call(idem.NewID()) })
	}
	wg.Wait()
}

func TestEveryClaimAndCompletionIsSynced(t *testing.T) {
	setups := []setup{{"off", "pgx", "synchronous_commit=off"}, {"local", "pgx", "synchronous_commit=local"}}
	forEachSetup(t, setups, func(t *testing.T, d database) {
		c := d.openClient(t).createEffectsTable()
		for _, write := range []string{"INSERT", "UPDATE"} {
			c.execAtCommit(write, `INSERT INTO effects SELECT current_setting('synchronous_commit')`)
		}
		callSeriallyAndConcurrently(func(key string) { assert.Must(c.do(t, key, "first")) })
		assert.Equal(t, c.countEffects("on"), 100)
	})
}

// The server has already sent the statement's row when the commit fails.
func TestWriteThatFailsAtCommitReturnsError(t *testing.T) {
	forEachSetup(t, []setup{pgx, pq}, func(t *testing.T, d database) {
		c := d.openClient(t)
		call := c.startBlockedDo(t, "saved")
		c.execAtCommit("UPDATE", `RAISE 'no'`)
		assert.ErrorIs(t, call.finish(), idem.ErrNotSaved)
		c.execAtCommit("INSERT", `RAISE 'no'`)
		callSeriallyAndConcurrently(func(key string) {
			if actual, err := c.do(t, key, "first"); err == nil || actual != "" {
				t.Errorf("without a claim, a call returned %q, %v", actual, err)
			}
		})
	})
}

func TestCompletionDoesNotBlockOnRowLock(t *testing.T) {
	forEachSetup(t, []setup{pgx}, func(t *testing.T, d database) {
		proxied, p := d.startProxy(t)
		c := proxied.openClient(t)
		for _, n := range []int{1, 20} {
			results := make(chan error, n)
			var calls []blockedCall
			for range n {
				calls = append(calls, c.startBlockedDo(t, idem.NewID()))
			}
			operator := assert.Must(d.openPool(t).Begin())
			assert.Must(operator.Exec(`SELECT FROM idem_keys FOR UPDATE`))
			before := p.requestCount.Load()
			for _, call := range calls {
				go func() { results <- call.finish() }()
			}
			assert.WaitUntil(t, func() bool { return p.requestCount.Load() > before+10 })
			assert.Equal(t, len(results), 0)
			panicOnError(operator.Rollback())
			for range n {
				assert.NoError(t, <-results)
			}
		}
		assert.Equal(t, p.lockTimeoutCount.Load(), 0)
	})
}

// A minimalConnector opens connections that implement no optional interface, like those of some wrappers.
type minimalConnector struct {
	driver  driver.Driver
	address string
}

func (b minimalConnector) Driver() driver.Driver { return b.driver }

func (b minimalConnector) Connect(context.Context) (driver.Conn, error) {
	conn, err := b.driver.Open(b.address)
	return struct{ driver.Conn }{conn}, err
}

func TestDriverWithoutOptionalInterfacesWorks(t *testing.T) {
	forEachSetup(t, []setup{pq}, func(t *testing.T, d database) {
		other := d.openClient(t)
		pool := sql.OpenDB(minimalConnector{other.pool.Driver(), d.Address})
		defer pool.Close()
		c := newClient(t, pool, assert.Must(d.tryOpenStore(pool)))
		callSeriallyAndConcurrently(func(key string) {
			assert.Must(c.do(t, key, "first"))
			if actual := assert.Must(other.do(t, key, "second")); actual != "first" {
				t.Errorf("a retry got %q", actual)
			}
		})
	})
}

func TestCallCanBeCanceledWhileClaimWaitsForConnection(t *testing.T) {
	for name, maxIdle := range map[string]int{"new": 0, "idle": 1} {
		t.Run(name, func(t *testing.T) {
			forEachSetup(t, []setup{pgx}, func(t *testing.T, d database) {
				var armed atomic.Bool
				stalled, resume := make(chan struct{}), make(chan struct{})
				stall := func(until <-chan struct{}) {
					if armed.Swap(false) {
						close(stalled)
						<-until
					}
				}
				pool := stdlib.OpenDB(*assert.Must(jackc.ParseConfig(d.Address)),
					stdlib.OptionBeforeConnect(func(context.Context, *jackc.ConnConfig) error {
						stall(resume)
						return nil
					}),
					stdlib.OptionResetSession(func(ctx context.Context, _ *jackc.Conn) error {
						stall(ctx.Done())
						return nil
					}))
				defer pool.Close()
				pool.SetMaxIdleConns(maxIdle)
				c := newClient(t, pool, claimFirstStore{assert.Must(d.tryOpenStore(pool))})

				armed.Store(true)
				ctx, cancel := context.WithCancel(t.Context())
				canceledErr, otherErr := make(chan error, 1), make(chan error, 1)
				go func() {
					_, err := idem.Do(ctx, c.Key("canceled"), nil, returnFirst)
					canceledErr <- err
				}()
				<-stalled
				go func() { _, err := c.do(t, "other", "first"); otherErr <- err }()
				cancel()
				select {
				case err := <-canceledErr:
					assert.ErrorIs(t, err, context.Canceled)
				case <-time.After(3 * time.Second): // shorter than the query timeout
					t.Error("the call did not return after its context was canceled")
				}
				close(resume)
				assert.NoError(t, <-otherErr)
				c.assertResult(t, "canceled", "new")
			})
		})
	}
}

// The completions of other keys in the batch wait for that reply.
func TestReplyToConflictingClaimsIsBounded(t *testing.T) {
	forEachSetup(t, []setup{pgx}, func(t *testing.T, d database) {
		other := d.openClient(t)
		large := strings.Repeat("x", 30_000)
		assert.Must(other.do(t, "k", large))
		proxied, p := d.startProxy(t)
		pool := proxied.openPool(t)
		c := newClient(t, pool, claimFirstStore{assert.Must(d.tryOpenStore(pool))})
		var wg sync.WaitGroup
		for range 200 {
			wg.Go(func() {
				if actual := assert.Must(c.do(t, "k", "second")); actual != large {
					t.Errorf("a replay got %.20q", actual)
				}
			})
		}
		wg.Wait()
		if n := p.maxReplyBytes.Load(); n > 400_000 {
			t.Errorf("one reply had %d bytes", n)
		}
	})
}

// A claimFirstStore makes every call claim its key without a read.
type claimFirstStore struct{ *sqlstore.Store }

func (claimFirstStore) ShouldClaimFirst() bool { return true }
