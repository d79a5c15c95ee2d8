package sqlite

// A claim is held for as long as its owner has locked it in the lock file. Its row still has a lease, for the
// processes that cannot see that lock, such as those of an earlier version. The fraction of a millisecond in the
// lease, which does not matter to them, is the tag of the owner's lock file divided by [claimlock.TagLimit]. A
// whole number means that the owner has no lock.

import (
	"context"
	"path/filepath"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/claimlock"
	"github.com/idem/idem/internal/sqlcore"
)

// buildLockPath returns the path of the lock file of table in the database at path.
func buildLockPath(path string, table sqlcore.Table) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return path + "-" + string(table) + ".lock"
}

// LockClaim implements [sqlcore.Dialect].
func (d *Dialect) LockClaim(key string, version driver.Version) (unlock func()) {
	unlock, _ = d.locks.Lock(key, version) // without a lock, the lease alone protects the claim
	return unlock
}

// encodeLease returns the lease duration of operation, with the tag if it writes a locked claim.
func (d *Dialect) encodeLease(operation sqlcore.Operation) float64 {
	tag := claimlock.NoTag
	if operation.Held {
		tag = d.locks.FindTag(operation.Key, operation.Version)
	}
	return float64(operation.LeaseMillis) + float64(tag)/float64(claimlock.TagLimit)
}

// verifyClaims clears Held in the rows whose claim has lapsed.
func (d *Dialect) verifyClaims(ctx context.Context, querier sqlcore.Querier, rows []sqlcore.Row) error {
	for i, row := range rows {
		if !row.Held {
			continue
		}
		isLapsed, err := d.isClaimLapsed(ctx, querier, row.Key, row.Version)
		if err != nil {
			return err
		}
		rows[i].Held = !isLapsed
	}
	return nil
}

// isClaimLapsed reports whether a claim is stored and not held. It reads the row after the lock, because an owner
// also unlocks a claim that it has just replaced with an outcome.
func (d *Dialect) isClaimLapsed(
	ctx context.Context, querier sqlcore.Querier, key string, version driver.Version,
) (isLapsed bool, err error) {
	isLocked, tag := d.locks.Probe(key, version)
	if isLocked {
		return false, nil
	}
	scan := func(row sqlcore.Scanner) error { return row.Scan(&isLapsed) }
	err = querier.Query(ctx, scan, d.statements.readLapsed, []byte(key), int64(version), int64(tag))
	return isLapsed, err
}
