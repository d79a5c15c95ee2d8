package idem

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/encoding/record"
	"github.com/idem/idem/internal/notify"
	"github.com/idem/idem/internal/queue"
)

// A keyWatcher waits for changes to one record. Create it before reading the record, and call cancel.
type keyWatcher struct {
	db       *DB
	changed  chan struct{}
	terminal atomic.Pointer[driver.Entry] // as this process has written it, in case it expires before it is read
	cancel   func()
}

func (db *DB) watchKey(key Key) *keyWatcher {
	watcher := &keyWatcher{db: db, changed: make(chan struct{}, 1)}
	watcher.cancel = db.subscribe(key.id, func(entry driver.Entry) {
		if entry.Expires != driver.Pinned {
			watcher.terminal.Store(&entry)
		}
		notify.Signal(watcher.changed)
	})
	return watcher
}

// wait returns when the record may have changed, or after timeout. It fails if ctx ends or the DB is closed.
func (w *keyWatcher) wait(ctx context.Context, timeout time.Duration) error {
	if !w.db.isClosing() {
		select {
		case <-w.changed:
		case <-time.After(min(timeout, w.db.pollInterval)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if w.db.isClosing() {
		return ErrClosed
	}
	return nil
}

// waitForTurn makes a direct call wait while the order or the RunAt of the key's operation blocks it. It
// returns true if the record must be read again.
func (c *call) waitForTurn(ctx context.Context, current *recordSnapshot) (mustReread bool, err error) {
	operation := current.Operation
	if operation == nil || c.worker != nil || current.provedNotDone {
		return false, nil
	}
	core := &outboxCore{db: c.db, scope: c.key.scope, queues: c.key.scope.findQueues()}
	if operation.Position.Queue == record.QueueArrivals {
		return true, core.linkAllArrivals(ctx)
	}

	watcher := c.db.watchKey(c.key)
	defer watcher.cancel()
	timeout := time.Duration(operation.RunAt - current.readAt)
	if timeout <= 0 {
		isWaiting, err := core.queues.IsWaiting(ctx, queue.Item{RecordKey: c.key.id, Position: operation.Position})
		if err != nil {
			return true, newStoreError(ctx, c.key, err)
		}
		if !isWaiting {
			return false, nil
		}
		timeout = Forever
	}
	if entry, err := c.db.store.Get(ctx, c.key.id); err != nil || entry.Version != current.version {
		return true, nil //nolint:nilerr // the next read reports a failure that persists
	}
	err = c.waitWithLimit(ctx, func(ctx context.Context) error { return watcher.wait(ctx, timeout) })
	c.knownEntry = watcher.terminal.Load()
	return true, err
}

func (o *outboxCore) Wait(ctx context.Context, key Key, handler outboxHandler) (replay Option, attention, err error) {
	if err := o.validateKey(key); err != nil {
		return nil, nil, err
	}
	watcher := o.db.watchKey(key)
	defer watcher.cancel()
	start := o.db.now()
	for {
		entry, err := o.readForWait(ctx, key, watcher)
		if err != nil {
			return nil, nil, err
		}
		current, _ := o.db.decodeRecord(entry, start) // findAttention reports an unreadable record
		switch {
		case current.state() == absent:
			return nil, nil, newNotFoundError(key)
		case current.state().isTerminal():
			return (&worker{entry: entry}).buildOption(), nil, nil
		}
		if attention := o.findAttention(key, &current, handler); attention != nil {
			return nil, attention, nil
		}
		if err := watcher.wait(ctx, Forever); err != nil && watcher.terminal.Load() == nil {
			return nil, nil, err
		}
	}
}

// readForWait returns the entry of key, after its attachment has been adopted if that is possible.
func (o *outboxCore) readForWait(ctx context.Context, key Key, watcher *keyWatcher) (driver.Entry, error) {
	if terminal := watcher.terminal.Load(); terminal != nil {
		return *terminal, nil
	}
	if err := o.beginKeyCall(ctx, key); err != nil {
		return driver.Entry{}, err
	}
	defer o.db.endCall()
	entry, err := o.db.store.Get(ctx, key.id)
	current, _ := o.db.decodeRecord(entry, 0)
	if err == nil && current.Operation == nil && !current.state().isTerminal() && current.state() != Running {
		if _, err := o.db.adoptAttachment(ctx, key); err != nil {
			return entry, err
		}
		entry, err = o.db.store.Get(ctx, key.id)
	}
	if err != nil {
		return entry, newStoreError(ctx, key, err)
	}
	return entry, nil
}
