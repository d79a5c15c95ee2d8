package sql_test

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/sqlstore"
)

const shortLeaseDuration = time.Second

var shortLease = sqlstore.Lease(shortLeaseDuration)

// exhaustPool limits the pool of c to one connection and takes it, which stops the renewals.
func (c client) exhaustPool(t *testing.T) (resume func()) {
	c.pool.SetMaxOpenConns(1)
	conn := assert.Must(c.pool.Conn(t.Context()))
	t.Cleanup(func() { conn.Close() })
	return func() { conn.Close() }
}

// findLockPath returns the path of the lock file of an SQLite database.
func (d database) findLockPath() string {
	return assert.Must(url.Parse(d.Address)).Path + "-idem_keys.lock"
}

// disableClaimLocks makes the claims in d depend on their leases alone. On SQLite it puts a directory at the path
// of the lock file.
func (d database) disableClaimLocks() {
	if !d.isPostgres() {
		panicOnError(os.Mkdir(d.findLockPath(), 0o700))
	}
}

func TestLeaseIsRenewedWhileFnRuns(t *testing.T) {
	forEachSetup(t, addNativePgx(driverSetups), func(t *testing.T, d database) {
		d.disableClaimLocks()
		owner, other := d.openClient(t, shortLease), d.openClient(t)
		owner.pool.SetMaxOpenConns(1)
		slow := owner.startBlockedDo(t, "k", idem.Repeatable(time.Hour))
		_, err := other.do(t, "k", "second", idem.Repeatable(time.Hour), idem.MaxWait(3*shortLeaseDuration))
		assert.ErrorIs(t, err, idem.ErrInProgress)
		assert.NoError(t, slow.finish())
		other.assertResult(t, "k", "first")
	})
}

func TestOwnerOfLapsedLeaseCompletesUnlessClaimWasReplaced(t *testing.T) {
	forEachSetup(t, driverSetups, func(t *testing.T, d database) {
		d.disableClaimLocks()
		owner, other := d.openClient(t, shortLease), d.openClient(t)
		late := owner.startBlockedDo(t, "late")
		resolved := owner.startBlockedDo(t, "resolved")
		taken := owner.startBlockedDo(t, "taken", idem.Repeatable(time.Hour))
		resume := owner.exhaustPool(t)

		_, err := other.do(t, "late", "second")
		assert.ErrorIs(t, err, idem.ErrInDoubt)
		lapsed := other.waitForState(t, "late", idem.InDoubt)
		unresolved := other.waitForState(t, "resolved", idem.InDoubt)
		assert.NoError(t, idem.Resolve(t.Context(), unresolved, "operator", nil))
		assert.Equal(t, assert.Must(other.do(t, "taken", "second", idem.Repeatable(time.Hour))), "second")

		resume()
		other.waitForState(t, "late", idem.Running)
		assert.ErrorIs(t, idem.Resolve(t.Context(), lapsed, "", idem.NotDone(errInjected)), idem.ErrStale)
		assert.NoError(t, late.ctx.Err())
		assert.NoError(t, late.finish())
		for _, replaced := range []blockedCall{resolved, taken} {
			<-replaced.ctx.Done()
			assert.ErrorIs(t, replaced.finish(), idem.ErrNotSaved)
		}
		owner.assertResult(t, "late", "first")
		owner.assertResult(t, "resolved", "operator")
		owner.assertResult(t, "taken", "second")
	})
}

func TestFailedCompletionEndsLease(t *testing.T) {
	forEachSetup(t, driverSetups, func(t *testing.T, d database) {
		owner, other := d.openClient(t, sqlstore.Lease(time.Hour)), d.openClient(t)
		rejectCompletions := `CREATE TRIGGER full_disk BEFORE UPDATE ON idem_keys WHEN NEW.expires <> 0
			BEGIN SELECT RAISE(ABORT, 'full'); END`
		if d.isPostgres() {
			rejectCompletions = `ALTER TABLE idem_keys ADD CHECK (expires = 0)`
		}
		assert.Must(owner.pool.Exec(rejectCompletions))
		actual, err := owner.do(t, "k", "first")
		assert.ErrorIs(t, err, idem.ErrNotSaved)
		assert.Equal(t, actual, "first")
		_, err = other.do(t, "k", "second", idem.MaxWait(0))
		assert.ErrorIs(t, err, idem.ErrInDoubt)
	})
}

// This test is not parallel, because it measures durations.
func TestWaitersInAnotherProcessShareOnePoll(t *testing.T) {
	d := pgx.createDatabase(t)
	proxied, p := d.startProxy(t)
	owner, other := d.openClient(t), proxied.openClient(t)
	var calls [100]blockedCall
	var wg sync.WaitGroup
	for i := range calls {
		calls[i] = owner.startBlockedDo(t, fmt.Sprint(i))
	}
	woken := make(chan time.Time, 10*len(calls))
	for i := range cap(woken) {
		wg.Go(func() {
			actual, err := other.do(t, fmt.Sprint(i%len(calls)), "second")
			woken <- time.Now()
			if actual != "first" || err != nil {
				t.Errorf("a waiter got %q, %v", actual, err)
			}
		})
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err := idem.Do(ctx, other.Key("0"), nil, func(context.Context) (string, error) { return "second", nil })
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	if n := p.requestCount.Load(); n > 200 {
		t.Errorf("a thousand waiters made %d requests in a second", n)
	}

	var total time.Duration
	for i, call := range calls {
		assert.NoError(t, call.finish())
		if finished := time.Now(); i < 10 {
			for range 9 {
				<-woken
			}
			total += (<-woken).Sub(finished)
		}
	}
	wg.Wait()
	t.Logf("%d requests; woken after %v", p.requestCount.Load(), total/10)
	if total/10 > 100*time.Millisecond {
		t.Errorf("the waiters woke after %v, expected at most 100ms", total/10)
	}
}
