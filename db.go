package idem

import (
	"context"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/notify"
	"github.com/idem/idem/internal/storechain"
)

// A DB makes operations safe to retry, by keeping a record of each in a [Store]. It is safe for
// concurrent use.
type DB struct {
	store   Store
	claimer driver.OptimisticClaimer // nil unless the store is one
	clock   driver.Clock             // nil unless the store is one
	file    io.Closer                // what Open opened, or nil
	observe func(context.Context, Event)

	backupCount           atomic.Int32 // backups in progress
	isApplicationBoltFile bool         // the application can open transactions of its own on the store's file

	hub          *notify.Hub // topics are store keys and the prefixes of queues
	closing      notify.Hub  // its only topic is ""
	pollInterval time.Duration
	outboxScopes sync.Map // the names of the scopes that have an outbox

	waiters waitQueues
	pending pendingWrites

	mu              sync.Mutex
	scopes          map[string]*Scope
	activeCalls     int
	closed          chan struct{} // created by Shutdown, and closed when the store has been closed
	lastEnqueueTime int64
	closeErr        error // set before closed is closed
}

// New returns a DB that keeps its records in store.
func New(store Store, opts ...DBOption) *DB { return newDB(store, nil, opts) }

// newDB returns a DB that closes file, unless that is nil, when it is closed.
func newDB(store Store, file io.Closer, opts []DBOption) *DB {
	if store == nil {
		panic("idem: store is nil; pass New a store, such as NewMemoryStore()")
	}
	db := &DB{store: store, file: file, observe: buildDBOptions(opts).observe, scopes: make(map[string]*Scope)}
	db.claimer, _ = storechain.Find[driver.OptimisticClaimer](store)
	db.clock, _ = storechain.Find[driver.Clock](store)
	_, isBolt := storechain.Find[driver.TxStore[*bolt.Tx]](store)
	db.isApplicationBoltFile = isBolt && file == nil
	db.hub, db.pollInterval = findHub(store)
	db.waiters.queues = make(map[string]*waitQueue)
	db.pending.writes = make(map[*pendingWrite]struct{})
	return db
}

// now returns the store's current time in Unix nanoseconds.
func (db *DB) now() int64 {
	if db.clock != nil {
		return db.clock.Now()
	}
	return time.Now().UnixNano()
}

// Purge removes the expired records, and returns their number. Calls remove expired records as they
// write, so Purge is needed only for a store that has become idle. Like them, it removes only records whose
// expiry the store has verified, so after a long downtime some can remain for another day.
func (db *DB) Purge(ctx context.Context) (removed int, err error) {
	if err := db.beginCall(ctx, Key{}); err != nil {
		return 0, err
	}
	defer db.endCall()
	now := db.now()
	for ctx.Err() == nil {
		count, err := db.store.Sweep(ctx, now)
		removed += count
		if err != nil {
			return removed, fmt.Errorf("idem: purging: %w", err)
		}
		if count == 0 {
			return removed, nil
		}
	}
	return removed, ctx.Err()
}

// Backup writes a consistent copy of a bbolt store's whole file to w, while calls continue. For a store
// that is not a [driver.BackupStore], such as an SQL store, it returns [ErrInvalid].
//
// A restored copy lacks every key that was first used after the backup, so their retries run fn again.
func (db *DB) Backup(ctx context.Context, w io.Writer) error {
	store, ok := storechain.Find[driver.BackupStore](db.store)
	if !ok {
		return fmt.Errorf("%w: store %T has no Backup method; back up an SQL store with the database's own tools",
			ErrInvalid, db.store)
	}
	if err := db.beginCall(ctx, Key{}); err != nil {
		return err
	}
	defer db.endCall()
	db.backupCount.Add(1)
	defer db.backupCount.Add(-1)
	if err := store.Backup(ctx, w); err != nil {
		return fmt.Errorf("idem: %w", err)
	}
	return nil
}

// Close rejects new calls and retries with [ErrClosed], waits until the running calls and their steps have stored
// their outcomes, and closes the file if [Open] opened it. It leaves the application's own *bolt.DB or
// *sql.DB open. It waits for as long as any fn runs; to limit that, use [DB.Shutdown].
func (db *DB) Close() error { return db.Shutdown(context.Background()) }

// Shutdown is [DB.Close], but returns ctx's error if ctx ends first. The DB then still rejects new calls,
// and finishes closing when the last running call returns. If the process exits before that, the keys of
// those calls are in doubt.
func (db *DB) Shutdown(ctx context.Context) error {
	db.mu.Lock()
	if db.closed == nil {
		db.closed = make(chan struct{})
		db.closeIfIdle()
	}
	closed := db.closed
	db.mu.Unlock()
	db.closing.Publish("", driver.Entry{})

	select {
	case <-closed:
		return db.closeErr
	case <-ctx.Done():
		return fmt.Errorf("idem: the DB is not closed yet: %w", ctx.Err())
	}
}

// closeIfIdle starts to close the store if Shutdown has been called and no call is active. db.mu is held.
func (db *DB) closeIfIdle() {
	if db.closed == nil || db.activeCalls > 0 {
		return
	}
	go func() {
		defer close(db.closed)
		db.pending.close()
		db.store.Drain()
		if db.file != nil {
			db.closeErr = db.file.Close()
		}
	}()
}

// beginCall registers a use of the store, for key if that is not zero. Unless it fails, the caller must
// call endCall.
func (db *DB) beginCall(ctx context.Context, key Key) error {
	lockHolder := findEnclosingClaim(ctx).findRunning(func(enclosing *claim) bool {
		return enclosing.call.isTx && db.sharesStoreWith(enclosing.call.db)
	})
	if lockHolder != nil {
		return &keyError{
			key: lockHolder.call.key, kind: ErrInvalid, advice: "make that call before or after the DoTx",
			reason: "its DoTx holds the store's write lock, so another call on the store would deadlock",
		}
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	isStepOfRunningFlow := key.steps != nil && db.activeCalls > 0
	switch {
	case db.closed == nil, isStepOfRunningFlow:
		db.activeCalls++
		return nil
	case key.isZero():
		return ErrClosed
	}
	return &keyError{key: key, kind: ErrClosed, reason: "the DB has been closed"}
}

// extendCall registers background work of a call that is active. The work must call endCall.
func (db *DB) extendCall() {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.activeCalls++
}

func (db *DB) endCall() {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.activeCalls--
	db.closeIfIdle()
}

// isClosing reports whether Shutdown has been called.
func (db *DB) isClosing() bool {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.closed != nil
}

// subscribe calls receive, which must not block, for each notification on topic and when Shutdown is called.
func (db *DB) subscribe(topic string, receive func(driver.Entry)) (cancel func()) {
	cancelTopic := db.hub.Subscribe(topic, receive)
	cancelClosing := db.closing.Subscribe("", receive)
	return func() {
		cancelTopic()
		cancelClosing()
	}
}

// sleep waits for duration. It returns ctx's error if ctx ends first, and ErrClosed if Shutdown is called.
func (db *DB) sleep(ctx context.Context, duration time.Duration) error {
	closing := make(chan struct{}, 1)
	defer db.closing.Subscribe("", func(driver.Entry) { notify.Signal(closing) })()
	if db.isClosing() {
		return ErrClosed
	}
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	case <-closing:
		return ErrClosed
	}
	return ctx.Err()
}
