// Package postgres is the [sqlcore.Dialect] of PostgreSQL.
//
// It prepares no statement and changes no setting beyond a transaction, as a pooler in transaction mode
// requires. A batch waits for no row lock, so that one key does not delay the others.
package postgres

import (
	"context"
	_ "embed" // for the schema
	"errors"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/sqlcore"
)

//go:embed schema.sql
var schema string

// A Dialect implements [sqlcore.Dialect] for one table.
type Dialect struct {
	serverClock
	txWriter
	table  sqlcore.Table
	reads  readStatements
	writes writeStatements
	tx     txStatements
}

// New returns the dialect for table, or a [*sqlcore.ConfigError].
func New(table sqlcore.Table) (*Dialect, error) {
	if err := table.Validate(true); err != nil {
		return nil, err
	}
	return &Dialect{
		table:  table,
		reads:  buildReadStatements(table),
		writes: buildWriteStatements(table),
		tx:     buildTxStatements(table),
	}, nil
}

// IsEmbedded implements [sqlcore.Dialect].
func (*Dialect) IsEmbedded() bool { return false }

// Migrations implements [sqlcore.Dialect].
func (d *Dialect) Migrations() []sqlcore.Migration {
	return []sqlcore.Migration{
		{Statements: d.table.Expand(schema), VersionQuery: d.table.Expand(`SELECT version FROM "@_schema"`)},
	}
}

// Init implements [sqlcore.Dialect].
func (d *Dialect) Init(ctx context.Context, pool sqlcore.Pool) error {
	var isStandby bool
	if err := sqlcore.QueryRow(ctx, pool, `SELECT pg_is_in_recovery()`, &isStandby); err != nil {
		return err
	}
	if isStandby {
		return errors.New("server is a standby, whose data can be out of date; connect to the primary")
	}
	if err := d.resolveTable(ctx, pool, d.table); err != nil {
		return err
	}
	return d.SyncClock(ctx, pool)
}

// LockClaim implements [sqlcore.Dialect]. A lock of the session would not survive a pooler or a failover.
func (*Dialect) LockClaim(string, driver.Version) (unlock func()) { return nil }

// Drain implements [sqlcore.Dialect].
func (*Dialect) Drain() {}
