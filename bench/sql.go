package main

import (
	"context"
	"database/sql"
	"path/filepath"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/pgtest"
	"github.com/idem/idem/sqlstore"
)

// All systems use the same drivers and durability settings, and the pool size at which they are fastest.
const (
	// SQLite allows one writer. The peers write from every caller, so they queue for one connection; more
	// would only sleep in SQLite's busy handler. idem reads concurrently with its writer.
	sqlitePeerPoolSize = 1
	sqliteIdemPoolSize = 8

	// With a connection for each of 64 callers, PostgreSQL can use group commit.
	postgresPoolSize = 64
)

var (
	sqliteStore = store{name: "SQLite", isFile: true, open: func(f *fixture) *idem.DB {
		return f.closeWithFixture(idem.New(must(sqlstore.SQLite(f.ctx, f.openSQLite(sqliteIdemPoolSize)))))
	}}
	postgresStore = store{name: "PostgreSQL", open: func(f *fixture) *idem.DB {
		return f.closeWithFixture(idem.New(must(sqlstore.Postgres(f.ctx, f.openPostgres()))))
	}}
)

// openSQLite opens the fixture's file in WAL mode, with one sync for each commit.
func (f *fixture) openSQLite(poolSize int) *sql.DB {
	const settings = "?_txlock=immediate&_pragma=busy_timeout(60000)&_pragma=journal_mode(WAL)" +
		"&_pragma=synchronous(FULL)&_pragma=foreign_keys(ON)"
	return f.configurePool(must(sql.Open("sqlite", f.path+settings)), poolSize)
}

// openPostgres opens the fixture's schema, on a server that is started for this run with PostgreSQL's
// default settings. The fixture's bytes written are then those of the server's WAL.
func (f *fixture) openPostgres() *sql.DB {
	if f.postgres == nil {
		f.postgres = must(pgtest.Start())
	}
	config := must(pgx.ParseConfig(f.postgres.URL))
	f.configurePostgres(config)
	schema := config.RuntimeParams["search_path"]
	db := f.configurePool(stdlib.OpenDB(*config), postgresPoolSize)
	must(db.Exec("CREATE SCHEMA IF NOT EXISTS " + schema))
	if !f.isShared { // dropped, because autovacuum on it would affect later benchmarks
		f.addCleanup(func() error {
			_, err := db.Exec("DROP SCHEMA IF EXISTS " + schema + " CASCADE")
			return err
		})
	}
	queryInt := func(query string) int64 {
		var value int64
		mustSucceed(db.QueryRow(query).Scan(&value))
		return value
	}
	f.countBytesWritten = func() int64 { return queryInt("SELECT pg_current_wal_insert_lsn() - '0/0'") }
	f.countBytesOnDisk = func() int64 {
		return queryInt(
			"SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables WHERE schemaname = current_schema()")
	}
	return db
}

// configurePostgres makes the connections of config use the fixture's schema, and count their statements.
func (f *fixture) configurePostgres(config *pgx.ConnConfig) {
	config.RuntimeParams["search_path"] = pgx.Identifier{f.schemaName()}.Sanitize()
	config.Tracer = statementCounter{&f.statementCount}
}

func (f *fixture) schemaName() string { return filepath.Base(f.path) }

// configurePool sets the size of db's pool, and closes db with the fixture.
func (f *fixture) configurePool(db *sql.DB, poolSize int) *sql.DB {
	db.SetMaxOpenConns(poolSize)
	db.SetMaxIdleConns(poolSize)
	f.addCleanup(db.Close)
	return db
}

// A statementCounter is a [pgx.QueryTracer] that counts statements.
type statementCounter struct{ count *atomic.Int64 }

func (c statementCounter) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	c.count.Add(1)
	return ctx
}

func (statementCounter) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}
