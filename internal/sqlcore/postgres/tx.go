package postgres

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/sqlcore"
)

var errTransactionReplaced = errors.New("the connection is no longer in the transaction that was begun")

// stateColumns are the columns of a [transactionState].
const stateColumns = `(date_part('epoch', transaction_timestamp()) * 1e6)::bigint,
	current_setting('session_authorization'), current_setting('role'), current_setting('search_path')`

// A transactionState identifies a transaction, and holds the settings that decide which table the store's
// statements refer to and whether they may change it.
type transactionState struct {
	startMicros                   int64
	sessionUser, role, searchPath string
}

func (s *transactionState) scanDestinations() []any {
	return []any{&s.startMicros, &s.sessionUser, &s.role, &s.searchPath}
}

type txStatements struct {
	apply, complete string
}

func buildTxStatements(table sqlcore.Table) txStatements {
	return txStatements{
		apply: table.Expand(`SELECT ` + applyCall + `, ` + stateColumns + ` WHERE ` + raiseLocalCommit),
		// An UPDATE would read the index, and SERIALIZABLE would then fail the transactions of unrelated keys.
		// The alias is for a table named "excluded".
		complete: table.Expand(`INSERT INTO "@" AS t (key, version, expires, lease, data) VALUES ($1, $2, $3, 0, $4)
			ON CONFLICT (key) DO UPDATE
			SET version = excluded.version, expires = excluded.expires, data = excluded.data`),
	}
}

// A transaction implements [sqlcore.Transaction].
type transaction struct {
	statements   *txStatements
	conn         sqlcore.Conn
	beforeEffect transactionState
	afterEffect  transactionState
	wasReplaced  atomic.Bool // the effect ended the transaction with a statement, and could then run others
}

// NewTransaction implements [sqlcore.Dialect].
func (d *Dialect) NewTransaction(session *sqlcore.Session) sqlcore.Transaction {
	return &transaction{statements: &d.tx, conn: session.Conn}
}

func (t *transaction) Begin(ctx context.Context, claim sqlcore.OperationList) (sqlcore.Outcome, error) {
	if err := t.conn.Begin(ctx); err != nil {
		return sqlcore.Outcome{}, err
	}
	var reply []byte
	scan := func(row sqlcore.Scanner) error {
		return row.Scan(append([]any{&reply}, t.beforeEffect.scanDestinations()...)...)
	}
	args := encodeApplyArgs([]sqlcore.OperationList{claim})
	const savepoint = `SAVEPOINT idem_effect`
	pipeliner, isPipelined := t.conn.(sqlcore.Pipeliner)
	var err error
	if isPipelined { // the savepoint is harmless if the claim fails
		err = pipeliner.QueryThenExec(ctx, scan, t.statements.apply, args, savepoint)
	} else {
		err = t.conn.Query(ctx, scan, t.statements.apply, args...)
	}
	if err != nil {
		return sqlcore.Outcome{}, err
	}
	outcomes, err := decodeOutcomes(reply, 1)
	if err != nil {
		return sqlcore.Outcome{}, err
	}
	if outcomes[0].Err() == nil && !isPipelined {
		_, err = t.conn.Exec(ctx, savepoint)
	}
	return outcomes[0], err
}

func (t *transaction) EndEffect(ctx context.Context, keepWrites bool) error {
	if !keepWrites {
		t.afterEffect = t.beforeEffect // the rollback restores the settings too
		_, err := t.conn.Exec(ctx, `ROLLBACK TO idem_effect`)
		code := findSQLState(err)
		t.wasReplaced.Store(code == codeNoTransaction || code == codeInvalidSavepoint)
		return err
	}
	if err := sqlcore.QueryRow(ctx, t.conn, `SELECT `+stateColumns, t.afterEffect.scanDestinations()...); err != nil {
		return err
	}
	if t.afterEffect.startMicros != t.beforeEffect.startMicros {
		t.wasReplaced.Store(true)
		return errTransactionReplaced
	}
	return nil
}

// Commit runs the store's statements with the settings from before the effect. It then restores the effect's
// settings, because the application's deferred triggers run during the commit.
func (t *transaction) Commit(ctx context.Context, entry driver.Entry, renewals []sqlcore.OperationList) error {
	if err := t.switchSettings(ctx, t.beforeEffect); err != nil {
		return err
	}
	args := []any{[]byte(entry.Key), int64(entry.Version), entry.Expires, entry.Data}
	if _, err := t.conn.Exec(ctx, t.statements.complete, args...); err != nil {
		return err
	}
	if len(renewals) > 0 {
		if _, err := t.conn.Exec(ctx, t.statements.apply, encodeApplyArgs(renewals)...); err != nil {
			return err
		}
	}
	if err := t.switchSettings(ctx, t.afterEffect); err != nil {
		return err
	}
	return t.conn.Commit(ctx)
}

// switchSettings applies the settings of state to the transaction, if the effect has changed any.
func (t *transaction) switchSettings(ctx context.Context, state transactionState) error {
	if t.afterEffect == t.beforeEffect {
		return nil
	}
	const statement = `SELECT set_config('session_authorization', $1, true), set_config('role', $2, true),
		set_config('search_path', $3, true)`
	_, err := t.conn.Exec(ctx, statement, state.sessionUser, state.role, state.searchPath)
	return err
}

func (t *transaction) Close() (mayHaveAutocommitted bool) { return t.wasReplaced.Load() }

func (*transaction) Unlock() {}
