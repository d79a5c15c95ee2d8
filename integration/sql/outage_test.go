package sql_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/sqlstore"
)

func TestWritesAreRetriedAfterLostConnection(t *testing.T) {
	for name, f := range map[string]fault{"request": dropRequest, "reply": dropReply, "silence": stopForwarding} {
		t.Run(name, func(t *testing.T) {
			forEachSetup(t, []setup{pgx, pq}, func(t *testing.T, d database) {
				proxied, p := d.startProxy(t)
				c := proxied.openClient(t, shortLease)
				for _, key := range []string{"claimed with a sweep", "claimed alone"} {
					wasClaimInjected := p.injectOnce(f, claimMarker)
					call := c.startBlockedDo(t, key)
					assert.Equal(t, wasClaimInjected(), true)
					wasCompletionInjected := p.injectOnce(f, "first")
					assert.NoError(t, call.finish())
					assert.Equal(t, wasCompletionInjected(), true)
					c.assertResult(t, key, "first")
				}
			})
		})
	}
}

func TestLostReplyToReleaseOrCommitIsConfirmed(t *testing.T) {
	forEachSetup(t, []setup{pgx, pq, nativePgx}, func(t *testing.T, d database) {
		proxied, p := d.startProxy(t)
		c := proxied.openClient(t).createEffectsTable()
		var wasInjected func() bool
		_, err := idem.Do(t.Context(), c.Key("freed"), nil, func(context.Context) (string, error) {
			wasInjected = p.injectOnce(dropReply, batchMarker)
			return "", idem.NotDone(errInjected)
		})
		assert.ErrorIs(t, err, idem.ErrNotDone)
		assert.Equal(t, wasInjected(), true)

		for f, expected := range map[fault]error{dropReply: nil, dropRequest: idem.ErrNotSaved} {
			key := idem.NewID()
			err := c.doTx(t, key, func(transaction) error {
				wasInjected = p.injectOnce(f, commitMarker)
				return nil
			})
			assert.ErrorIs(t, err, expected)
			assert.Equal(t, wasInjected(), true)
			assert.NoError(t, c.doTx(t, key, nil))
			assert.Equal(t, c.countEffects(key), 1)
		}
	})
}

func TestShortOutageFailsNewCallsAndDelaysCompletion(t *testing.T) {
	forEachSetup(t, []setup{pgx, pq, nativePgx}, func(t *testing.T, d database) {
		proxied, p := d.startProxy(t)
		c := proxied.openClient(t, sqlstore.Lease(time.Minute))
		call := c.startBlockedDo(t, "k")
		p.injectAlways(dropRequest)
		saved := make(chan error)
		go func() { saved <- call.finish() }()
		actual, err := c.do(t, "other", "first")
		if err == nil || actual != "" || errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("without a database, a call returned %q, %v", actual, err)
		}
		p.injectAlways(noFault)
		assert.NoError(t, <-saved)
		c.assertResult(t, "k", "first")
		c.assertResult(t, "other", "new")
	})
}

// A commit whose wait for the standby is canceled is visible, but a failover would lose it.
func TestFnDoesNotRunWhileSynchronousStandbyIsDown(t *testing.T) {
	t.Parallel()
	server := startPrivateServer(t)
	clients := []client{
		database{"pgx", server.URL}.openClient(t, shortLease),
		database{"postgres", server.URL}.openClient(t, shortLease),
	}
	assert.Must(clients[0].pool.Exec(`ALTER SYSTEM SET synchronous_standby_names = 'away'`))
	panicOnError(server.Crash())
	panicOnError(server.Restart())

	var wg sync.WaitGroup
	for i, c := range clients {
		wg.Go(func() {
			_, err := idem.Do(t.Context(), c.Key(fmt.Sprint(i)), nil, func(context.Context) (string, error) {
				t.Error("fn ran on a claim that only the primary has")
				// Otherwise the completion would block.
				assert.Must(c.pool.Exec(`ALTER SYSTEM RESET synchronous_standby_names`))
				assert.Must(c.pool.Exec(`SELECT pg_reload_conf()`))
				return "first", nil
			})
			if err == nil {
				t.Error("the call succeeded")
			}
		})
	}
	wg.Wait()
}

func TestLookupReturnsAtDeadlineOnUnresponsiveServer(t *testing.T) {
	forEachSetup(t, []setup{pgx, pq, nativePgx}, func(t *testing.T, d database) {
		proxied, p := d.startProxy(t)
		c := proxied.openClient(t, shortLease)
		p.injectAlways(stopForwarding)
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		start := time.Now()
		_, err := c.Key("k").Lookup(ctx)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, time.Since(start) < 2*time.Second, true)
		if _, err := c.do(t, "k", "first"); err == nil {
			t.Error("a call without a deadline succeeded")
		}
	})
}

// The reply to a claim is lost just as the caller cancels. fn has not run, so the key must be absent.
func TestCancellationRevertsUnconfirmedClaim(t *testing.T) {
	forEachSetup(t, []setup{pgx, pq}, func(t *testing.T, d database) {
		proxied, p := d.startProxy(t)
		c := proxied.openClient(t)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		p.injectOnce(dropReply, claimMarker)
		rule := *p.rule.Load()
		p.rule.Store(new(func(request []byte) fault {
			f := rule(request)
			if f != noFault {
				cancel()
			}
			return f
		}))
		actual, err := idem.Do(ctx, c.Key("k"), nil, returnFirst)
		if err == nil || actual != "" {
			t.Errorf("the call returned %q, %v", actual, err)
		}
		c.assertResult(t, "k", "new")
	})
}

func TestFrozenServerLeavesNoKeyInDoubt(t *testing.T) {
	forEachSetup(t, []setup{pgx, pq, nativePgx}, func(t *testing.T, d database) {
		const callerCount = 16
		proxied, p := d.startProxy(t)
		c := proxied.openClient(t, sqlstore.Lease(time.Duration(selectSize(4, 30))*time.Second))
		var isFrozen atomic.Bool
		p.rule.Store(new(func(request []byte) fault { // the server freezes when it receives a claim
			if containsMarker(request, claimMarker) || isFrozen.Load() {
				isFrozen.Store(true)
				return delayRequest
			}
			return noFault
		}))
		thawTime := time.After(time.Duration(selectSize(5, 55)) * time.Second)

		assertTimesOut := func(name string, call func(context.Context) error) {
			ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
			defer cancel()
			start := time.Now()
			assert.ErrorIs(t, call(ctx), context.DeadlineExceeded)
			if elapsed := time.Since(start); elapsed > 2*time.Second {
				t.Errorf("%s returned after %v, expected 500ms", name, elapsed)
			}
		}
		var wg sync.WaitGroup
		for i := range callerCount {
			wg.Go(func() {
				assertTimesOut("Do", func(ctx context.Context) error {
					_, err := idem.Do(ctx, c.Key(fmt.Sprint(i)), nil, returnFirst)
					return err
				})
			})
		}
		wg.Wait()
		assert.Equal(t, isFrozen.Load(), true)

		<-thawTime
		p.injectAlways(noFault)
		p.resumeRequests()
		assert.WaitUntil(t, func() bool { return p.delayedCount.Load() == 0 })
		other := d.openClient(t)
		for i := range callerCount {
			other.assertResult(t, fmt.Sprint(i), "new")
		}
	})
}

func TestStoreMethodsReturnAtDeadlineOnFrozenServer(t *testing.T) {
	claim := driver.Write{Key: "k", Version: 1, Data: []byte("claim")}
	methods := map[string]func(context.Context, *sqlstore.Store) error{
		"Get": func(ctx context.Context, store *sqlstore.Store) error {
			_, err := store.Get(ctx, "k")
			return err
		},
		"List": func(ctx context.Context, store *sqlstore.Store) error {
			_, _, err := store.List(ctx, driver.Query{})
			return err
		},
		"Wait": func(ctx context.Context, store *sqlstore.Store) error { return store.Wait(ctx, "k", 1) },
		"SwapTx": func(ctx context.Context, store *sqlstore.Store) error {
			return store.SwapTx(ctx, []driver.Write{claim}, func(*sql.Tx) driver.Commit { return driver.Commit{} })
		},
	}
	forEachSetup(t, []setup{pgx, pq}, func(t *testing.T, d database) {
		for name, method := range methods {
			proxied, p := d.startProxy(t)
			store := proxied.openStore(t)
			assert.NoError(t, method(t.Context(), store))
			p.injectAlways(stopForwarding)
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			start := time.Now()
			assert.ErrorIs(t, method(ctx, store), context.DeadlineExceeded)
			cancel()
			if elapsed := time.Since(start); elapsed > 2*time.Second {
				t.Errorf("%s returned after %v, expected 100ms", name, elapsed)
			}
		}
	})
}

func TestClaimThatArrivesAfterItsRevertIsRejected(t *testing.T) {
	forEachSetup(t, []setup{pgx, pq}, func(t *testing.T, d database) {
		proxied, p := d.startProxy(t)
		store := proxied.openStore(t, shortLease)
		for _, key := range []string{"claimed with a sweep", "claimed alone"} {
			entry := driver.Entry{Key: key, Version: 1, Held: true, Data: []byte(claimMarker)}
			revert := driver.Write{Key: key, Op: driver.Delete, Old: entry.Version}
			if key == "claimed alone" { // this write takes the sweep that is due
				assert.ErrorIs(t, store.Swap(t.Context(), revert), driver.ErrConflict)
			}
			// Cancellation keeps the store from sending the claim again after its timeout.
			ctx, cancel := context.WithCancel(t.Context())
			p.rule.Store(new(func(request []byte) fault {
				if containsMarker(request, claimMarker) {
					cancel()
					return delayRequest
				}
				return noFault
			}))
			assert.ErrorIs(t, store.Swap(ctx, driver.Write{Entry: entry, Op: driver.Put}), driver.ErrUnavailable)
			assert.ErrorIs(t, store.Swap(t.Context(), revert), driver.ErrConflict)
		}
		p.resumeRequests()
		assert.WaitUntil(t, func() bool { return p.delayedCount.Load() == 0 })
		assert.Equal(t, d.openClient(t).countRows(), 0)
	})
}

func TestResultIsSavedInBackgroundAfterLongOutage(t *testing.T) {
	t.Parallel()
	server := startPrivateServer(t)
	databases := []database{{"pgx", server.URL}, {"postgres", server.URL}}
	var calls []blockedCall
	for _, d := range databases {
		lease := sqlstore.Lease(time.Duration(selectSize(1, 30)) * time.Second)
		calls = append(calls, d.openClient(t, lease).startBlockedDo(t, d.Driver))
	}
	panicOnError(server.Crash())
	var wg sync.WaitGroup
	for _, call := range calls {
		wg.Go(func() { assert.ErrorIs(t, call.finish(), idem.ErrNotSaved) })
	}
	wg.Wait()

	panicOnError(server.Restart())
	other := databases[0].openClient(t)
	for _, d := range databases {
		other.waitForState(t, d.Driver, idem.Done)
		other.assertResult(t, d.Driver, "first")
	}
}

func TestErrorsThatNeedOperatorArePermanent(t *testing.T) {
	forEachSetup(t, driverSetups, func(t *testing.T, d database) {
		pool := d.openPool(t)
		store := assert.Must(d.tryOpenStore(pool))
		assert.Must(pool.Exec(`DROP TABLE idem_keys; UPDATE idem_keys_schema SET version = 2`))
		_, err := store.Get(t.Context(), "k")
		assert.ErrorIs(t, err, driver.ErrPermanent)
		write := driver.Write{Key: "k", Version: 1, Op: driver.Put}
		assert.ErrorIs(t, store.Swap(t.Context(), write), driver.ErrPermanent)
		_, err = d.tryOpenStore(pool)
		assert.ErrorIs(t, err, driver.ErrPermanent)
	})
}

func TestErrorOfClosedPoolIsPermanent(t *testing.T) {
	forEachSetup(t, driverSetups, func(t *testing.T, d database) {
		pool := d.openPool(t)
		store := assert.Must(d.tryOpenStore(pool))
		assert.NoError(t, pool.Close())
		_, err := store.Get(t.Context(), "k")
		assert.ErrorIs(t, err, driver.ErrPermanent)
	})
}

func TestSQLiteRejectsClaimsAfterFileIsDeleted(t *testing.T) {
	forEachSetup(t, []setup{moderncWAL, mattnWAL}, func(t *testing.T, d database) {
		c := d.openClient(t)
		assert.Must(c.do(t, "before", "first"))
		var path string
		assert.NoError(t, c.pool.QueryRow(`SELECT file FROM pragma_database_list WHERE name = 'main'`).Scan(&path))
		assert.NoError(t, os.Remove(path))
		_, err := c.do(t, "after", "first")
		assert.ErrorIs(t, err, driver.ErrPermanent)
		assert.Equal(t, errors.Is(err, idem.ErrNotSaved), false) // fn has not run
	})
}
