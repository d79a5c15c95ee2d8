package sqlite

import (
	"strconv"
	"strings"

	"github.com/idem/idem/internal/claimlock"
	"github.com/idem/idem/internal/sqlcore"
)

// keysPerRead is the number of keys that the readMany statement takes.
const keysPerRead = 16

// statements holds the SQL for one table. The statements for a single key share their parameter numbers: key,
// old version, lapsed, lease duration, version, expires and data.
type statements struct {
	readOne, readMany, listAll, listPinned, readLapsed string

	lock, check, insert, update, delete, renew, unpin, sweep, complete, saveClock, nextSequence string
}

func buildStatements(table sqlcore.Table) statements {
	const (
		nowMillis     = `CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)`
		leaseFraction = `(lease - CAST(lease AS INTEGER))` // see claim.go
		mayBeHeld     = `(lease <> 0 AND (typeof(lease) = 'real' OR lease > ` + nowMillis + `))`
		selectRows    = `SELECT key, version, expires, ` + mayBeHeld + `, length(data),
			CASE WHEN length(data) <= ? THEN data END FROM "@" `
		sortValue    = `CASE expires WHEN 0 THEN key ELSE expires END` // the expression of the "#_order" index
		whereOrder   = ` WHERE expires <> 9223372036854775807 AND ` + sortValue
		wherePinned  = whereOrder + ` >= ? AND ` + sortValue + ` < ?`
		whereMatches = ` WHERE key = ?1 AND version = ?2 AND NOT (?3 AND ` + mayBeHeld + `)`
		leaseEnd     = `CASE ?4 WHEN 0 THEN 0 ELSE ?4 + ` + nowMillis + ` END`

		// Statements name their index, because after an ANALYZE of a small table SQLite would always scan it.
		byOrder = `INDEXED BY "#_order"`
	)
	byKey := `INDEXED BY "sqlite_autoindex_` + string(table) + `_1"`
	leaseTag := leaseFraction + ` * ` + strconv.Itoa(int(claimlock.TagLimit))
	expand := table.Expand
	return statements{
		readOne:    expand(selectRows + `WHERE key = ?`),
		readMany:   expand(selectRows + byKey + ` WHERE key IN (?` + strings.Repeat(`, ?`, keysPerRead-1) + `)`),
		listAll:    expand(selectRows + byKey + ` WHERE key >= ? AND key < ? ORDER BY key LIMIT ?`),
		listPinned: expand(selectRows + byOrder + wherePinned + ` ORDER BY ` + sortValue + ` LIMIT ?`),
		// ?3 is the tag of a lock file in which the claim is not locked.
		readLapsed: expand(`SELECT lease <= ` + nowMillis + ` OR ?3 <> 0 AND ?3 = ` + leaseTag + `
			FROM "@" WHERE key = ?1 AND version = ?2`),

		lock: expand(`DELETE FROM "@_schema" WHERE 0`),
		check: expand(`SELECT CASE ?2 WHEN 0 THEN NOT EXISTS (SELECT 1 FROM "@" WHERE key = ?1)
			ELSE EXISTS (SELECT 1 FROM "@"` + whereMatches + `) END`),
		insert: expand(`INSERT OR IGNORE INTO "@" VALUES (?1, ?5, ?6, ` + leaseEnd + `, coalesce(?7, x''))`),
		update: expand(`UPDATE "@" SET version = ?5, expires = ?6, lease = ` + leaseEnd + `,
			data = coalesce(?7, x'')` + whereMatches),
		delete: expand(`DELETE FROM "@"` + whereMatches),
		renew: expand(`UPDATE "@" SET lease = CASE WHEN lease = 0 OR ?4 = 0 THEN 0
			ELSE ?4 + ` + nowMillis + ` + ` + leaseFraction + ` END` + whereMatches),
		unpin: expand(`UPDATE "@" ` + byOrder + ` SET version = ?, expires = ?, lease = 0` + wherePinned),
		sweep: expand(`DELETE FROM "@" ` + byKey + `
			WHERE key IN (SELECT key FROM "@" ` + byOrder + whereOrder + ` <= ? LIMIT ?)`),
		// The alias is for a table named "excluded".
		complete: expand(`INSERT INTO "@" AS t VALUES (?, ?, ?, 0, coalesce(?, x'')) ON CONFLICT (key)
			DO UPDATE SET version = excluded.version, expires = excluded.expires, data = excluded.data`),
		saveClock:    expand(`UPDATE "@_clock" SET snapshot = ?`),
		nextSequence: expand(`UPDATE "@_sequence" SET value = value + 1 RETURNING value`),
	}
}

// listPrepared returns the frequent statements, for which parsing costs more than execution.
func (s *statements) listPrepared() []string {
	return []string{
		s.readOne, s.readMany, s.listAll, s.listPinned, s.readLapsed,
		s.lock, s.check, s.insert, s.update, s.delete, s.renew, s.unpin, s.sweep, s.complete,
	}
}
