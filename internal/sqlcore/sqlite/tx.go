package sqlite

import (
	"context"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/sqlcore"
)

// A transaction implements [sqlcore.Transaction].
type transaction struct {
	dialect    *Dialect
	session    *sqlcore.Session
	endedEarly bool   // the transaction ended during the effect
	unlock     func() // nil if there is no lock file
}

// NewTransaction implements [sqlcore.Dialect].
func (d *Dialect) NewTransaction(session *sqlcore.Session) sqlcore.Transaction {
	return &transaction{dialect: d, session: session}
}

func (t *transaction) Begin(_ context.Context, claim sqlcore.OperationList) (sqlcore.Outcome, error) {
	if err := t.dialect.BeginBatch(t.session); err != nil {
		return sqlcore.Outcome{}, err
	}
	outcome, err := t.dialect.applyList(t.session.Conn, claim)
	if err != nil || outcome.Err() != nil {
		return outcome, err
	}
	if _, err := t.session.Conn.Exec(context.Background(), `SAVEPOINT idem_effect`); err != nil {
		return outcome, err
	}
	// If SQLite rolls the transaction back, its write lock and the claim are gone while the effect is still
	// running. A lock outside the database keeps the duplicates in other processes out until the key is in doubt.
	// The write lock makes the probe and the lock atomic.
	key := claim[len(claim)-1].Key
	if isLocked, _ := t.dialect.locks.Probe(key, 0); isLocked {
		return sqlcore.Outcome{RowCount: sqlcore.RowCountLocked}, nil
	}
	t.unlock = t.dialect.LockClaim(key, 0)
	t.dialect.observer.start()
	return outcome, nil
}

func (t *transaction) EndEffect(ctx context.Context, keepWrites bool) error {
	// Either statement fails unless the savepoint still exists.
	statement := `ROLLBACK TO idem_effect`
	if keepWrites {
		statement = `RELEASE idem_effect`
	}
	_, err := t.session.Conn.Exec(ctx, statement)
	t.endedEarly = err != nil
	return err
}

func (t *transaction) Commit(ctx context.Context, entry driver.Entry, renewals []sqlcore.OperationList) error {
	conn := t.session.Conn
	args := []any{[]byte(entry.Key), int64(entry.Version), entry.Expires, entry.Data}
	if _, err := conn.Exec(ctx, t.dialect.statements.complete, args...); err != nil {
		return err
	}
	_, err := t.dialect.CommitBatch(ctx, conn, renewals, 0)
	return err
}

func (t *transaction) Close() (mayHaveAutocommitted bool) {
	defer t.dialect.observer.stop()
	return t.endedEarly && t.dialect.observer.mayHaveChanged()
}

func (t *transaction) Unlock() {
	if t.unlock != nil {
		t.unlock()
	}
}
