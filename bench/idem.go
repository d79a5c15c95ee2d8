package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
)

// A store is one of idem's stores, with its default settings.
type store struct {
	name   string
	isFile bool // the database is the file at the fixture's path
	open   func(*fixture) *idem.DB
}

var (
	memoryStore = store{name: "memory", open: func(f *fixture) *idem.DB {
		return f.closeWithFixture(idem.New(idem.NewMemoryStore()))
	}}
	boltStore = store{name: "bbolt", isFile: true, open: func(f *fixture) *idem.DB {
		return f.closeWithFixture(must(idem.Open(f.path)))
	}}
	observedMemoryStore = store{name: "memory with an observer", open: func(f *fixture) *idem.DB {
		var eventCount atomic.Int64
		observer := idem.Observe(func(context.Context, idem.Event) { eventCount.Add(1) })
		return f.closeWithFixture(idem.New(idem.NewMemoryStore(), observer))
	}}
)

func (f *fixture) closeWithFixture(db *idem.DB) *idem.DB {
	f.addCleanup(db.Close)
	return db
}

const scopeName = "orders"

// ordersScope returns the default scope. Its retention is long enough that a file kept with -keep stays valid.
func ordersScope(db *idem.DB) *idem.Scope { return db.Scope(scopeName, 10*365*24*time.Hour) }

func (f *fixture) newDoCall(scope *idem.Scope) callFunc {
	return f.newDoCallWithContext(context.Background(), scope)
}

func (f *fixture) newDoCallWithContext(ctx context.Context, scope *idem.Scope) callFunc {
	return func(key string) (receipt, error) {
		return idem.Do(ctx, scope.Key(key), f.order, f.runOperation)
	}
}

func doSystem(s store) system {
	return system{"Do on " + s.name, func(f *fixture) callFunc { return f.newDoCall(ordersScope(s.open(f))) }}
}

// cancelableDoSystem is Do with a context that can be canceled, like that of an HTTP request.
func cancelableDoSystem(s store) system {
	return system{"Do on " + s.name + " with a cancelable context", func(f *fixture) callFunc {
		scope := ordersScope(s.open(f))
		ctx, cancel := context.WithCancel(context.Background())
		f.addCleanup(func() error {
			cancel()
			return nil
		})
		return f.newDoCallWithContext(ctx, scope)
	}}
}

// reconcilingDoSystem is Do with the options Retry and Reconcile. No attempt fails, so neither takes effect.
func reconcilingDoSystem(s store) system {
	return system{"Do on " + s.name + " with Retry and Reconcile", func(f *fixture) callFunc {
		scope := ordersScope(s.open(f))
		lookup := func(context.Context) (receipt, error) { return receipt{}, errors.New("unexpected lookup") }
		return func(key string) (receipt, error) {
			return idem.Do(context.Background(), scope.Key(key), f.order, f.runOperation,
				idem.Retry(idem.RetryPolicy{MaxAttempts: 3}), idem.Reconcile(time.Minute, lookup))
		}
	}}
}

// expiringDoSystem is Do with a short retention. Once that has passed, the calls remove records at the rate
// at which they add them.
func expiringDoSystem(s store, retention time.Duration) system {
	return system{"Do on " + s.name + " while records expire", func(f *fixture) callFunc {
		db := s.open(f)
		f.addCleanup(func() error {
			remainingCount := countRecords(db.List(f.ctx)) + must(db.Purge(f.ctx))
			if int64(remainingCount) >= f.executionCount.Load() {
				return errors.New("the calls removed no expired record")
			}
			return nil
		})
		return f.newDoCall(db.Scope(scopeName, retention))
	}}
}

// doDuringListSystem is Do while another goroutine lists all records in a loop.
func doDuringListSystem(s store) system {
	return system{"Do on " + s.name + " during List", func(f *fixture) callFunc {
		db := s.open(f)
		ctx, cancel := context.WithCancel(f.ctx)
		listErr := make(chan error)
		go func() { listErr <- listUntilError(ctx, db) }()
		f.addCleanup(func() error {
			cancel()
			if err := <-listErr; !errors.Is(err, context.Canceled) {
				return err
			}
			return nil
		})
		return f.newDoCall(ordersScope(db))
	}}
}

func listUntilError(ctx context.Context, db *idem.DB) error {
	for {
		for _, err := range db.List(ctx) {
			if err != nil {
				return err
			}
		}
	}
}

var boltDoTxSystem = system{"DoTx on bbolt", func(f *fixture) callFunc {
	scope := ordersScope(boltStore.open(f))
	return func(key string) (receipt, error) {
		return idem.DoTx(context.Background(), scope.Key(key), f.order, f.runOperationInTx)
	}
}}

// runOperationInTx is runOperation with one small write to the application's own bucket.
func (f *fixture) runOperationInTx(ctx context.Context, tx *bolt.Tx) (receipt, error) {
	bucket, err := tx.CreateBucketIfNotExists([]byte("stock"))
	if err != nil {
		return receipt{}, err
	}
	if err := bucket.Put([]byte("taken"), strconv.AppendInt(nil, f.executionCount.Load(), 10)); err != nil {
		return receipt{}, err
	}
	return f.runOperation(ctx)
}

func sqlDoTxSystem(s store) system {
	return newDoTxSystem(s, func(ctx context.Context, tx *sql.Tx, statement string) error {
		_, err := tx.ExecContext(ctx, statement)
		return err
	})
}

// newDoTxSystem is DoTx with one small insert into the application's own table.
func newDoTxSystem[Tx any](s store, execStatement func(ctx context.Context, tx Tx, statement string) error) system {
	return system{"DoTx on " + s.name, func(f *fixture) callFunc {
		scope := ordersScope(s.open(f))
		execOnce := func(key, statement string) (receipt, error) {
			operation := func(ctx context.Context, tx Tx) (receipt, error) {
				if err := execStatement(ctx, tx, statement); err != nil {
					return receipt{}, err
				}
				return f.runOperation(ctx)
			}
			return idem.DoTx(context.Background(), scope.Key(key), f.order, operation)
		}
		must(execOnce("schema", "CREATE TABLE taken (quantity integer)"))
		return func(key string) (receipt, error) { return execOnce(key, "INSERT INTO taken VALUES (1)") }
	}}
}

// flowSystem runs the operation in each of stepCount sequential steps. Its rate counts steps.
func flowSystem(s store, stepCount int) system {
	name := fmt.Sprintf("Steps of a %s-step Flow on %s", formatCount(stepCount), s.name)
	return system{name, func(f *fixture) callFunc { return f.newFlowCall(s, stepCount, nil) }}
}

// resumedFlowSystem is a flow that fails after its last step, so that each call with its single key runs the
// body and replays stepCount stored steps.
func resumedFlowSystem(s store, stepCount int) system {
	name := fmt.Sprintf("Steps of a resumed %s-step Flow on %s", formatCount(stepCount), s.name)
	return system{name, func(f *fixture) callFunc {
		f.replayKeyCount = 1
		return f.newFlowCall(s, stepCount, errors.New("the courier is closed"))
	}}
}

// newFlowCall returns a call of a flow whose body returns bodyErr, which may be nil, after its last step.
// The call does not treat bodyErr as a failure.
func (f *fixture) newFlowCall(s store, stepCount int, bodyErr error) callFunc {
	f.executionsPerKey = stepCount
	f.unitsPerCall = stepCount
	scope := ordersScope(s.open(f))
	return func(key string) (receipt, error) {
		var lastStepResult receipt
		body := func(ctx context.Context, steps *idem.Steps) (receipt, error) {
			for i := range stepCount {
				stepResult, err := idem.Do(ctx, steps.Key(strconv.Itoa(i)), f.order, f.runOperation)
				if err != nil {
					return receipt{}, err
				}
				lastStepResult = stepResult
			}
			return lastStepResult, bodyErr
		}
		flowResult, err := idem.Flow(context.Background(), scope.Key(key), f.order, body)
		if bodyErr != nil && errors.Is(err, bodyErr) {
			return lastStepResult, nil
		}
		return flowResult, err
	}
}

func countRecords(records iter.Seq2[idem.Record, error]) int {
	count := 0
	for _, err := range records {
		mustSucceed(err)
		count++
	}
	return count
}
