package sqlite

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/sqlcore"
)

// Values of PRAGMA synchronous.
const (
	synchronousOff   = 0
	synchronousFull  = 2
	synchronousExtra = 3
)

const maxCommitRetryDelay = 10 * time.Millisecond

// BeginBatch implements [sqlcore.Dialect]. It takes the write lock at once, because a transaction that has
// already read cannot wait for it.
func (d *Dialect) BeginBatch(session *sqlcore.Session) error {
	ctx := context.Background()
	if d.identity != nil { // in WAL mode, SQLite itself goes on committing to a deleted file
		if err := d.identity.Verify(); err != nil {
			return err
		}
	}
	if err := d.enableSync(session); err != nil {
		return err
	}
	if err := session.Conn.Begin(ctx); err != nil {
		return err
	}
	_, err := session.Conn.Exec(ctx, d.statements.lock)
	return err
}

// enableSync makes the commits of session durable.
func (d *Dialect) enableSync(session *sqlcore.Session) error {
	minimum := synchronousFull
	if !d.isWAL {
		minimum = synchronousExtra // the commit is the removal of the journal, which only EXTRA syncs
	}
	previous, err := raisePragma(session, "synchronous", minimum)
	if err != nil {
		return err
	}
	if err := d.checkSynchronous(previous); err != nil {
		return err
	}
	if runtime.GOOS == "darwin" || runtime.GOOS == "ios" {
		_, err = raisePragma(session, "fullfsync", 1)
	}
	return err
}

// checkSynchronous rejects the setting of a connection that would lose the store's commits. In WAL mode, the
// application's own commits run checkpoints, and with OFF these overwrite the log without syncing the file.
func (d *Dialect) checkSynchronous(synchronous int) error {
	if d.isWAL && synchronous == synchronousOff {
		return sqlcore.NewConfigError("synchronous is OFF in WAL mode, so a power failure can lose stored records; " +
			"expected NORMAL, FULL or EXTRA")
	}
	return nil
}

// raisePragma sets a pragma to at least minimum until session is closed, and returns its previous value.
func raisePragma(session *sqlcore.Session, name string, minimum int) (previous int, err error) {
	ctx := context.Background()
	err = sqlcore.QueryRow(ctx, session.Conn, "PRAGMA "+name, &previous)
	if err != nil || previous >= minimum {
		return previous, err
	}
	session.ExecOnClose(fmt.Sprintf("PRAGMA %s = %d", name, previous))
	_, err = session.Conn.Exec(ctx, fmt.Sprintf("PRAGMA %s = %d", name, minimum))
	return previous, err
}

// CommitBatch implements [sqlcore.Dialect].
func (d *Dialect) CommitBatch(
	_ context.Context, conn sqlcore.Conn, lists []sqlcore.OperationList, _ time.Duration,
) ([]sqlcore.Outcome, error) {
	outcomes := make([]sqlcore.Outcome, len(lists))
	for i, list := range lists {
		var err error
		outcomes[i], err = d.applyList(conn, list)
		if err != nil {
			return nil, err
		}
	}
	return outcomes, d.commit(conn)
}

// commit commits the transaction of conn. Outside WAL mode, COMMIT fails while there are readers. The statement
// can be repeated, whereas a driver's Commit would roll back.
func (d *Dialect) commit(conn sqlcore.Conn) error {
	ctx := context.Background()
	if d.isWAL {
		return conn.Commit(ctx)
	}
	for delay := 100 * time.Microsecond; ; delay = min(2*delay, maxCommitRetryDelay) {
		_, err := conn.Exec(ctx, "COMMIT")
		if err == nil || d.Classify(err) != sqlcore.ClassBusy {
			return err
		}
		time.Sleep(delay)
	}
}

func (d *Dialect) applyList(
	conn sqlcore.Executor, list sqlcore.OperationList,
) (outcome sqlcore.Outcome, err error) {
	for _, operation := range list {
		rowCount, err := d.applyOperation(conn, operation)
		if err != nil {
			return outcome, err
		}
		if operation.Op == sqlcore.OpUnpin { // has no precondition, and may match no row
			continue
		}
		outcome.RowCount = int(rowCount)
		if rowCount == sqlcore.RowCountConflict {
			break
		}
	}
	return outcome, nil
}

// applyOperation requires the write lock. The statements cannot see the lock file, so they reject every claim that
// may be held, and are repeated without that precondition if the claim has lapsed.
func (d *Dialect) applyOperation(conn sqlcore.Executor, operation sqlcore.Operation) (rowCount int64, err error) {
	rowCount, err = d.runStatement(conn, operation)
	if err != nil || rowCount != sqlcore.RowCountConflict || !operation.Lapsed || operation.Old == 0 {
		return rowCount, err
	}
	isLapsed, err := d.isClaimLapsed(context.Background(), conn, operation.Key, operation.Old)
	if err != nil || !isLapsed {
		return sqlcore.RowCountConflict, err
	}
	operation.Lapsed = false
	return d.runStatement(conn, operation)
}

func (d *Dialect) runStatement(conn sqlcore.Executor, operation sqlcore.Operation) (rowCount int64, err error) {
	ctx := context.Background()
	statements := &d.statements
	key := []byte(operation.Key)
	version := int64(operation.Version)
	args := []any{
		key, int64(operation.Old), operation.Lapsed, d.encodeLease(operation),
		version, operation.Expires, operation.Data,
	}
	switch {
	case operation.Op == sqlcore.OpSweep:
		if err := d.saveClock(conn); err != nil {
			return 0, err
		}
		return conn.Exec(ctx, statements.sweep, operation.Expires, int64(operation.Old))
	case operation.Op == sqlcore.OpUnpin:
		return conn.Exec(ctx, statements.unpin, version, operation.Expires, key, operation.Data)
	case operation.Op == sqlcore.OpRenew:
		return conn.Exec(ctx, statements.renew, args[:4]...)
	case operation.Op == driver.Put && operation.Old == 0:
		return conn.Exec(ctx, statements.insert, args...)
	case operation.Op == driver.Put:
		return conn.Exec(ctx, statements.update, args...)
	case operation.Op == driver.Delete && operation.Old != 0:
		return conn.Exec(ctx, statements.delete, args[:3]...)
	}
	scan := func(row sqlcore.Scanner) error { return row.Scan(&rowCount) }
	err = conn.Query(ctx, scan, statements.check, args[:3]...)
	return rowCount, err
}
