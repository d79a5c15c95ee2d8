// Package ncruces_test tests sqlstore with github.com/ncruces/go-sqlite3. It is a separate package because that
// driver registers the same name as github.com/mattn/go-sqlite3.
package ncruces_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"testing"

	_ "github.com/ncruces/go-sqlite3/driver"

	"github.com/idem/idem"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/integration/sql/internal/sqltest"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/sqlstore"
)

var errInjected = errors.New("injected error")

func forEachJournalMode(t *testing.T, test func(t *testing.T, journalMode string)) {
	t.Parallel()
	for _, journalMode := range []string{"wal", "delete"} {
		t.Run(journalMode, func(t *testing.T) {
			t.Parallel()
			test(t, journalMode)
		})
	}
}

// createDatabase creates a file with an effects table, and returns its data source name.
func createDatabase(t *testing.T, journalMode string) string {
	dataSourceName := "file:" + filepath.Join(t.TempDir(), "app.db") + "?_pragma=busy_timeout(0)"
	statements := `PRAGMA journal_mode = ` + journalMode + `; CREATE TABLE effects (name TEXT NOT NULL)`
	assert.Must(openPool(t, dataSourceName).Exec(statements))
	return dataSourceName
}

func openPool(t *testing.T, dataSourceName string) *sql.DB {
	pool := assert.Must(sql.Open("sqlite3", dataSourceName))
	t.Cleanup(func() { pool.Close() })
	return pool
}

func openScope(t *testing.T, dataSourceName string) *idem.Scope {
	db := idem.New(assert.Must(sqlstore.SQLite(t.Context(), openPool(t, dataSourceName))))
	t.Cleanup(func() { db.Close() })
	return db.Scope("s", idem.Forever)
}

func countEffects(t *testing.T, dataSourceName string) (rowCount int) {
	assert.NoError(t, openPool(t, dataSourceName).QueryRow(`SELECT count(*) FROM effects`).Scan(&rowCount))
	return rowCount
}

// runInTx runs statements in a DoTx, ignores their errors, and makes fn return fnErr.
func runInTx(key idem.Key, fnErr error, statements ...string) error {
	_, err := sqlstore.DoTx(context.Background(), key, nil, func(_ context.Context, tx *sql.Tx) (int, error) {
		for _, statement := range statements {
			_, _ = tx.Exec(statement)
		}
		return 0, fnErr
	})
	return err
}

const (
	insertEffect       = `INSERT INTO effects VALUES ('effect')`
	rollBackOnConflict = `INSERT OR ROLLBACK INTO effects VALUES (NULL)`
)

func TestConformance(t *testing.T) {
	forEachJournalMode(t, func(t *testing.T, journalMode string) {
		idemtest.TestStore(t, func(t *testing.T) idem.Store {
			return assert.Must(sqlstore.SQLite(t.Context(), openPool(t, createDatabase(t, journalMode))))
		})
		idemtest.TestTxWriter(t, func(t *testing.T) (idem.Store, idemtest.TxRunner[*sql.Tx]) {
			pool := openPool(t, createDatabase(t, journalMode))
			return assert.Must(sqlstore.SQLite(t.Context(), pool)), sqltest.NewTxRunner(pool)
		})
	})
}

func TestConcurrentStoresRunEachDoTxOnce(t *testing.T) {
	forEachJournalMode(t, func(t *testing.T, journalMode string) {
		const keyCount = 10
		dataSourceName := createDatabase(t, journalMode)
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				scope := openScope(t, dataSourceName)
				for i := range keyCount {
					assert.ErrorIs(t, runInTx(scope.Key(fmt.Sprint(i)), nil, insertEffect), nil)
				}
			})
		}
		wg.Wait()
		assert.Equal(t, countEffects(t, dataSourceName), keyCount)
	})
}

// Unlike the other drivers, this one rejects statements after SQLite has rolled back the transaction.
func TestRolledBackDoTxCommitsNothingAndReleasesKey(t *testing.T) {
	forEachJournalMode(t, func(t *testing.T, journalMode string) {
		dataSourceName := createDatabase(t, journalMode)
		key := openScope(t, dataSourceName).Key("k")
		err := runInTx(key, errInjected, insertEffect, rollBackOnConflict, insertEffect)
		assert.ErrorIs(t, err, idem.ErrNotDone)
		assert.Equal(t, countEffects(t, dataSourceName), 0)
		assert.NoError(t, runInTx(key, nil, insertEffect))
		assert.Equal(t, countEffects(t, dataSourceName), 1)
	})
}
