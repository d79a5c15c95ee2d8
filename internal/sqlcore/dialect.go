package sqlcore

import (
	"context"
	"time"

	"github.com/idem/idem/driver"
)

// InlineDataBytes is the size above which data is read separately, to keep batches and pages small.
const InlineDataBytes = 32 << 10

// A Dialect holds everything that depends on the kind of database. One Dialect serves one [Store].
type Dialect interface {
	Clock
	TxWriter

	// IsEmbedded reports whether the database is a file that this process opens. Such a database has one
	// writer at a time, and no connection that can stop responding.
	IsEmbedded() bool

	// Classify returns the class of an error from the database or its driver.
	Classify(err error) ErrorClass

	// FindHint returns the setting to change if a setting is the likely cause of err, and otherwise "".
	FindHint(err error) string

	// Migrations returns the migrations in the order in which they are applied.
	Migrations() []Migration

	// Init checks the database's settings and prepares statements, after the migrations.
	Init(ctx context.Context, pool Pool) error

	// Read returns the rows of those keys that have one. It omits data that is longer than dataLimit.
	Read(ctx context.Context, querier Querier, keys []string, dataLimit int) ([]Row, error)

	// List returns, in key order, the rows of page. It omits data that is longer than [InlineDataBytes].
	List(ctx context.Context, querier Querier, page PageQuery) ([]Row, error)

	// BeginBatch takes the lock, if any, that CommitBatch needs.
	BeginBatch(session *Session) error

	// CommitBatch applies each list up to its first failed precondition, commits durably, and returns an
	// outcome for each list. The store abandons the request after timeout, so a claim that reaches the
	// database later than that must not be committed.
	CommitBatch(ctx context.Context, conn Conn, lists []OperationList, timeout time.Duration) ([]Outcome, error)

	// LockClaim keeps a claim held, whatever its lease, until unlock is called or the process exits. It returns
	// nil if that is not possible.
	LockClaim(key string, version driver.Version) (unlock func())

	// NewTransaction returns a transaction on session that has not begun.
	NewTransaction(session *Session) Transaction

	// Drain releases the goroutines and connections that the dialect has for itself. It stays usable.
	Drain()
}

// A Transaction commits the application's writes, its effect, together with an entry. The store calls each
// method at most once, in the order in which they are declared.
type Transaction interface {
	// Begin starts the transaction and applies claim. If that succeeds, the effect runs next.
	Begin(ctx context.Context, claim OperationList) (Outcome, error)

	// EndEffect keeps or rolls back the effect's writes. It fails unless the transaction that Begin
	// started is still open.
	EndEffect(ctx context.Context, keepWrites bool) error

	// Commit replaces the claim with entry, applies renewals and commits durably.
	Commit(ctx context.Context, entry driver.Entry, renewals []OperationList) error

	// Close is called after the session has been closed, if Begin succeeded. It reports whether the
	// transaction ended during the effect, and later statements of the effect may have been committed.
	Close() (mayHaveAutocommitted bool)

	// Unlock is called after Close, once the key's entry shows how the transaction ended.
	Unlock()
}

// A PageQuery selects the first Limit rows with From <= key < To.
type PageQuery struct {
	From, To   []byte
	Limit      int
	PinnedOnly bool
}

// A Row is an entry whose Data may have been omitted.
type Row struct {
	driver.Entry
	DataSize int
}

// ScanRow scans the columns key, version, expires, held, data size and data, and then further ones into extra.
func ScanRow(scanner Scanner, extra ...any) (Row, error) {
	var row Row
	var key []byte
	var version int64
	err := scanner.Scan(append([]any{&key, &version, &row.Expires, &row.Held, &row.DataSize, &row.Data}, extra...)...)
	row.Key = string(key)
	row.Version = driver.Version(version)
	return row, err
}
