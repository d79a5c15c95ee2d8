//go:build unix

package sql_test

import (
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/idem/idem/internal/testsupport/assert"
)

func TestFailoverToSynchronousStandbyRepeatsNoEffectAndChangesNoResult(t *testing.T) {
	t.Parallel()
	primary := startPrivateServer(t)
	primaryPool := database{"pgx", primary.URL}.openClient(t).createEffectsTable().pool
	standby := assert.Must(primary.StartStandby())
	t.Cleanup(func() { panicOnError(standby.Close()) })
	standbyPool := database{"pgx", standby.URL}.openPool(t)
	assert.Must(primaryPool.Exec(`ALTER SYSTEM SET synchronous_standby_names = '*'`))
	assert.Must(primaryPool.Exec(`SELECT pg_reload_conf()`))
	assert.WaitUntil(t, func() (isSynchronous bool) {
		const query = `SELECT EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync')`
		panicOnError(primaryPool.QueryRow(query).Scan(&isSynchronous))
		return isSynchronous
	})

	// Replication stops before the crash, so the failover loses every commit that did not wait for the standby.
	assert.Must(standbyPool.Exec(`ALTER SYSTEM SET primary_conninfo = ''`))
	failOver := func(*worker) {
		assert.Must(standbyPool.Exec(`SELECT pg_reload_conf()`))
		time.Sleep(workerLease) // time for such commits to occur
		panicOnError(primary.Crash())
		panicOnError(standby.Promote())
	}
	// The stores must override synchronous_commit.
	address := fmt.Sprintf(
		"postgres://idem@%s,%s/postgres?sslmode=disable&target_session_attrs=read-write&synchronous_commit=local",
		assert.Must(url.Parse(primary.URL)).Host, assert.Must(url.Parse(standby.URL)).Host)
	keyCount := selectSize(600, 10_000)
	history := runWorkers(t, []database{{nativeDriver, address}, {"pgx", address}}, keyCount, 1, failOver)
	checkHistory(t, database{nativeDriver, standby.URL}.openClient(t), keyCount, history)
}
