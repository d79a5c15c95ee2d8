// Package sqlite is the [sqlcore.Dialect] of SQLite.
//
// Its writes ignore contexts: SQLite's busy handler cannot be interrupted, and interrupting a write rolls back
// its whole transaction.
package sqlite

import (
	"context"
	_ "embed" // for the schema
	"strings"

	"github.com/idem/idem/internal/claimlock"
	"github.com/idem/idem/internal/fileidentity"
	"github.com/idem/idem/internal/sqlcore"
	"github.com/idem/idem/internal/storeclock"
)

var (
	//go:embed schema.sql
	tableSchema string
	//go:embed clock.sql
	clockSchema string
	//go:embed sequence.sql
	sequenceSchema string
)

// A Dialect implements [sqlcore.Dialect] for one table.
type Dialect struct {
	table      sqlcore.Table
	statements statements
	observer   commitObserver

	// Set by Init.
	isWAL    bool
	clock    *storeclock.Clock
	identity *fileidentity.Identity // nil if the file is in a virtual file system
	locks    *claimlock.File
}

// New returns the dialect for table, or a [*sqlcore.ConfigError]. openPool must use the application's driver.
func New(table sqlcore.Table, openPool OpenPoolFunc) (*Dialect, error) {
	if err := table.Validate(false); err != nil {
		return nil, err
	}
	return &Dialect{table: table, statements: buildStatements(table), observer: commitObserver{openPool: openPool}}, nil
}

// IsEmbedded implements [sqlcore.Dialect].
func (*Dialect) IsEmbedded() bool { return true }

// Migrations implements [sqlcore.Dialect].
func (d *Dialect) Migrations() []sqlcore.Migration {
	expand := d.table.Expand
	return []sqlcore.Migration{
		{Statements: expand(tableSchema), VersionQuery: expand(`SELECT version FROM "@_schema"`)},
		// A read-only database can replay without these tables.
		{Statements: expand(clockSchema), VersionQuery: expand(`SELECT version FROM "@_clock"`), Optional: true},
		{Statements: expand(sequenceSchema), VersionQuery: expand(`SELECT version FROM "@_sequence"`), Optional: true},
	}
}

// Init implements [sqlcore.Dialect].
func (d *Dialect) Init(ctx context.Context, pool sqlcore.Pool) error {
	const query = `SELECT file, journal_mode, synchronous
		FROM pragma_database_list, pragma_journal_mode, pragma_synchronous WHERE name = 'main'`
	var path, journalMode string
	var synchronous int
	if err := sqlcore.QueryRow(ctx, pool, query, &path, &journalMode, &synchronous); err != nil {
		return err
	}
	if path == "" {
		return sqlcore.NewConfigError("database has no file, so it is lost when its connection closes; " +
			"open a file, or use idem.NewMemoryStore")
	}
	if journalMode == "off" || journalMode == "memory" {
		return sqlcore.NewConfigError("journal_mode is %s, so a crash can corrupt the file; expected WAL or DELETE",
			strings.ToUpper(journalMode))
	}
	d.isWAL = journalMode == "wal"
	if err := d.checkSynchronous(synchronous); err != nil {
		return err
	}
	d.observer.path = path
	if identity, err := fileidentity.Identify(path); err == nil {
		d.identity = &identity
	}
	d.locks = claimlock.New(buildLockPath(path, d.table))
	for _, statement := range d.statements.listPrepared() {
		if err := pool.Prepare(ctx, statement); err != nil {
			return err
		}
	}
	return d.restoreClock(ctx, pool)
}

// Drain implements [sqlcore.Dialect].
func (d *Dialect) Drain() {
	d.observer.closeIfIdle()
	d.locks.CloseIfIdle()
}
