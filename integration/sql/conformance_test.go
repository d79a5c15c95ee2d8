package sql_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	pgxv5 "github.com/jackc/pgx/v5"
	"pgregory.net/rapid"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/idempgx"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/integration/sql/internal/sqltest"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/internal/testsupport/sim"
	"github.com/idem/idem/sqlstore"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	for _, s := range allSetups {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			idemtest.TestStore(t, func(t *testing.T) idem.Store { return s.createDatabase(t).openStore(t) })
			idemtest.TestTxWriter(t, func(t *testing.T) (idem.Store, idemtest.TxRunner[*sql.Tx]) {
				d := s.createDatabase(t)
				pool := d.openPool(t)
				return assert.Must(d.tryOpenStore(pool)), sqltest.NewTxRunner(pool)
			})
		})
	}
	t.Run(nativePgx.name, func(t *testing.T) {
		t.Parallel()
		openStore := func(t *testing.T) (idem.Store, idemtest.TxRunner[pgxv5.Tx]) {
			pool := nativePgx.createDatabase(t).openNativePool(t)
			runTx := func(body func(pgxv5.Tx) error) error { return pgxv5.BeginFunc(context.Background(), pool, body) }
			return assert.Must(idempgx.New(t.Context(), pool)), runTx
		}
		idemtest.TestStore(t, func(t *testing.T) idem.Store {
			store, _ := openStore(t)
			return store
		})
		idemtest.TestTxWriter(t, openStore)
	})
}

// This checks the core's properties for every kind of call, except those that need a fake clock.
func TestRandomSchedulesPreserveGuarantee(t *testing.T) {
	forEachSetup(t, []setup{pgx, nativePgx, mattnWAL}, func(t *testing.T, d database) {
		c := d.openClient(t).createEffectsTable()
		lease := sqlstore.Lease(time.Hour)
		if d.isNative() {
			pool := d.openNativePool(t)
			openStore := func() driver.Store { return assert.Must(idempgx.New(t.Context(), pool, lease)) }
			checkRandomSchedules(t, c, openStore, func(tx pgxv5.Tx) transaction { return nativeTx{tx} })
			return
		}
		openStore := func() driver.Store { return assert.Must(d.tryOpenStore(c.pool, lease)) }
		checkRandomSchedules(t, c, openStore, func(tx *sql.Tx) transaction { return tx })
	})
}

func checkRandomSchedules[Tx any](t *testing.T, c client, openStore func() driver.Store, wrapTx func(Tx) transaction) {
	rapid.Check(t, func(rt *rapid.T) {
		assert.Must(c.pool.Exec(`DELETE FROM idem_keys; DELETE FROM effects`))
		sim.RunRandomSchedule(rt, sim.Backend[Tx]{
			OpenStore: func() driver.Store {
				// The previous process exited long ago.
				assert.Must(c.pool.Exec(`UPDATE idem_keys SET lease = 0`))
				return openStore()
			},
			WriteMarker: func(tx Tx, name string) error { return insertEffect(wrapTx(tx), name) },
			ListMarkers: func() (markers []string) {
				rows := assert.Must(c.pool.Query(`SELECT name FROM effects`))
				defer rows.Close()
				for rows.Next() {
					markers = append(markers, "")
					panicOnError(rows.Scan(&markers[len(markers)-1]))
				}
				panicOnError(rows.Err())
				return markers
			},
		}, sim.Do, sim.DoTx, sim.Sequence, sim.Fallback, sim.Parallel, sim.Nested, sim.Mixed)
	})
}
