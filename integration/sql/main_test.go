// Package sql_test tests idempgx, and sqlstore through four drivers, on real databases. A fifth driver is in
// directory ncruces.
package sql_test

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	_ "github.com/mattn/go-sqlite3"
	_ "modernc.org/sqlite"

	"github.com/idem/idem"
	"github.com/idem/idem/idempgx"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/internal/testsupport/pgtest"
	"github.com/idem/idem/sqlstore"
)

var (
	sharedServer      *pgtest.Server
	startSharedServer = sync.OnceValue(func() (err error) {
		sharedServer, err = pgtest.Get()
		return err
	})
)

func TestMain(m *testing.M) {
	panicOnError(flag.Set("test.parallel", "8")) // most tests only wait for leases and timeouts
	m.Run()
	if sharedServer != nil {
		panicOnError(sharedServer.Close())
	}
}

// A setup is a driver and the parameters of its data source name.
type setup struct{ name, driver, params string }

var (
	pgx              = setup{"pgx", "pgx", ""}
	pq               = setup{"pq", "postgres", ""}
	pqRepeatableRead = setup{"pq repeatable read", "postgres", `default_transaction_isolation=repeatable%20read`}
	pgxSerializable  = setup{"pgx serializable", "pgx", "default_transaction_isolation=serializable"}
	nativePgx        = setup{"idempgx", nativeDriver, ""}
	modernc          = setup{"modernc", "sqlite", ""}
	moderncWAL       = setup{"modernc wal", "sqlite", "_pragma=busy_timeout(50)&_pragma=journal_mode(wal)"}
	mattn            = setup{"mattn", "sqlite3", ""}
	mattnWAL         = setup{"mattn wal", "sqlite3", "_journal_mode=wal"}

	allSetups      = []setup{pgx, pq, pqRepeatableRead, pgxSerializable, modernc, moderncWAL, mattn, mattnWAL}
	driverSetups   = []setup{pgx, pq, modernc, mattnWAL}
	postgresSetups = allSetups[:4]
	sqliteSetups   = allSetups[4:]
)

// A database is an empty SQLite file, or an empty schema of the shared server.
type database struct{ Driver, Address string }

func (d database) isPostgres() bool {
	return d.Driver == "pgx" || d.Driver == "postgres" || d.isNative()
}

// forEachSetup runs test in parallel on a new database of each setup.
func forEachSetup(t *testing.T, setups []setup, test func(*testing.T, database)) {
	t.Parallel()
	for _, s := range setups {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			test(t, s.createDatabase(t))
		})
	}
}

func (s setup) createDatabase(t *testing.T) database {
	d := database{Driver: s.driver}
	if !d.isPostgres() {
		d.Address = "file:" + filepath.Join(t.TempDir(), "app.db")
		return d.withParams(s.params)
	}
	requirePostgres(t, startSharedServer())
	d.Address = sharedServer.URL
	schema := fmt.Sprint("test_", rand.Uint32())
	admin := d.openPool(t)
	admin.SetMaxIdleConns(0)
	assert.Must(admin.Exec("CREATE SCHEMA " + schema))
	t.Cleanup(func() { assert.Must(admin.Exec("DROP SCHEMA " + schema + " CASCADE")) })
	return d.withParams("search_path=" + schema).withParams(s.params)
}

func requirePostgres(t *testing.T, err error) {
	if errors.Is(err, pgtest.ErrMissing) && os.Getenv("CI") == "" {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
}

// startPrivateServer starts a PostgreSQL server that the test may stop or reconfigure.
func startPrivateServer(t *testing.T) *pgtest.Server {
	server, err := pgtest.Start()
	requirePostgres(t, err)
	t.Cleanup(func() { panicOnError(server.Close()) })
	return server
}

func (d database) withParams(params string) database {
	u := assert.Must(url.Parse(d.Address))
	if u.RawQuery != "" && params != "" {
		u.RawQuery += "&"
	}
	u.RawQuery += params
	return database{d.Driver, u.String()}
}

func (d database) openPool(t *testing.T) *sql.DB {
	pool := assert.Must(sql.Open(d.Driver, d.Address))
	t.Cleanup(func() { pool.Close() })
	return pool
}

func (d database) tryOpenStore(pool *sql.DB, opts ...sqlstore.Option) (*sqlstore.Store, error) {
	if d.isPostgres() {
		return sqlstore.Postgres(context.Background(), pool, opts...)
	}
	return sqlstore.SQLite(context.Background(), pool, opts...)
}

// connectStore opens an idempgx store with its own pool if d is native, and otherwise a sqlstore on pool.
func (d database) connectStore(pool *sql.DB, opts ...sqlstore.Option) (store idem.Store, closePool func(), err error) {
	if !d.isNative() {
		store, err = d.tryOpenStore(pool, opts...)
		return store, func() {}, err
	}
	nativePool := d.newNativePool()
	store, err = idempgx.New(context.Background(), nativePool, opts...)
	if err != nil {
		nativePool.Close()
	}
	return store, nativePool.Close, err
}

func (d database) openStore(t *testing.T, opts ...sqlstore.Option) *sqlstore.Store {
	return assert.Must(d.tryOpenStore(d.openPool(t), opts...))
}

// A client represents one process, with its own pool and store.
type client struct {
	*idem.Scope
	db       *idem.DB
	pool     *sql.DB
	isNative bool // the store is an idempgx store, and pool serves only the test's own statements
}

func (d database) openClient(t *testing.T, opts ...sqlstore.Option) client {
	pool := d.openPool(t)
	store, closePool, err := d.connectStore(pool, opts...)
	panicOnError(err)
	t.Cleanup(closePool)
	return newClient(t, pool, store)
}

func newClient(t *testing.T, pool *sql.DB, store idem.Store) client {
	c := buildClient(pool, store)
	t.Cleanup(func() { c.db.Close() })
	return c
}

func buildClient(pool *sql.DB, store idem.Store) client {
	db := idem.New(store)
	_, isNative := store.(*idempgx.Store)
	return client{db.Scope("s", idem.Forever), db, pool, isNative}
}

// connectWorker returns the client of a child process. It retries, because a test may inject faults at any time.
func (d database) connectWorker(lease time.Duration) client {
	pool := assert.Must(sql.Open(d.Driver, d.Address))
	pool.SetMaxIdleConns(8)
	for {
		store, _, err := d.connectStore(pool, sqlstore.Lease(lease))
		if err == nil {
			return buildClient(pool, store)
		}
	}
}

func panicOnError(err error) {
	if err != nil {
		panic(err)
	}
}

var errInjected = errors.New("injected error")

func returnFirst(context.Context) (string, error) { return "first", nil }
func returnError(context.Context) (string, error) { return "", errInjected }

// do calls key with an fn that returns value.
func (c client) do(t *testing.T, key, value string, opts ...idem.Option) (string, error) {
	fn := func(context.Context) (string, error) { return value, nil }
	return idem.Do(t.Context(), c.Key(key), nil, fn, opts...)
}

// assertResult checks that key has the result expected, or is absent if expected is "new".
func (c client) assertResult(t *testing.T, key, expected string) {
	t.Helper()
	actual, err := c.do(t, key, "new")
	assert.NoError(t, err)
	assert.Equal(t, actual, expected)
}

func (c client) waitForState(t *testing.T, key string, state idem.State) (record idem.Record) {
	t.Helper()
	assert.WaitUntil(t, func() bool {
		record, _ = c.Key(key).Lookup(t.Context())
		return record.State == state
	})
	return record
}

// A blockedCall is a call that waits inside fn. finish lets it continue, and returns its error.
type blockedCall struct {
	ctx    context.Context
	finish func() error
}

func startBlockedCall(t *testing.T, call func(block func(context.Context)) error) blockedCall {
	t.Helper()
	entered := make(chan context.Context)
	resume := make(chan struct{})
	result := make(chan error, 1)
	go func() {
		result <- call(func(ctx context.Context) {
			entered <- ctx
			<-resume
		})
	}()
	select {
	case ctx := <-entered:
		finish := sync.OnceValue(func() error {
			close(resume)
			return <-result
		})
		t.Cleanup(func() { _ = finish() })
		return blockedCall{ctx, finish}
	case err := <-result:
		t.Fatalf("the call returned %v before fn", err)
		return blockedCall{}
	}
}

// startBlockedDo starts a Do whose fn blocks, and then returns "first".
func (c client) startBlockedDo(t *testing.T, key string, opts ...idem.Option) blockedCall {
	t.Helper()
	return startBlockedCall(t, func(block func(context.Context)) error {
		_, err := idem.Do(t.Context(), c.Key(key), nil, func(ctx context.Context) (string, error) {
			block(ctx)
			return "first", nil
		}, opts...)
		return err
	})
}

// selectSize returns full under IDEM_FULL=1, and otherwise quick.
func selectSize(quick, full int) int {
	if os.Getenv("IDEM_FULL") == "1" {
		return full
	}
	return quick
}

func (c client) waitUntilExpired(t *testing.T, key string) {
	t.Helper()
	assert.WaitUntil(t, func() bool {
		_, err := c.Key(key).Lookup(t.Context())
		return errors.Is(err, idem.ErrNotFound)
	})
}
