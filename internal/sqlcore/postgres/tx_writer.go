package postgres

// The statements of this file run in the application's transaction. They use no savepoint, because thousands of
// subtransactions slow down the whole server. They wait for locks, so that the server can detect a deadlock.

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/sqlcore"
)

const (
	// forceCustomPlan is true if $1 is not null. Its subquery never runs, but makes a generic plan look expensive,
	// so the server plans each execution for the table's current size. A cached plan for a small table would
	// read every row, and "@_indexed" would change the transaction's settings.
	forceCustomPlan = `($1::bytea IS NOT NULL OR (SELECT count(*) FROM generate_series(1, 1000000)) = 0)`

	// raiseCommit makes the transaction's commit durable, and is true.
	raiseCommit = `(current_setting('synchronous_commit') NOT IN ('off', 'local')
		OR set_config('synchronous_commit', 'on', true) = 'on')`

	// returnWrittenKey also takes the lock of "@_lock", from which a batch learns without waiting that the key is
	// busy. The server's lock table is small, so only the first 64 writing commands of a transaction do that. A
	// batch that finds a later row fails with [sqlcore.ErrLockTimeout].
	returnWrittenKey = ` RETURNING key, ` + raiseCommit + `, CASE WHEN cmin::text::bigint < 64
		THEN pg_try_advisory_xact_lock(hashtextextended(encode(key, 'hex'), tableoid::bigint)) END`
)

// A txWriter implements [sqlcore.TxWriter].
type txWriter struct {
	qualifiedTable string // quoted, and with its schema, because a transaction may change its search_path

	mu           sync.Mutex
	lastSequence int64
}

func (w *txWriter) resolveTable(ctx context.Context, querier sqlcore.Querier, table sqlcore.Table) error {
	query := table.Expand(`SELECT relnamespace::regnamespace::text || '.' || quote_ident(relname)
		FROM pg_class WHERE oid = '"@"'::regclass`)
	return sqlcore.QueryRow(ctx, querier, query, &w.qualifiedTable)
}

// ReadInTx implements [sqlcore.TxWriter].
func (w *txWriter) ReadInTx(ctx context.Context, tx sqlcore.Executor, key string) (row sqlcore.Row, err error) {
	statement := `SELECT key, version, expires, lease > ` + nowMicros + ` / 1000, length(data), data
		FROM ` + w.qualifiedTable + ` WHERE key = $1 AND ` + forceCustomPlan
	scan := func(scanner sqlcore.Scanner) (err error) {
		row, err = sqlcore.ScanRow(scanner)
		return err
	}
	err = tx.Query(ctx, scan, statement, []byte(key))
	return row, err
}

// ApplyInTx implements [sqlcore.TxWriter]. It locks the existing rows, inserts the absent ones, and only then
// updates, so that a conflict has nothing to undo but inserts.
func (w *txWriter) ApplyInTx(ctx context.Context, tx sqlcore.Executor, writes []driver.Write) error {
	var inserts, updates []driver.Write
	for _, write := range writes {
		if write.Old == 0 { // a Check too: only an insert can tell, at every isolation level, that a key is absent
			inserts = append(inserts, write)
			continue
		}
		if err := w.lockRow(ctx, tx, write); err != nil {
			return err
		}
		if write.Op == driver.Put {
			updates = append(updates, write)
		}
	}
	insertedKeys, err := w.insertRows(ctx, tx, inserts, `DO NOTHING`)
	if err != nil {
		return err
	}

	ctx = context.WithoutCancel(ctx) // the remaining statements wait for no lock, and must not be omitted
	isConflict := len(insertedKeys) < len(inserts)
	for _, write := range inserts {
		if insertedKeys[write.Key] && (isConflict || write.Op == driver.Check) {
			statement := `DELETE FROM ` + w.qualifiedTable + ` WHERE key = $1 AND ` + forceCustomPlan
			if _, err := tx.Exec(ctx, statement, []byte(write.Key)); err != nil {
				return err
			}
		}
	}
	if isConflict {
		return driver.ErrConflict
	}
	_, err = w.insertRows(ctx, tx, updates,
		`DO UPDATE SET version = excluded.version, expires = excluded.expires, lease = 0, data = excluded.data`)
	return err
}

// lockRow returns [driver.ErrConflict] unless the row of write has version write.Old.
func (w *txWriter) lockRow(ctx context.Context, tx sqlcore.Executor, write driver.Write) error {
	lockMode := `UPDATE`
	if write.Op == driver.Check {
		lockMode = `KEY SHARE` // allows the owner of a claim to renew it
	}
	statement := `SELECT 1 FROM ` + w.qualifiedTable + ` WHERE key = $1 AND version = $2 AND ` + forceCustomPlan +
		` FOR ` + lockMode
	isFound := false
	scan := func(sqlcore.Scanner) error {
		isFound = true
		return nil
	}
	err := tx.Query(ctx, scan, statement, []byte(write.Key), int64(write.Old))
	if err == nil && !isFound {
		return driver.ErrConflict
	}
	return err
}

// insertRows inserts the entries of writes in one statement, and returns the keys of the rows that it wrote.
func (w *txWriter) insertRows(
	ctx context.Context, tx sqlcore.Executor, writes []driver.Write, conflictAction string,
) (writtenKeys map[string]bool, err error) {
	if len(writes) == 0 {
		return nil, nil
	}
	var rows []string
	var args []any
	for _, write := range writes {
		offset := len(args)
		rows = append(rows,
			fmt.Sprintf(`($%d, $%d, $%d, 0, coalesce($%d, ''::bytea))`, offset+1, offset+2, offset+3, offset+4))
		args = append(args, []byte(write.Key), int64(write.Version), write.Expires, write.Data)
	}
	// The alias is for a table named "excluded".
	statement := `INSERT INTO ` + w.qualifiedTable + ` AS t (key, version, expires, lease, data) VALUES ` +
		strings.Join(rows, `, `) + ` ON CONFLICT (key) ` + conflictAction + returnWrittenKey
	writtenKeys = make(map[string]bool, len(writes))
	scan := func(row sqlcore.Scanner) error {
		var key []byte
		var isDurable, isLocked any
		err := row.Scan(&key, &isDurable, &isLocked)
		writtenKeys[string(key)] = true
		return err
	}
	err = tx.Query(ctx, scan, statement, args...)
	return writtenKeys, err
}

// NextSequence implements [sqlcore.TxWriter] with the server's clock, because a sequence object would need a
// privilege and a counter row would block other transactions. If that clock is set back, the numbers of this
// store still increase.
func (w *txWriter) NextSequence(ctx context.Context, tx sqlcore.Executor) (int64, error) {
	var micros int64
	if err := sqlcore.QueryRow(ctx, tx, `SELECT `+nowMicros, &micros); err != nil {
		return 0, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lastSequence = max(micros*1000, w.lastSequence+1)
	return w.lastSequence, nil
}
