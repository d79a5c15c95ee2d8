package sqlcore

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/testsupport/assert"
)

const testLease = 30 * time.Second

// A classError is an error that the fake dialect assigns to a class.
type classError ErrorClass

func (classError) Error() string { return "injected error" }

// A fakeDatabase is a server with one table, for tests that need the clock of a synctest bubble. It implements
// the methods of Dialect that plain reads and writes use.
type fakeDatabase struct {
	Dialect

	mu           sync.Mutex
	rows         map[string]fakeRow
	requestErr   error // fails every request before it has an effect
	nextReplyErr error // fails the next write after it has been committed
	requestCount int
}

type fakeRow struct {
	entry    driver.Entry
	leaseEnd time.Time
}

func newFakeDatabase() *fakeDatabase { return &fakeDatabase{rows: make(map[string]fakeRow)} }

func (d *fakeDatabase) openStore(t *testing.T) *Store {
	store, err := Open(t.Context(), fakePool{}, d, Config{Lease: testLease})
	assert.NoError(t, err)
	t.Cleanup(store.Drain)
	return store
}

func (d *fakeDatabase) failRequests(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.requestErr = err
}

func (d *fakeDatabase) countRequests() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.requestCount
}

func (*fakeDatabase) IsEmbedded() bool                 { return false }
func (*fakeDatabase) Migrations() []Migration          { return nil }
func (*fakeDatabase) Init(context.Context, Pool) error { return nil }
func (*fakeDatabase) VerifiedTime() int64              { return time.Now().UnixNano() }
func (*fakeDatabase) BeginBatch(*Session) error        { return nil }
func (*fakeDatabase) Drain()                           {}

func (*fakeDatabase) LockClaim(string, driver.Version) (unlock func()) { return nil }

func (*fakeDatabase) FindHint(error) string { return "" }

func (*fakeDatabase) Classify(err error) ErrorClass {
	class, _ := errors.AsType[classError](err)
	return ErrorClass(class)
}

func (d *fakeDatabase) Read(_ context.Context, _ Querier, keys []string, _ int) (rows []Row, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.requestCount++
	for _, key := range keys {
		if row, ok := d.rows[key]; ok {
			row.entry.Held = row.leaseEnd.After(time.Now())
			rows = append(rows, Row{Entry: row.entry})
		}
	}
	return rows, d.requestErr
}

func (d *fakeDatabase) CommitBatch(
	_ context.Context, _ Conn, lists []OperationList, _ time.Duration,
) ([]Outcome, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.requestCount++
	if d.requestErr != nil {
		return nil, d.requestErr
	}
	outcomes := make([]Outcome, len(lists))
	for i, list := range lists {
		outcomes[i].RowCount = d.applyOperation(list[0])
	}
	replyErr := d.nextReplyErr
	d.nextReplyErr = nil
	return outcomes, replyErr
}

func (d *fakeDatabase) applyOperation(operation Operation) (rowCount int) {
	row := d.rows[operation.Key]
	if operation.Op == OpSweep || row.entry.Version != operation.Old {
		return RowCountConflict
	}
	leaseEnd := time.Now().Add(time.Duration(operation.LeaseMillis) * time.Millisecond)
	switch operation.Op {
	case driver.Put:
		d.rows[operation.Key] = fakeRow{operation.Entry, leaseEnd}
	case OpRenew:
		d.rows[operation.Key] = fakeRow{row.entry, leaseEnd}
	}
	return 1
}

// A fakePool is an unlimited pool of connections that do nothing.
type fakePool struct{ Pool }

func (fakePool) Acquire(context.Context) (Conn, error) { return fakeConn{}, nil }
func (fakePool) Stats() PoolStats                      { return PoolStats{} }
func (fakePool) HonorsContext() bool                   { return true }

type fakeConn struct{ Conn }

func (fakeConn) InTransaction() bool { return false }
func (fakeConn) Release()            {}

func buildPut(old, version driver.Version) driver.Write {
	return driver.Write{Key: "k", Version: version, Op: driver.Put, Old: old}
}
