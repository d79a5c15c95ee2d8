package sql_test

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/outbox"
	"github.com/idem/idem/sqlstore"
)

// A testOutbox uses each input as its key. The part of an input before a slash is its ordering key.
type testOutbox struct {
	*outbox.Outbox[string, string]
	client client
}

func (c client) newOutbox(handle func(input string)) testOutbox {
	return testOutbox{assert.Must(outbox.New(c.Scope, outbox.Config[string, string]{
		Handler: func(_ context.Context, input string) (string, error) {
			handle(input)
			return input, nil
		},
		OrderingKey: func(input string) string { return input[:max(strings.Index(input, "/"), 0)] },
	})), c}
}

func (c client) newProducer() testOutbox { return c.newOutbox(func(string) {}) }

func (o testOutbox) enqueueInTx(t *testing.T, tx *sql.Tx, inputs ...string) error {
	for _, input := range inputs {
		if err := o.EnqueueTx(t.Context(), tx, o.client.Key(input), input); err != nil {
			return err
		}
	}
	return nil
}

// drainOutbox runs all operations, and returns their inputs in the order in which they ran.
func (c client) drainOutbox(t *testing.T) (inputs []string) {
	var mu sync.Mutex
	assert.NoError(t, c.newOutbox(func(input string) {
		mu.Lock()
		defer mu.Unlock()
		inputs = append(inputs, input)
	}).Drain(t.Context()))
	return inputs
}

func (c client) beginTx(t *testing.T) *sql.Tx {
	tx := assert.Must(c.pool.Begin())
	t.Cleanup(func() { _ = tx.Rollback() })
	return tx
}

func buildInputs(prefix string, inputCount int) (inputs []string) {
	for i := range inputCount {
		inputs = append(inputs, fmt.Sprint(prefix, i))
	}
	return inputs
}

func queryValue[T any](tx *sql.Tx, query string) (value T) {
	panicOnError(tx.QueryRow(query).Scan(&value))
	return value
}

// waitUntilTxBlocks waits until another session waits for a lock of tx.
func (c client) waitUntilTxBlocks(t *testing.T, tx *sql.Tx) {
	t.Helper()
	const query = `SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND $1 = ANY (pg_blocking_pids(pid)))`
	pid := queryValue[int](tx, `SELECT pg_backend_pid()`)
	assert.WaitUntil(t, func() (isBlocking bool) {
		panicOnError(c.pool.QueryRow(query, pid).Scan(&isBlocking))
		return isBlocking
	})
}

func TestEnqueueTxFollowsItsTransactionOnPoolOfOne(t *testing.T) {
	forEachSetup(t, allSetups, func(t *testing.T, d database) {
		c := d.openClient(t).createEffectsTable()
		c.pool.SetMaxOpenConns(1)
		o := c.newProducer()

		tx := c.beginTx(t)
		assert.NoError(t, o.enqueueInTx(t, tx, "a/3", "a/2", "a/3"))
		assert.ErrorIs(t, o.EnqueueTx(t.Context(), tx, c.Key("a/3"), "another input"), idem.ErrMismatch)
		assert.NoError(t, insertEffect(tx, "after mismatch"))
		assert.NoError(t, tx.Commit())
		err := o.enqueueInTx(t, tx, "after commit")
		assert.ErrorIs(t, err, sql.ErrTxDone)
		assert.Equal(t, idem.IsRetryable(err), false)

		tx = c.beginTx(t)
		assert.NoError(t, o.enqueueInTx(t, tx, "a/rolled back"))
		assert.NoError(t, tx.Rollback())

		assert.NoError(t, c.doTx(t, "committed", func(tx transaction) error {
			return o.enqueueInTx(t, tx.(*sql.Tx), "a/1", "a/2")
		}))
		assert.ErrorIs(t, c.doTx(t, "failed", func(tx transaction) error {
			assert.NoError(t, o.enqueueInTx(t, tx.(*sql.Tx), "a/failed"))
			return errInjected
		}), idem.ErrNotDone)

		assert.DeepEqual(t, c.drainOutbox(t), []string{"a/3", "a/2", "a/1"})
		assert.Equal(t, c.countEffects("after mismatch"), 1)
	})
}

func TestConcurrentEnqueueTxOfOneKeyGivesOneOperation(t *testing.T) {
	t.Parallel()
	for _, s := range postgresSetups {
		runCase := func(name string, endFirst func(*sql.Tx) error, expectsFailure bool) {
			t.Run(s.name+" "+name, func(t *testing.T) {
				t.Parallel()
				c := s.createDatabase(t).openClient(t)
				o := c.newProducer()
				first := c.beginTx(t)
				second := c.beginTx(t)
				assert.NoError(t, o.enqueueInTx(t, first, "k"))
				result := make(chan error)
				go func() { result <- o.enqueueInTx(t, second, "k") }()
				c.waitUntilTxBlocks(t, first)
				assert.NoError(t, endFirst(first))

				if err := <-result; expectsFailure {
					assert.ErrorContains(t, err, "roll it back and run it again")
					assert.Equal(t, idem.IsRetryable(err), true)
				} else {
					assert.NoError(t, err)
					assert.NoError(t, second.Commit())
				}
				assert.Equal(t, c.countRows(), 2) // the record and its queue entry
				assert.DeepEqual(t, c.drainOutbox(t), []string{"k"})
			})
		}
		runCase("commit", (*sql.Tx).Commit, s == pqRepeatableRead || s == pgxSerializable)
		runCase("rollback", (*sql.Tx).Rollback, false)
	}
}

func TestOpenTransactionBlocksOnlyWritersOfItsKeys(t *testing.T) {
	forEachSetup(t, []setup{pgx, pq}, func(t *testing.T, d database) {
		proxied, p := d.startProxy(t)
		c := proxied.openClient(t)
		o := c.newProducer()
		inputs := buildInputs("a/", 100)
		tx := c.beginTx(t)
		assert.NoError(t, o.enqueueInTx(t, tx, inputs...))

		// The first keys have an advisory lock, so their writers do not wait inside a batch.
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		assert.ErrorIs(t, o.Enqueue(ctx, c.Key(inputs[0]), inputs[0]), context.DeadlineExceeded)
		assert.Equal(t, p.lockTimeoutCount.Load(), 0)

		// The writer of a later key does, once.
		duplicateErr := make(chan error)
		go func() { duplicateErr <- o.Enqueue(t.Context(), c.Key(inputs[99]), inputs[99]) }()
		assert.WaitUntil(t, func() bool { return p.lockTimeoutCount.Load() > 0 })
		const callCount = 40
		for _, key := range buildInputs("other", callCount) {
			c.assertResult(t, key, "new")
		}
		if timeoutCount := p.lockTimeoutCount.Load(); timeoutCount >= callCount {
			t.Errorf("%d calls took as long as %d lock timeouts, expected fewer", callCount, timeoutCount)
		}
		otherTx := c.beginTx(t)
		assert.NoError(t, o.enqueueInTx(t, otherTx, "a/other"))
		assert.NoError(t, otherTx.Commit())
		assert.DeepEqual(t, c.drainOutbox(t), []string{"a/other"})

		assert.NoError(t, tx.Commit())
		assert.NoError(t, <-duplicateErr)
		assert.Equal(t, assert.Must(o.Stats(t.Context())).Pending, len(inputs))
	})
}

func TestLargeTransactionUsesFewLocksAndNoTableScan(t *testing.T) {
	forEachSetup(t, []setup{pgx}, func(t *testing.T, d database) {
		c := d.openClient(t)
		c.pool.SetMaxOpenConns(1) // plans belong to a connection
		o := c.newProducer()
		assert.Must(c.pool.Exec(`VACUUM ANALYZE idem_keys`))
		inputs := buildInputs("a/", selectSize(600, 50_000))
		tx := c.beginTx(t)
		start := time.Now()
		assert.NoError(t, o.enqueueInTx(t, tx, inputs...))
		t.Logf("%d calls took %v", len(inputs), time.Since(start))

		scannedRowCount := queryValue[int](tx, `SELECT pg_stat_get_xact_tuples_returned('idem_keys'::regclass)`)
		if scannedRowCount > 50_000 { // while the table has only a few pages, a scan is the best plan
			t.Errorf("table scans read %d rows, expected at most 50000", scannedRowCount)
		}
		// A subtransaction that writes has its own xmin.
		assert.Equal(t, queryValue[int](tx, `SELECT count(DISTINCT xmin::text) FROM idem_keys`), 1)
		assert.Equal(t, queryValue[int](tx, `SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid()`) < 150, true)
		assert.NoError(t, tx.Commit())
		assert.Equal(t, c.countRows(), 2*len(inputs))
	})
}

func TestEnqueueTxChangesNoSettingButSynchronousCommit(t *testing.T) {
	setups := []setup{{"off", "pgx", "synchronous_commit=off"}, {"local", "postgres", "synchronous_commit=local"}}
	forEachSetup(t, setups, func(t *testing.T, d database) {
		const settingsQuery = `SELECT string_agg(name || setting, ',') FROM pg_settings
			WHERE name <> 'synchronous_commit'`
		c := d.openClient(t)
		tx := c.beginTx(t)
		assert.Must(tx.Exec(`SET LOCAL search_path = pg_catalog`))
		expected := queryValue[string](tx, settingsQuery)
		assert.NoError(t, c.newProducer().enqueueInTx(t, tx, "a/1"))
		assert.Equal(t, queryValue[string](tx, settingsQuery), expected)
		assert.Equal(t, queryValue[string](tx, `SHOW synchronous_commit`), "on")
	})
}

func TestEnqueueTxNeedsOnlyPrivilegesOnTable(t *testing.T) {
	forEachSetup(t, []setup{pgx}, func(t *testing.T, d database) {
		c := d.openClient(t).createEffectsTable()
		role := c.createRole(t)
		tx := c.beginTx(t)
		assert.Must(tx.Exec(`GRANT SELECT, INSERT, UPDATE, DELETE ON idem_keys TO ` + role))
		assert.Must(tx.Exec(`SET LOCAL ROLE ` + role))
		assert.NoError(t, c.newProducer().enqueueInTx(t, tx, "a/1"))
	})
}

func TestEnqueueTxOnRunningKeyLetsOwnerRenewItsLease(t *testing.T) {
	forEachSetup(t, []setup{pgx}, func(t *testing.T, d database) {
		c := d.openClient(t, shortLease)
		call := startBlockedCall(t, func(block func(context.Context)) error {
			_, err := idem.Do(t.Context(), c.Key("k"), "k", func(ctx context.Context) (string, error) {
				block(ctx)
				return "", idem.NotDone(errInjected)
			})
			return err
		})
		tx := c.beginTx(t)
		assert.NoError(t, c.newProducer().enqueueInTx(t, tx, "k"))
		_, err := idem.Do(t.Context(), d.openClient(t).Key("k"), "k", returnFirst, idem.MaxWait(2*shortLeaseDuration))
		assert.ErrorIs(t, err, idem.ErrInProgress)
		assert.NoError(t, tx.Commit())
		assert.ErrorIs(t, call.finish(), idem.ErrNotDone)
		assert.DeepEqual(t, c.drainOutbox(t), []string{"k"})
	})
}

// A transaction that reads before it writes cannot wait for SQLite's write lock.
func TestEnqueueTxWaitsForSQLiteWriteLock(t *testing.T) {
	setups := []setup{{"modernc", "sqlite", "_pragma=busy_timeout(60000)&_pragma=journal_mode(wal)"}}
	forEachSetup(t, setups, func(t *testing.T, d database) {
		c := d.openClient(t, sqlstore.Table("jobs"))
		o := c.newProducer()
		first := c.beginTx(t)
		second := c.beginTx(t)
		assert.NoError(t, o.enqueueInTx(t, first, "first"))
		time.AfterFunc(200*time.Millisecond, func() { panicOnError(first.Commit()) })
		assert.NoError(t, o.enqueueInTx(t, second, "second", "first"))
		assert.NoError(t, second.Commit())
		assert.DeepEqual(t, slices.Sorted(slices.Values(c.drainOutbox(t))), []string{"first", "second"})
	})
}
