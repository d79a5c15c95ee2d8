package sql_test

// These tests cover an fn that changes the state of its transaction.

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

func rollBackOnConflict(tx transaction) {
	_, _ = tx.Exec(`INSERT OR ROLLBACK INTO effects VALUES (NULL)`)
}

func rollBackByStatement(tx transaction) { _, _ = tx.Exec(`ROLLBACK`) }

func interruptInsert(tx transaction) {
	ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
	defer cancel()
	_, _ = tx.(*sql.Tx).ExecContext(ctx, `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)
		INSERT INTO effects SELECT 'never' FROM n WHERE i < 0`)
}

func TestDoTxLeavesKeyInDoubtAfterAutocommittedWrite(t *testing.T) {
	forEachSetup(t, addNativePgx(allSetups), func(t *testing.T, d database) {
		c := d.openClient(t).createEffectsTable()
		c.pool.SetMaxOpenConns(1)
		rollbacks := map[string]func(transaction){"statement": rollBackByStatement}
		if !d.isPostgres() {
			rollbacks["conflict"] = rollBackOnConflict
			rollbacks["interrupt"] = interruptInsert
		}
		endings := map[string]func() error{
			"value": func() error { return nil },
			"error": func() error { return errInjected },
			"final": func() error { return idem.Final("declined", errInjected) },
			"panic": func() error { panic(errInjected) },
		}
		for rollbackName, rollBack := range rollbacks {
			for endingName, end := range endings {
				key := rollbackName + " and " + endingName
				call := func() error {
					defer func() { _ = recover() }()
					return c.doTx(t, key, func(tx transaction) error {
						rollBack(tx)
						panicOnError(insertEffect(tx, key))
						assert.Must(tx.Exec(`DELETE FROM effects WHERE name = 'absent'`))
						return end()
					})
				}
				if err := call(); errors.Is(err, idem.ErrNotDone) || err == nil && endingName != "panic" {
					t.Errorf("%s: the first call returned %v", key, err)
				}
				assert.ErrorIs(t, call(), idem.ErrInDoubt)
				assert.ErrorIs(t, call(), idem.ErrInDoubt)
				assert.Equal(t, c.countEffects(key), 1)
			}
		}
	})
}

func TestDoTxReleasesKeyAfterInterruptWithoutLaterWrite(t *testing.T) {
	forEachSetup(t, sqliteSetups, func(t *testing.T, d database) {
		c := d.openClient(t).createEffectsTable()
		assert.ErrorIs(t, c.doTx(t, "k", func(tx transaction) error {
			interruptInsert(tx)
			return errInjected
		}), idem.ErrNotDone)
		assert.NoError(t, c.doTx(t, "k", nil))
		assert.Equal(t, c.countEffects("k"), 1)
	})
}

// createRole creates a role that may use only the schema and its effects table.
func (c client) createRole(t *testing.T) string {
	role := fmt.Sprint("role_", rand.Uint32())
	var schema string
	panicOnError(c.pool.QueryRow(`SELECT current_schema()`).Scan(&schema))
	assert.Must(c.pool.Exec(fmt.Sprintf(
		`CREATE ROLE %[1]s; GRANT USAGE ON SCHEMA %[2]s TO %[1]s; GRANT ALL ON effects TO %[1]s`, role, schema)))
	t.Cleanup(func() { assert.Must(c.pool.Exec(fmt.Sprintf(`DROP OWNED BY %[1]s; DROP ROLE %[1]s`, role))) })
	return role
}

func TestDoTxCommitsAfterFnChangesSearchPathOrRole(t *testing.T) {
	forEachSetup(t, []setup{pgx, pq, nativePgx}, func(t *testing.T, d database) {
		c := d.openClient(t).createEffectsTable()
		c.pool.SetMaxOpenConns(1)
		role := c.createRole(t)
		for _, statement := range []string{
			`SET LOCAL search_path = pg_catalog`, `SET LOCAL ROLE ` + role, `SET LOCAL SESSION AUTHORIZATION ` + role,
		} {
			assert.ErrorIs(t, c.doTx(t, statement, func(tx transaction) error {
				_, err := tx.Exec(statement)
				return err
			}), nil)
			c.assertResult(t, statement, "first")
			assert.Equal(t, c.countEffects(statement), 1)
		}
	})
}

func TestDeferredTriggerRunsWithRoleThatFnSet(t *testing.T) {
	forEachSetup(t, []setup{pgx}, func(t *testing.T, d database) {
		c := d.openClient(t).createEffectsTable()
		role := c.createRole(t)
		c.execAtCommit("UPDATE", `INSERT INTO effects VALUES (current_setting('role'))`)
		assert.NoError(t, c.doTx(t, "k", func(tx transaction) error {
			_, err := tx.Exec(`SET LOCAL ROLE ` + role)
			return err
		}))
		assert.Equal(t, c.countEffects(role), 1)
	})
}

func TestDoTxInAnotherStoreWaitsForRolledBackTransaction(t *testing.T) {
	forEachSetup(t, sqliteSetups, func(t *testing.T, d database) {
		first, second := d.openClient(t).createEffectsTable(), d.openClient(t)
		call := startBlockedCall(t, func(block func(context.Context)) error {
			return first.doTx(t, "k", func(tx transaction) error {
				rollBackOnConflict(tx)
				panicOnError(insertEffect(tx, "k"))
				block(t.Context())
				return nil
			})
		})

		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		_, err := idem.DoTx(ctx, second.Key("k"), nil, func(_ context.Context, tx *sql.Tx) (string, error) {
			return "", insertEffect(tx, "k")
		})
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorIs(t, call.finish(), idem.ErrNotSaved)
		assert.ErrorIs(t, second.doTx(t, "k", nil), idem.ErrInDoubt)
		assert.Equal(t, second.countEffects("k"), 1)
	})
}
