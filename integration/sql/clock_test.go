package sql_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

const (
	month = 30 * 24 * time.Hour
	year  = 365 * 24 * time.Hour
)

var clockSetups = []setup{pgx, pq, moderncWAL}

// runWithClockOffset runs test as a process whose clock differs from the real time by offset.
func runWithClockOffset(t *testing.T, offset time.Duration, test func(*testing.T)) {
	wrongTime := time.Now().Add(offset).Round(0)
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(wrongTime))
		test(t)
	})
}

func (c client) withRetention(retention time.Duration) client {
	c.Scope = c.db.Scope("retained", retention)
	return c
}

func (c client) countRows() (rowCount int) {
	panicOnError(c.pool.QueryRow(`SELECT count(*) FROM idem_keys`).Scan(&rowCount))
	return rowCount
}

func TestProcessWithClockAheadSweepsNothingEarly(t *testing.T) {
	forEachSetup(t, clockSetups, func(t *testing.T, d database) {
		const keyCount = 20
		c := d.openClient(t).withRetention(time.Hour)
		for i := range keyCount {
			assert.Must(c.do(t, fmt.Sprint(i), "first"))
		}
		runWithClockOffset(t, year, func(t *testing.T) {
			ahead := d.openClient(t).withRetention(time.Hour)
			for range 10 {
				assert.Must(ahead.do(t, idem.NewID(), "first"))
				time.Sleep(2 * time.Second) // so that each call sweeps
			}
			assert.Equal(t, assert.Must(ahead.db.Purge(t.Context())), 0)
			assert.Equal(t, assert.Must(d.openStore(t).Sweep(t.Context(), time.Now().UnixNano())), 0)
		})
		for i := range keyCount {
			c.assertResult(t, fmt.Sprint(i), "first")
		}
	})
}

func TestSQLiteSavesClockCorrectionInProcessThatOnlyReplays(t *testing.T) {
	forEachSetup(t, []setup{moderncWAL}, func(t *testing.T, d database) {
		assert.Must(d.openClient(t).withRetention(time.Hour).do(t, "kept", "first"))
		for _, offset := range []time.Duration{year, 2 * year} {
			runWithClockOffset(t, offset, func(t *testing.T) {
				assert.Equal(t, assert.Must(d.openClient(t).db.Purge(t.Context())), 0)
			})
			d.openClient(t).withRetention(time.Hour).assertResult(t, "kept", "first")
		}
	})
}

func TestProcessWithClockBehindKeepsFullRetention(t *testing.T) {
	forEachSetup(t, clockSetups, func(t *testing.T, d database) {
		c := d.openClient(t).withRetention(time.Hour)
		c.assertResult(t, "earlier", "new")
		runWithClockOffset(t, -month, func(t *testing.T) {
			assert.Must(d.openClient(t).withRetention(time.Hour).do(t, "k", "first"))
		})
		c.assertResult(t, "k", "first")
	})
}

func TestPostgresIgnoresJumpOfLocalClock(t *testing.T) {
	forEachSetup(t, []setup{pgx, pq}, func(t *testing.T, d database) {
		start := time.Now()
		runWithClockOffset(t, 0, func(t *testing.T) {
			c := d.openClient(t).withRetention(time.Hour)
			assert.Must(c.do(t, "before", "first"))
			time.Sleep(year)
			c.assertResult(t, "before", "first")
			time.Sleep(year)
			assert.Must(c.do(t, "after", "first"))
			created := assert.Must(c.Key("after").Lookup(t.Context())).Created
			if offset := created.Sub(start); offset.Abs() > time.Minute {
				t.Errorf("Created differs from the real time by %v, expected at most 1m", offset)
			}
		})
	})
}

func TestPostgresClockDecidesRepeatableWindow(t *testing.T) {
	forEachSetup(t, []setup{pgx, pq}, func(t *testing.T, d database) {
		repeatable := idem.Repeatable(100 * time.Millisecond)
		runWithClockOffset(t, 2*time.Hour, func(t *testing.T) {
			_, err := idem.Do(t.Context(), d.openClient(t).Key("k"), nil, returnError, repeatable)
			assert.ErrorIs(t, err, idem.ErrInDoubt)
		})
		c := d.openClient(t)
		assert.Must(c.pool.Exec(`SELECT pg_sleep(0.15)`))
		_, err := c.do(t, "k", "second", repeatable)
		assert.ErrorIs(t, err, idem.ErrInDoubt)
	})
}

func TestOnlyPurgeRemovesEntryThatHasJustExpired(t *testing.T) {
	forEachSetup(t, clockSetups, func(t *testing.T, d database) {
		sweeper := d.openClient(t)
		c := d.openClient(t).withRetention(time.Millisecond)
		assert.Must(c.do(t, "expired", "first"))
		c.waitUntilExpired(t, "expired")
		sweeper.assertResult(t, "other", "new") // a store's first write sweeps
		assert.Equal(t, c.countRows(), 2)
		assert.WaitUntil(t, func() bool { return assert.Must(c.db.Purge(t.Context())) == 1 })
	})
}

func TestReadOnlySQLiteWithoutClockTableReplays(t *testing.T) {
	forEachSetup(t, []setup{modernc, mattn}, func(t *testing.T, d database) {
		c := d.openClient(t)
		assert.Must(c.do(t, "k", "first"))
		assert.Must(c.pool.Exec(`DROP TABLE idem_keys_clock`))
		d.withParams("mode=ro").openClient(t).assertResult(t, "k", "first")
	})
}
