package sql_test

import (
	"crypto/rand"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

// This test is not parallel, because it measures durations.
func TestListInDoubtIsFastWithManyTerminalKeys(t *testing.T) {
	for _, s := range []setup{pgx, mattnWAL} {
		d := s.createDatabase(t)
		c := d.openClient(t)
		key := `CAST(char(1) || 's' || i AS BLOB)`
		if d.isPostgres() {
			key = `convert_to(chr(1) || 's' || i, 'UTF8')`
		}
		assert.Must(c.pool.Exec(fmt.Sprintf(`
			WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %d)
			INSERT INTO idem_keys (key, version, expires, lease, data) SELECT %s, 1, 9223372036854775807, 0, '' FROM n`,
			selectSize(100_000, 1_000_000), key)))
		for i := range 10 {
			_, err := idem.Do(t.Context(), c.Key(fmt.Sprint(i)), nil, returnError)
			assert.ErrorIs(t, err, idem.ErrInDoubt)
		}
		minDuration := time.Hour
		for range 10 {
			start := time.Now()
			listedCount := 0
			for _, err := range c.List(t.Context(), idem.InDoubt) {
				assert.NoError(t, err)
				listedCount++
			}
			assert.Equal(t, listedCount, 10)
			minDuration = min(minDuration, time.Since(start))
		}
		t.Logf("%s: %v", s.name, minDuration)
		if minDuration > 5*time.Millisecond {
			t.Errorf("%s listed ten records in %v, expected at most 5ms", s.name, minDuration)
		}
	}
}

// This test is not parallel, because other tests' transactions would keep dead rows visible.
func TestPinnedIndexStaysSmallWithoutVacuum(t *testing.T) {
	c := pgx.createDatabase(t).openClient(t)
	var wg sync.WaitGroup
	for range 100 {
		wg.Go(func() {
			for range 100 {
				assert.Must(c.do(t, rand.Text(), "first"))
			}
		})
	}
	wg.Wait()
	var pinned, all int
	const query = `SELECT pg_relation_size('idem_keys_pinned'), pg_relation_size('idem_keys_pkey')`
	panicOnError(c.pool.QueryRow(query).Scan(&pinned, &all))
	if pinned > all/4 {
		t.Errorf("the pinned index has %d bytes, expected at most a quarter of the primary key's %d", pinned, all)
	}
}

// For a table this small a scan is the cheapest plan, and PostgreSQL would keep it while the table grows.
func TestStatementsUseIndexAfterAnalyzeOfSmallTable(t *testing.T) {
	forEachSetup(t, []setup{pgx, pq}, func(t *testing.T, d database) {
		c := d.openClient(t)
		c.pool.SetMaxOpenConns(1) // a connection can flush only its own counts
		countScans := func() (n int) {
			assert.Must(c.pool.Exec("SELECT pg_stat_force_next_flush()"))
			panicOnError(c.pool.QueryRow("SELECT pg_stat_get_numscans('idem_keys'::regclass)").Scan(&n))
			return n
		}
		c.assertResult(t, "old", "new")
		assert.Must(c.pool.Exec("VACUUM ANALYZE idem_keys"))
		before := countScans()

		c.assertResult(t, "alone", "new")
		var wg sync.WaitGroup
		for range 20 {
			wg.Go(func() { assert.Must(c.do(t, rand.Text(), "in a batch")) })
		}
		wg.Wait()
		for _, states := range [][]idem.State{nil, {idem.InDoubt}} {
			for _, err := range c.List(t.Context(), states...) {
				assert.NoError(t, err)
			}
		}
		assert.Equal(t, countScans()-before, 0)

		var setting string
		panicOnError(c.pool.QueryRow("SHOW enable_seqscan").Scan(&setting))
		assert.Equal(t, setting, "on")
	})
}

// Planning a read takes longer than running it, and PostgreSQL plans again whenever the arguments suggest
// a cheaper plan than the cached one.
func TestSmallReadBatchesReuseCachedPlan(t *testing.T) {
	forEachSetup(t, []setup{pgx}, func(t *testing.T, d database) {
		c := d.openClient(t)
		c.pool.SetMaxOpenConns(1) // plans belong to a connection
		assert.Must(c.pool.Exec(`INSERT INTO idem_keys SELECT 1, 9223372036854775807, 0, sha256(int4send(i)), ''
			FROM generate_series(1, 20000) i; ANALYZE idem_keys`))
		var wg sync.WaitGroup
		for i := range 4 {
			wg.Go(func() {
				for range 200 {
					assert.Must(c.do(t, fmt.Sprint(i), "first"))
				}
			})
		}
		wg.Wait()
		var maxPlanCount int
		panicOnError(c.pool.QueryRow("SELECT max(custom_plans) FROM pg_prepared_statements").Scan(&maxPlanCount))
		if maxPlanCount > 20 { // PostgreSQL always makes five custom plans first
			t.Errorf("a statement was planned %d times", maxPlanCount)
		}
	})
}

// With millions of keys, the estimated cost of a page triggers JIT compilation, which takes ten times as
// long as the read.
func TestReadsAreNotJITCompiled(t *testing.T) {
	forEachSetup(t, []setup{pgx}, func(t *testing.T, d database) {
		var plan string
		panicOnError(d.withParams("jit_above_cost=0").openClient(t).pool.QueryRow(
			`EXPLAIN (FORMAT JSON) SELECT length(data) FROM idem_keys
			WHERE idem_keys_indexed() AND key > ''`).Scan(&plan))
		if strings.Contains(plan, "JIT") {
			t.Error(plan)
		}
	})
}
