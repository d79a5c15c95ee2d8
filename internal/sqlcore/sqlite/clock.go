package sqlite

import (
	"context"

	"github.com/idem/idem/internal/sqlcore"
	"github.com/idem/idem/internal/storeclock"
)

// Now implements [sqlcore.Clock].
func (d *Dialect) Now() int64 { return d.clock.Now() }

// VerifiedTime implements [sqlcore.Clock].
func (d *Dialect) VerifiedTime() int64 { return d.clock.Verified() }

// SyncClock implements [sqlcore.Clock]. The verified time is always up to date.
func (*Dialect) SyncClock(context.Context, sqlcore.Querier) error { return nil }

// restoreClock sets d.clock from the snapshot that the last sweep of any process has saved.
func (d *Dialect) restoreClock(ctx context.Context, pool sqlcore.Pool) error {
	query := d.table.Expand(`SELECT snapshot, EXISTS (SELECT 1 FROM "@") FROM "@_clock"`)
	var snapshot []byte
	var hasEntries bool
	err := sqlcore.QueryRow(ctx, pool, query, &snapshot, &hasEntries)
	switch {
	case err == nil && len(snapshot) == 0 && !hasEntries:
		d.clock = new(storeclock.Clock)
	case err == nil, d.Classify(err) == sqlcore.ClassPermanent: // a read-only database may lack the table
		d.clock = storeclock.Restore(snapshot)
	default:
		return err
	}
	if !d.clock.WasSetBack() {
		return nil
	}
	conn, err := pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	_ = d.saveClock(conn) // if it fails, replays still work, and the next sweep saves the state
	return nil
}

func (d *Dialect) saveClock(conn sqlcore.Executor) error {
	_, err := conn.Exec(context.Background(), d.statements.saveClock, d.clock.Snapshot())
	return err
}
