package main

import (
	"context"
	"database/sql"
	"fmt"
	"time"
)

const (
	// maxBacklog limits the operations that are enqueued but not executed. Without a limit, the producers of a
	// peer take most of SQLite's only connection from its workers.
	maxBacklog = 256

	// peerPollInterval is the shortest interval that River allows. The peers default to between 100ms and 1s.
	peerPollInterval = time.Millisecond

	// queueTimeout is how long a benchmark waits for a queue that makes no progress.
	queueTimeout = 30 * time.Second
)

// A handlerFunc is what the workers of a queue call for each operation.
type handlerFunc = func(ctx context.Context, input order) (receipt, error)

// A queueClient is an open queue whose workers are running.
type queueClient struct {
	enqueue         func(key string) error // stores the fixture's order durably
	countUnfinished func() int             // operations whose completion is not stored
}

// newQueueSystem returns a system for enqueueMode. Its call returns when the operation is enqueued, and
// measureRound waits for the workers.
func newQueueSystem(name string, open func(*fixture, handlerFunc) queueClient) system {
	return system{name, func(f *fixture) callFunc {
		b := &backlog{ctx: f.ctx, slots: make(chan struct{}, maxBacklog)}
		client := open(f, func(ctx context.Context, input order) (receipt, error) {
			defer b.releaseSlot()
			if input.Customer != f.order.Customer {
				return receipt{}, fmt.Errorf("input.Customer is %q, expected %q", input.Customer, f.order.Customer)
			}
			return f.runOperation(ctx)
		})
		b.countUnfinished = client.countUnfinished
		f.backlog = b
		call := func(key string) (receipt, error) {
			if err := b.acquireSlot(); err != nil {
				return receipt{}, err
			}
			return f.receipt, client.enqueue(key)
		}

		// One untimed operation shows that the workers have started, which takes DBOS up to a second.
		must(call("warm-up"))
		b.waitUntilExecuted()
		b.waitUntilStored()
		return call
	}}
}

// A backlog is a semaphore with one slot for each operation that is enqueued but not executed.
type backlog struct {
	ctx             context.Context
	slots           chan struct{}
	countUnfinished func() int
}

func (b *backlog) acquireSlot() error {
	select {
	case b.slots <- struct{}{}:
		return nil
	case <-b.ctx.Done():
		return b.ctx.Err()
	case <-time.After(queueTimeout):
		return fmt.Errorf("the workers executed no operation for %v", queueTimeout)
	}
}

// releaseSlot does not block, so that a repeated execution is reported by its count and not as a deadlock.
func (b *backlog) releaseSlot() {
	select {
	case <-b.slots:
	default:
	}
}

// waitUntilExecuted returns when the handler has run for every operation. No producer may be running.
func (b *backlog) waitUntilExecuted() {
	for range maxBacklog {
		mustSucceed(b.acquireSlot())
	}
	for range maxBacklog {
		b.releaseSlot()
	}
}

// waitUntilStored returns when the completion of every operation is stored.
func (b *backlog) waitUntilStored() {
	deadline := time.Now().Add(queueTimeout)
	for b.countUnfinished() > 0 && time.Now().Before(deadline) {
		mustSucceed(b.ctx.Err())
		time.Sleep(5 * time.Millisecond)
	}
	mustEqual("unfinished operations", b.countUnfinished(), 0)
}

// newCountQuery returns a function that runs query, which selects one integer.
func newCountQuery(db *sql.DB, query string) func() int {
	return func() int {
		var count int
		mustSucceed(db.QueryRow(query).Scan(&count))
		return count
	}
}

// runInBackground calls run on a goroutine. Closing the fixture cancels it, and waits for it to return.
func (f *fixture) runInBackground(run func(context.Context) error) {
	ctx, cancel := context.WithCancel(f.ctx)
	runErr := make(chan error, 1)
	go func() { runErr <- run(ctx) }()
	f.addCleanup(func() error {
		cancel()
		return <-runErr
	})
}
