package sql_test

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/sqlstore"
)

// expireLeases moves every lease two hours into the past, as if its owner had been suspended.
func (c client) expireLeases() {
	assert.Must(c.pool.Exec(`UPDATE idem_keys SET lease = lease - 7200000 WHERE lease <> 0`))
}

func (c client) assertState(t *testing.T, key string, expected idem.State) {
	t.Helper()
	assert.Equal(t, assert.Must(c.Key(key).Lookup(t.Context())).State, expected)
}

func TestLockedClaimOutlastsItsLeaseForEveryStore(t *testing.T) {
	forEachSetup(t, sqliteSetups, func(t *testing.T, d database) {
		owner := d.openClient(t, sqlstore.Lease(time.Hour))
		address := assert.Must(url.Parse(d.Address))
		link := filepath.Join(t.TempDir(), "link.db")
		assert.NoError(t, os.Symlink(address.Path, link))
		address.Path = link
		linked := database{d.Driver, address.String()}
		call := owner.startBlockedDo(t, "k")

		closed := linked.openClient(t) // closing its descriptor must not release the owner's lock
		closed.assertResult(t, "other", "new")
		assert.NoError(t, closed.db.Close())
		owner.expireLeases()

		other := linked.openClient(t)
		other.assertState(t, "k", idem.Running)
		for record, err := range other.List(t.Context(), idem.InDoubt) {
			assert.NoError(t, err)
			t.Errorf("List reports key %s as in doubt", record.Key)
		}
		store := linked.openStore(t)
		page, _, err := store.List(t.Context(), driver.Query{PinnedOnly: true})
		assert.NoError(t, err)
		removal := driver.Write{Key: page[0].Key, Op: driver.Delete, Old: page[0].Version, Lapsed: true}
		assert.ErrorIs(t, store.Swap(t.Context(), removal), driver.ErrConflict)

		assert.NoError(t, call.finish())
		lockPaths := assert.Must(filepath.Glob(filepath.Join(filepath.Dir(filepath.Dir(link)), "*", "*.lock")))
		assert.Equal(t, len(lockPaths), 1)
	})
}

func TestRenewedClaimStillFollowsItsLock(t *testing.T) {
	forEachSetup(t, []setup{mattnWAL}, func(t *testing.T, d database) {
		owner := d.openClient(t, shortLease)
		owner.startBlockedDo(t, "k")
		other := d.openClient(t)
		readLease := func() (lease float64) {
			panicOnError(other.pool.QueryRow(`SELECT lease FROM idem_keys`).Scan(&lease))
			return lease
		}
		firstLease := readLease()
		assert.WaitUntil(t, func() bool { return readLease() > firstLease })
		owner.exhaustPool(t)
		other.expireLeases()
		other.assertState(t, "k", idem.Running)
	})
}

func TestReleasedClaimIsLapsedEvenIfNothingCanBeWritten(t *testing.T) {
	forEachSetup(t, []setup{modernc, mattnWAL}, func(t *testing.T, d database) {
		owner := d.openClient(t, sqlstore.Lease(time.Hour))
		assert.Must(owner.pool.Exec(
			`CREATE TRIGGER full_disk BEFORE UPDATE ON idem_keys BEGIN SELECT RAISE(ABORT, 'full'); END`))
		_, err := owner.do(t, "k", "first")
		assert.ErrorIs(t, err, idem.ErrNotSaved)
		d.openClient(t).assertState(t, "k", idem.InDoubt)
	})
}

func TestLeaseDecidesAfterLockFileIsReplaced(t *testing.T) {
	forEachSetup(t, []setup{mattnWAL}, func(t *testing.T, d database) {
		d.openClient(t, sqlstore.Lease(time.Hour)).startBlockedDo(t, "k")
		readTag := func(c client, order string) (fraction float64) {
			query := `SELECT lease - CAST(lease AS INTEGER) FROM idem_keys ORDER BY key ` + order
			panicOnError(c.pool.QueryRow(query).Scan(&fraction))
			return fraction
		}
		assert.NoError(t, os.Remove(d.findLockPath()))
		other := d.openClient(t)
		other.assertState(t, "k", idem.Running)

		other.startBlockedDo(t, "z") // creates another lock file
		if readTag(other, "ASC") == readTag(other, "DESC") {
			return // the two files have the same tag, which happens once in 511 runs
		}
		other.assertState(t, "k", idem.Running)
		other.expireLeases()
		other.assertState(t, "k", idem.InDoubt)
	})
}

// An owner unlocks its claim just after it has stored the outcome, which a reader must not take for a crash.
func TestCompletingClaimIsNeverReadAsLapsed(t *testing.T) {
	forEachSetup(t, []setup{mattnWAL}, func(t *testing.T, d database) {
		owner := d.openClient(t)
		var currentKey atomic.Int64
		keyCount := int64(selectSize(150, 5000))
		var readers sync.WaitGroup
		for range 2 {
			reader := d.openClient(t)
			readers.Go(func() {
				for currentKey.Load() < keyCount {
					record, _ := reader.Key(fmt.Sprint(currentKey.Load())).Lookup(t.Context())
					if record.State == idem.InDoubt {
						t.Errorf("key %s was read as in doubt", record.Key)
					}
				}
			})
		}
		for ; currentKey.Load() < keyCount; currentKey.Add(1) {
			assert.Must(owner.do(t, fmt.Sprint(currentKey.Load()), "first"))
		}
		readers.Wait()
	})
}
