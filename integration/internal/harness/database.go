package harness

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"log"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // registers "pgx"
	_ "modernc.org/sqlite"             // registers "sqlite"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/internal/testsupport/pgtest"
	"github.com/idem/idem/sqlstore"
)

// A StoreKind names a durable store.
type StoreKind string

// The durable stores.
const (
	Bolt     StoreKind = "bbolt"
	SQLite   StoreKind = "SQLite"
	Postgres StoreKind = "PostgreSQL"
)

// postgresLease is shorter than the default, so that the claims of a killed process lapse soon.
const postgresLease = time.Second

// A Database is the location of a store. It can be part of a [Program].
type Database struct {
	Kind    StoreKind
	Address string // a path or a URL
}

// ForEachStore runs test in parallel subtests, with an empty database of each durable store.
func ForEachStore(t *testing.T, test func(*testing.T, Database)) {
	for _, kind := range []StoreKind{Bolt, SQLite, Postgres} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(t, CreateDatabase(t, kind))
		})
	}
}

// CreateDatabase returns an empty database, which is removed when the test ends.
func CreateDatabase(t *testing.T, kind StoreKind) Database {
	if kind != Postgres {
		return Database{kind, filepath.Join(t.TempDir(), "idem.db")}
	}
	err := startPostgres()
	if errors.Is(err, pgtest.ErrMissing) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	assert.NoError(t, err)
	pool := assert.Must(sql.Open("pgx", postgresServer.URL))
	schema := "test_" + strings.ToLower(rand.Text())
	assert.Must(pool.Exec("CREATE SCHEMA " + schema))
	t.Cleanup(func() {
		_, err := pool.Exec("DROP SCHEMA " + schema + " CASCADE")
		assert.NoError(t, errors.Join(err, pool.Close()))
	})
	address := assert.Must(url.Parse(postgresServer.URL))
	query := address.Query()
	query.Set("search_path", schema)
	address.RawQuery = query.Encode()
	return Database{kind, address.String()}
}

var (
	postgresServer *pgtest.Server
	startPostgres  = sync.OnceValue(func() (err error) {
		postgresServer, err = pgtest.Get()
		return err
	})
)

func stopPostgres() {
	if postgresServer == nil {
		return
	}
	if err := postgresServer.Close(); err != nil {
		log.Fatal(err)
	}
}

// Open opens the database as an application would, and panics if that fails. closeDB closes the DB and its
// connections.
func (d Database) Open() (db *idem.DB, closeDB func()) {
	if d.Kind == Bolt {
		db = assert.Must(idem.Open(d.Address))
		return db, func() { panicOnError(db.Close()) }
	}
	store, pool := d.OpenSQLStore()
	db = idem.New(store)
	return db, func() { panicOnError(errors.Join(db.Close(), pool.Close())) }
}

// OpenSQLStore opens the store of a SQLite or PostgreSQL database, and panics if that fails.
func (d Database) OpenSQLStore() (*sqlstore.Store, *sql.DB) {
	ctx := context.Background()
	if d.Kind == SQLite {
		pool := assert.Must(sql.Open("sqlite", d.Address+"?_pragma=busy_timeout(10000)&_pragma=journal_mode(wal)"))
		return assert.Must(sqlstore.SQLite(ctx, pool)), pool
	}
	pool := assert.Must(sql.Open("pgx", d.Address))
	pool.SetMaxOpenConns(8)
	pool.SetMaxIdleConns(8)
	return assert.Must(sqlstore.Postgres(ctx, pool, sqlstore.Lease(postgresLease))), pool
}

func panicOnError(err error) {
	if err != nil {
		panic(err)
	}
}
