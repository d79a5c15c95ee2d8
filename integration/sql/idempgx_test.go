package sql_test

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"slices"
	"testing"

	pgxv5 "github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/idempgx"
	"github.com/idem/idem/internal/testsupport/assert"
)

// nativeDriver selects an idempgx store. It is also a database/sql driver, for the tests' own statements.
const nativeDriver = "idempgx"

// This is not an init function, because those of the worker processes run first and do not return.
var _ = registerNativeDriver()

func registerNativeDriver() bool {
	sql.Register(nativeDriver, stdlib.GetDefaultDriver())
	return true
}

func addNativePgx(setups []setup) []setup { return append(slices.Clip(setups), nativePgx) }

func (d database) isNative() bool { return d.Driver == nativeDriver }

// withoutNative returns the same database for sqlstore.
func (d database) withoutNative() database {
	if d.isNative() {
		d.Driver = "pgx"
	}
	return d
}

func (d database) newNativePool() *pgxpool.Pool {
	return assert.Must(pgxpool.New(context.Background(), d.Address))
}

func (d database) openNativePool(t *testing.T) *pgxpool.Pool {
	pool := d.newNativePool()
	t.Cleanup(pool.Close)
	return pool
}

// A nativeTx implements transaction.
type nativeTx struct{ tx pgxv5.Tx }

func (n nativeTx) Commit() error   { return n.tx.Commit(context.Background()) }
func (n nativeTx) Rollback() error { return n.tx.Rollback(context.Background()) }

func (n nativeTx) Exec(statement string, args ...any) (sql.Result, error) {
	tag, err := n.tx.Exec(context.Background(), statement, args...)
	return sqldriver.RowsAffected(tag.RowsAffected()), err
}

func callNativeDoTx(ctx context.Context, key idem.Key, fn func(transaction) (string, error)) (string, error) {
	return idem.DoTx(ctx, key, nil, func(_ context.Context, tx pgxv5.Tx) (string, error) { return fn(nativeTx{tx}) })
}

func TestNativeDoTxCoversCopyBatchAndNestedTransactions(t *testing.T) {
	t.Parallel()
	c := nativePgx.createDatabase(t).openClient(t).createEffectsTable()
	producer := c.newProducer()
	writeNested := func(ctx context.Context, tx pgxv5.Tx, name string, result error) error {
		return pgxv5.BeginFunc(ctx, tx, func(nested pgxv5.Tx) error {
			assert.NoError(t, insertEffect(nativeTx{nested}, name))
			assert.NoError(t, producer.EnqueueTx(ctx, nested, c.Key(name), name))
			return result
		})
	}
	call := func(result error) error {
		_, err := idem.DoTx(t.Context(), c.Key("k"), nil, func(ctx context.Context, tx pgxv5.Tx) (string, error) {
			rows := pgxv5.CopyFromRows([][]any{{"copied"}})
			assert.Must(tx.CopyFrom(ctx, pgxv5.Identifier{"effects"}, []string{"name"}, rows))
			var batch pgxv5.Batch
			batch.Queue(`INSERT INTO effects VALUES ($1)`, "batched")
			assert.NoError(t, tx.SendBatch(ctx, &batch).Close())
			assert.ErrorIs(t, writeNested(ctx, tx, "rolled back", errInjected), errInjected)
			assert.NoError(t, writeNested(ctx, tx, "nested", nil))
			return "first", result
		})
		return err
	}
	assertEffectCount := func(expected int) {
		t.Helper()
		for _, name := range []string{"copied", "batched", "nested"} {
			assert.Equal(t, c.countEffects(name), expected)
		}
		assert.Equal(t, c.countEffects("rolled back"), 0)
	}

	assert.ErrorIs(t, call(errInjected), idem.ErrNotDone)
	assertEffectCount(0)
	assert.Equal(t, len(c.drainOutbox(t)), 0)
	assert.NoError(t, call(nil))
	assert.NoError(t, call(nil))
	assertEffectCount(1)
	assert.DeepEqual(t, c.drainOutbox(t), []string{"nested"})
}

func TestNativeDoTxCommitsNothingIfFnLeavesRowsOpen(t *testing.T) {
	t.Parallel()
	c := nativePgx.createDatabase(t).openClient(t).createEffectsTable()
	err := c.doTx(t, "k", func(tx transaction) error {
		_, err := tx.(nativeTx).tx.Query(t.Context(), `SELECT 1`)
		return err
	})
	assert.ErrorIs(t, err, idem.ErrNotSaved)
	assert.NoError(t, c.doTx(t, "k", nil))
	assert.Equal(t, c.countEffects("k"), 1)
}

func TestNativeStoreRejectsNilOrClosedPool(t *testing.T) {
	t.Parallel()
	_, err := idempgx.New(t.Context(), nil)
	assert.ErrorIs(t, err, idem.ErrInvalid)

	pool := nativePgx.createDatabase(t).openNativePool(t)
	c := newClient(t, nil, assert.Must(idempgx.New(t.Context(), pool)))
	pool.Close()
	_, err = c.do(t, "k", "first")
	assert.ErrorIs(t, err, driver.ErrPermanent)
	assert.ErrorContains(t, err, "pool is closed")
}
