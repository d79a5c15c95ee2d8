package sql_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/sqlstore"
)

func (c client) createEffectsTable() client {
	assert.Must(c.pool.Exec(`CREATE TABLE effects (name text NOT NULL)`))
	return c
}

func (c client) countEffects(name string) (n int) {
	panicOnError(c.pool.QueryRow(`SELECT count(*) FROM effects WHERE name = $1`, name).Scan(&n))
	return n
}

// A transaction is a *sql.Tx or a nativeTx.
type transaction interface {
	Exec(statement string, args ...any) (sql.Result, error)
	Commit() error
	Rollback() error
}

// callDoTx calls DoTx with the transaction type of the client's store.
func (c client) callDoTx(ctx context.Context, key idem.Key, fn func(transaction) (string, error)) (string, error) {
	if c.isNative {
		return callNativeDoTx(ctx, key, fn)
	}
	return sqlstore.DoTx(ctx, key, nil, func(_ context.Context, tx *sql.Tx) (string, error) { return fn(tx) })
}

func insertEffect(tx transaction, name string) error {
	_, err := tx.Exec(`INSERT INTO effects VALUES ($1)`, name)
	return err
}

// doTx inserts an effect named key, calls then unless it is nil, and returns "first".
func (c client) doTx(t *testing.T, key string, then func(transaction) error) error {
	_, err := c.callDoTx(t.Context(), c.Key(key), func(tx transaction) (string, error) {
		err := insertEffect(tx, key)
		if err == nil && then != nil {
			err = then(tx)
		}
		return "first", err
	})
	return err
}

func TestDoTxCommitsOrRollsBackByOutcome(t *testing.T) {
	forEachSetup(t, addNativePgx(allSetups), func(t *testing.T, d database) {
		c := d.openClient(t).createEffectsTable()
		c.pool.SetMaxOpenConns(1)
		declined := idem.Final("declined", errInjected)
		abort := func(tx transaction) { // fails with an error that aborts the transaction
			if d.isPostgres() {
				_, _ = tx.Exec(`INSERT INTO effects VALUES (NULL)`)
			} else {
				_, _ = tx.Exec(`INSERT OR ROLLBACK INTO effects VALUES (NULL)`)
			}
		}
		for name, testCase := range map[string]struct {
			then             func(transaction) error
			firstErr         error
			firstEffectCount int
			retryErr         error
			retryEffectCount int
		}{
			"value": {nil, nil, 1, nil, 1},
			"error": {func(transaction) error { return errInjected }, idem.ErrNotDone, 0, nil, 1},
			"final": {func(transaction) error { return declined }, declined, 0, declined, 0},
			"final for a failed statement": {func(tx transaction) error {
				_, err := tx.Exec(`INSERT INTO effects VALUES (NULL)`)
				return idem.Final("declined", err)
			}, declined, 0, declined, 0},
			"ignored abort": {func(tx transaction) error { abort(tx); return nil }, idem.ErrNotSaved, 0, nil, 1},
			"reported abort": {func(tx transaction) error {
				abort(tx)
				return errInjected
			}, idem.ErrNotDone, 0, nil, 1},
			"rollback": {transaction.Rollback, idem.ErrNotSaved, 0, nil, 1},
			"rollback, and error": {func(tx transaction) error {
				return errors.Join(tx.Rollback(), errInjected)
			}, idem.ErrNotDone, 0, nil, 1},
			"commit": {transaction.Commit, nil, 1, nil, 1},
			"commit, and error": {func(tx transaction) error {
				return errors.Join(tx.Commit(), errInjected)
			}, idem.ErrInDoubt, 1, idem.ErrInDoubt, 1},
			"commit, and final": {func(tx transaction) error {
				_ = tx.Commit()
				return declined
			}, idem.ErrNotSaved, 1, idem.ErrInDoubt, 1},
			"COMMIT, and error": {func(tx transaction) error {
				_, _ = tx.Exec("COMMIT")
				return errInjected
			}, idem.ErrInDoubt, 1, idem.ErrInDoubt, 1},
		} {
			t.Run(name, func(t *testing.T) {
				assert.ErrorIs(t, c.doTx(t, name, testCase.then), testCase.firstErr)
				assert.Equal(t, c.countEffects(name), testCase.firstEffectCount)
				assert.ErrorIs(t, c.doTx(t, name, nil), testCase.retryErr)
				assert.Equal(t, c.countEffects(name), testCase.retryEffectCount)
			})
		}

		func() {
			defer func() { assert.Equal(t, recover(), any(errInjected)) }()
			_ = c.doTx(t, "panic", func(transaction) error { panic(errInjected) })
		}()
		assert.Equal(t, c.countEffects("panic"), 0)
		c.assertResult(t, "panic", "new")

		ctx, cancel := context.WithCancel(t.Context())
		_, err := c.callDoTx(ctx, c.Key("cancel"), func(tx transaction) (string, error) {
			defer cancel()
			return "first", insertEffect(tx, "cancel")
		})
		assert.NoError(t, err)
		assert.Equal(t, c.countEffects("cancel"), 1)
	})
}

func TestDoTxDuplicatesRunOnce(t *testing.T) {
	forEachSetup(t, addNativePgx(allSetups), func(t *testing.T, d database) {
		clients := []client{d.openClient(t).createEffectsTable(), d.openClient(t)}
		var runCount atomic.Int32
		var wg sync.WaitGroup
		for i := range 80 {
			wg.Go(func() {
				err := clients[i%2].doTx(t, fmt.Sprint(i/8), func(transaction) error {
					runCount.Add(1)
					return nil
				})
				assert.ErrorIs(t, err, nil)
			})
		}
		wg.Wait()
		assert.Equal(t, runCount.Load(), 10)
	})
}

func TestLockedKeyDoesNotBlockOtherKeys(t *testing.T) {
	forEachSetup(t, addNativePgx(postgresSetups), func(t *testing.T, d database) {
		c, other := d.openClient(t).createEffectsTable(), d.openClient(t)
		c.pool.SetMaxOpenConns(3)
		slow := startBlockedCall(t, func(block func(context.Context)) error {
			return c.doTx(t, "slow", func(transaction) error { block(t.Context()); return nil })
		})
		call := c.startBlockedDo(t, "locked")
		operator := assert.Must(other.pool.Begin())
		assert.Must(operator.Exec(`SELECT FROM idem_keys FOR UPDATE`))

		results := make(chan error, 41)
		go func() { results <- call.finish() }()
		for range 10 {
			for _, c := range []client{c, other} {
				go func() { results <- c.doTx(t, "slow", nil) }()
				go func() { _, err := c.do(t, "slow", "second"); results <- err }()
			}
		}
		for i := range 20 {
			c.assertResult(t, fmt.Sprint(i), "new")
			assert.NoError(t, other.doTx(t, fmt.Sprint("tx", i), nil))
		}
		assert.Equal(t, len(results), 0)
		panicOnError(operator.Rollback())
		assert.NoError(t, slow.finish())
		for range cap(results) {
			assert.NoError(t, <-results)
		}
		assert.Equal(t, c.countEffects("slow"), 1)
		other.assertResult(t, "slow", "first")
	})
}

func TestDoTxRunsWithPoolSettings(t *testing.T) {
	const query = `SELECT string_agg(name || '=' || setting, ' ' ORDER BY name) FROM pg_settings
		WHERE name IN ('enable_seqscan', 'enable_bitmapscan', 'plan_cache_mode', 'jit', 'lock_timeout')`
	forEachSetup(t, []setup{pgx, pq}, func(t *testing.T, d database) {
		var expected string
		panicOnError(d.openPool(t).QueryRow(query).Scan(&expected))
		for _, key := range []string{"new", "expired"} {
			c := d.openClient(t)
			c.pool.SetMaxIdleConns(0) // a connection that has its plans would not show what planning sets
			c.Scope = c.db.Scope("s", time.Millisecond)
			assert.Must(c.do(t, "expired", "first"))
			c.waitUntilExpired(t, "expired")
			readSettings := func(_ context.Context, tx *sql.Tx) (settings string, err error) {
				err = tx.QueryRow(query).Scan(&settings)
				return settings, err
			}
			assert.Equal(t, assert.Must(sqlstore.DoTx(t.Context(), c.Key(key), nil, readSettings)), expected)
		}
	})
}

func TestDoTxSweepsExpiredKeys(t *testing.T) {
	forEachSetup(t, driverSetups, func(t *testing.T, d database) {
		old := d.openClient(t).createEffectsTable()
		assert.NoError(t, old.doTx(t, "expired", nil))
		assert.Must(old.pool.Exec(`UPDATE idem_keys SET expires = 1`))
		c := d.openClient(t)
		startBlockedCall(t, func(block func(context.Context)) error {
			return c.doTx(t, "slow", func(transaction) error { block(t.Context()); return nil })
		})
		var rowCount int
		panicOnError(c.pool.QueryRow(`SELECT count(*) FROM idem_keys`).Scan(&rowCount))
		assert.Equal(t, rowCount, 0)
	})
}

// The step has the connection, or the lock, that the flow's renewals need; or it runs
// while they change the row that it depends on.
func TestFlowStaysHeldDuringSlowDoTxStep(t *testing.T) {
	for _, maxConns := range []int{1, 0} {
		t.Run(fmt.Sprint("pool of ", maxConns), func(t *testing.T) {
			forEachSetup(t, []setup{pgx, pqRepeatableRead, modernc, mattnWAL}, func(t *testing.T, d database) {
				owner, other := d.openClient(t, shortLease).createEffectsTable(), d.openClient(t)
				owner.pool.SetMaxOpenConns(maxConns)
				var bodyRunCount atomic.Int32
				flow := func(ctx context.Context, c client, block func(context.Context)) error {
					step := func(ctx context.Context, tx *sql.Tx) (string, error) {
						block(ctx)
						return "first", insertEffect(tx, "step")
					}
					body := func(ctx context.Context, steps *idem.Steps) (string, error) {
						bodyRunCount.Add(1)
						return sqlstore.DoTx(ctx, steps.Key("step"), nil, step)
					}
					_, err := idem.Flow(ctx, c.Key("flow"), nil, body)
					return err
				}
				slow := startBlockedCall(t, func(block func(context.Context)) error {
					return flow(t.Context(), owner, block)
				})
				duplicateErr := make(chan error, 1)
				go func() { duplicateErr <- flow(t.Context(), other, func(context.Context) {}) }()
				ctx, cancel := context.WithTimeout(t.Context(), 2*shortLeaseDuration)
				defer cancel()
				assert.ErrorIs(t, flow(ctx, other, func(context.Context) {}), context.DeadlineExceeded)
				assert.NoError(t, slow.finish())
				assert.NoError(t, <-duplicateErr)
				assert.Equal(t, bodyRunCount.Load(), 1)
				assert.Equal(t, owner.countEffects("step"), 1)
			})
		})
	}
}

func TestSQLiteWaitsForLocks(t *testing.T) {
	forEachSetup(t, sqliteSetups, func(t *testing.T, d database) {
		c := d.openClient(t).createEffectsTable()
		call := c.startBlockedDo(t, "saving")
		app := assert.Must(d.openPool(t).Conn(t.Context()))
		defer app.Close()
		assert.Must(app.ExecContext(t.Context(), "BEGIN EXCLUSIVE"))
		results := make(chan error, 3)
		go func() { results <- call.finish() }()
		go func() { results <- c.doTx(t, "tx", nil) }()
		go func() { _, err := c.do(t, "waiting", "first"); results <- err }()

		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		_, err := idem.Do(ctx, c.Key("timed out"), nil, returnFirst)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, len(results), 0)
		assert.Must(app.ExecContext(t.Context(), "COMMIT"))
		for range cap(results) {
			assert.NoError(t, <-results)
		}
		c.assertResult(t, "timed out", "new")

		// Outside WAL mode, a reader keeps a commit waiting.
		assert.Must(app.ExecContext(t.Context(), "BEGIN; SELECT count(*) FROM effects"))
		time.AfterFunc(100*time.Millisecond, func() {
			_, err := app.ExecContext(t.Context(), "COMMIT")
			results <- err
		})
		assert.NoError(t, c.doTx(t, "with a reader", nil))
		assert.NoError(t, <-results)
	})
}
