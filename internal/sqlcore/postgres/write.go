package postgres

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/idem/idem/internal/sqlcore"
)

// raiseLocalCommit makes the transaction wait for synchronous standbys if synchronous_commit is "local", and is
// true. The schema's "@_durable" function does the same for "off".
const raiseLocalCommit = `(current_setting('synchronous_commit') <> 'local'
	OR set_config('synchronous_commit', 'on', true) = 'on')`

// writeStatements call the functions of schema.sql, and select their reply and the server's time.
type writeStatements struct {
	claim, completion, batch string
}

func buildWriteStatements(table sqlcore.Table) writeStatements {
	// The second column divides by zero, which rolls the statement back, if the deadline has passed. It is
	// evaluated after the function has locked its keys, so a write that follows the deadline either finds the
	// claim or its lock, or knows that the claim will never be committed.
	build := func(call, deadline string) string {
		return table.Expand(`SELECT ` + call + `, ` + nowMicros + ` / (` + nowMicros + ` <= ` + deadline + `)::integer
			WHERE ` + raiseLocalCommit)
	}
	return writeStatements{
		claim:      build(`"@_claim"($1, $2, $3, $4)`, `$5`),
		completion: build(`"@_save"($1, $2, $3, $4, $5)`, `$6`),
		batch:      build(applyCall, `$5`),
	}
}

// BeginBatch implements [sqlcore.Dialect]. A batch is a single statement, so it needs no transaction.
func (*Dialect) BeginBatch(*sqlcore.Session) error { return nil }

// CommitBatch implements [sqlcore.Dialect].
func (d *Dialect) CommitBatch(
	ctx context.Context, conn sqlcore.Conn, lists []sqlcore.OperationList, timeout time.Duration,
) ([]sqlcore.Outcome, error) {
	// A server that was frozen executes its buffered requests when it resumes. By then the store may have
	// reverted the claim, and nothing would revert it again.
	deadlineMicros := int64(math.MaxInt64)
	if containsClaim(lists) {
		deadlineMicros = (d.Now() + int64(timeout)) / int64(time.Microsecond)
	}
	statement, args := d.selectWriteStatement(lists)

	var reply []byte
	var micros int64
	sentAt := time.Now()
	scan := func(row sqlcore.Scanner) error { return row.Scan(&reply, &micros) }
	err := conn.Query(ctx, scan, statement, append(args, deadlineMicros)...)
	if findSQLState(err) == codeDivisionByZero {
		// The client has not timed out, so the deadline was wrong: the server's clock has jumped.
		if err := d.SyncClock(ctx, conn); err != nil {
			return nil, err
		}
		return nil, errClaimTooLate
	}
	if findSQLState(err) == codeLockNotAvailable {
		return nil, fmt.Errorf("%w: %w", sqlcore.ErrLockTimeout, err)
	}
	if err != nil {
		return nil, err
	}
	d.addSample(micros, sentAt)
	return decodeOutcomes(reply, len(lists))
}

func containsClaim(lists []sqlcore.OperationList) bool {
	for _, list := range lists {
		for _, operation := range list {
			if operation.Held {
				return true
			}
		}
	}
	return false
}

// selectWriteStatement returns the cheapest statement for lists, and its arguments other than the deadline.
func (d *Dialect) selectWriteStatement(lists []sqlcore.OperationList) (statement string, args []any) {
	if len(lists) == 1 {
		write := &lists[0][0]
		switch classifyList(lists[0]) {
		case kindClaim:
			return d.writes.claim, []any{[]byte(write.Key), int64(write.Version), write.LeaseMillis, write.Data}
		case kindCompletion:
			args = []any{[]byte(write.Key), int64(write.Old), int64(write.Version), write.Expires, write.Data}
			return d.writes.completion, args
		}
	}
	return d.writes.batch, encodeApplyArgs(lists)
}
