package boltstore

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"weak"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/batch"
	"github.com/idem/idem/internal/boltfile"
	"github.com/idem/idem/internal/claimtable"
	"github.com/idem/idem/internal/fileidentity"
	"github.com/idem/idem/internal/notify"
	"github.com/idem/idem/internal/storeclock"
)

// A Store is a [driver.TxStore] and a [driver.TxWriter] on one *bolt.DB. There is at most one Store for each.
type Store struct {
	hub notify.Hub

	claimTable
	db        *bolt.DB
	ownedFile *os.File // the file of db, if the application has no access to db; otherwise nil
	identity  fileidentity.Identity
	salt      [16]byte
	clock     *storeclock.Clock

	queue       batch.Queue[*swapRequest]
	writeLock   chan struct{} // full while it is held; a channel, so that waiting can be canceled
	idleReaders idleReaders
	helpers     helperGroup
	backupCount atomic.Int32 // backups in progress

	viewBeginCount, viewEndCount atomic.Int64 // of the store's own read transactions

	fatalError      atomic.Pointer[error] // if set, every operation fails with it
	locksLeaked     atomic.Bool           // bbolt panicked while it held its locks
	isCountVerified atomic.Bool           // see verifyEntryCount

	staging stagingState

	// These fields are guarded by writeLock.
	writeGuard     *boltfile.WriteGuard
	repairAttempts map[uint64]bool // by page
	clockSavedAt   int64           // the store's time at the last commit that included the clock's state

	// These fields are guarded by bbolt's writer lock.
	effectTx      *transaction            // the transaction of SwapTx while its effect runs; otherwise nil
	applicationTx weak.Pointer[stagingTx] // kept alive by the commit handler of its bbolt transaction

	// Only the holder of writeLock changes these fields, so it reads them without mu.
	mu            sync.RWMutex
	header        header         // as of the last durable commit
	memtable      memtable       // as of the last durable commit
	durableTxID   atomic.Int64   // of the last durable commit
	pendingCommit *pendingCommit // or nil
}

// claimTable provides Hold and Wait. The alias keeps the embedded field unexported.
type claimTable = claimtable.Table

// A pendingCommit is a commit that is not known to be durable. bbolt makes a commit visible before its last
// sync, so a reader that sees one of its changes must wait until it has finished.
type pendingCommit struct {
	txID     int
	changes  map[keyHash]location
	finished chan struct{}
}

func newStore(db *bolt.DB) *Store {
	s := &Store{db: db, writeLock: make(chan struct{}, 1), repairAttempts: make(map[uint64]bool)}
	s.clock = new(storeclock.Clock)
	s.queue.ProcessBatch = s.commitBatch
	return s
}

// open validates the file and loads the store. If the file has none, it creates one if create is set, and
// otherwise returns ErrNoData.
func (s *Store) open(create bool) (err error) {
	s.identity, err = fileidentity.Identify(s.db.Path())
	if err != nil {
		return err
	}
	err = s.view(func(t *transaction) error {
		s.writeGuard = boltfile.NewWriteGuard(&t.snapshot)
		return t.snapshot.Validate()
	})
	if err != nil {
		return err
	}
	err = s.view(s.load)
	if errors.Is(err, boltfile.ErrNoData) && create {
		err = s.recoverCorruption(nil, func() error { return s.db.Update(s.createBuckets) })
		if err == nil {
			err = s.view(s.load)
		}
	}
	if err != nil || s.db.IsReadOnly() {
		return err
	}
	return s.db.Sync() // a killed process can leave a commit that is visible but not durable
}

// load reads the header, the clock, the journal and the staging log.
func (s *Store) load(t *transaction) (err error) {
	bucketsErr := t.checkBuckets()
	if errors.Is(bucketsErr, boltfile.ErrNoData) {
		return bucketsErr
	}
	s.header, err = t.readHeader()
	if err != nil || bucketsErr != nil {
		return cmp.Or(err, bucketsErr) // a newer format may have other buckets
	}
	s.salt = s.header.salt
	s.clock = t.readClock()
	s.clockSavedAt = 0 // so the first commit saves what this process has observed
	s.durableTxID.Store(int64(t.tx.ID()))
	if err := s.memtable.load(t, &s.header); err != nil {
		return err
	}
	if t.snapshot.Bucket(stagingBucketName).Exists() {
		s.staging.stagedTxID.Store(int64(t.tx.ID()))
	}
	_, err = t.loadStagingIndex()
	return err
}

// Now implements [driver.Clock].
func (s *Store) Now() int64 { return s.clock.Now() }

// Get implements [driver.Store].
func (s *Store) Get(ctx context.Context, key string) (driver.Entry, error) {
	if s.isReadBlockable(ctx) {
		return runUntilDone(ctx, s, func() (driver.Entry, error) { return s.get(ctx, key) })
	}
	return s.get(ctx, key)
}

func (s *Store) get(ctx context.Context, key string) (entry driver.Entry, err error) {
	hash := s.hashKey(key)
	for isCurrent := false; !isCurrent && err == nil; {
		var commit *pendingCommit
		err = s.view(func(t *transaction) (err error) {
			entry, commit, isCurrent, err = t.tryGet(key, hash)
			return err
		})
		err = cmp.Or(s.waitUntilDurable(ctx, commit), err) // a failed commit can look like corruption
	}
	if err != nil {
		return driver.Entry{}, err
	}
	return entry, nil
}

// tryGet reads an entry in a read transaction. Unless isCurrent is true, the caller must wait for commit, if
// that is not nil, and try again in a new transaction.
func (t *transaction) tryGet(
	key string, hash keyHash,
) (entry driver.Entry, commit *pendingCommit, isCurrent bool, err error) {
	s := t.store
	indexed := slot{hash: hash}
	s.mu.RLock()
	change := s.memtable.find(hash)
	if change != nil {
		indexed = *change
	}
	mergeCount := s.header.mergeCount
	if visible := s.findVisibleCommit(t); visible != nil {
		if _, isChanged := visible.changes[hash]; isChanged {
			commit = visible
		}
	}
	isOutdated := s.isOutdated(t)
	s.mu.RUnlock()
	if commit != nil || isOutdated { // the memtable does not match this transaction
		return entry, commit, false, nil
	}

	if staged, err := t.findStagedEntry(key); err != nil || staged.Version != 0 {
		return staged, nil, true, err
	}
	if change == nil {
		indexed.location, err = t.searchIndex(hash, mergeCount)
		if err != nil {
			return entry, nil, true, err
		}
	}
	stored := t.readEntry(key, indexed)
	if stored.Held && !claimtable.IsHeld(&s.claimTable, stored.Entry) {
		if s.isOutdated(t) { // its owner may have just replaced it
			return entry, nil, false, nil
		}
		stored.Held = false
	}
	return t.exportEntry(stored), nil, true, nil
}

// findVisibleCommit returns the pending commit if t sees it, and otherwise nil. The caller holds s.mu.
func (s *Store) findVisibleCommit(t *transaction) *pendingCommit {
	if s.pendingCommit != nil && t.tx.ID() >= s.pendingCommit.txID {
		return s.pendingCommit
	}
	return nil
}

// waitUntilDurable blocks until commit, which may be nil, has finished. It returns ctx.Err() or the store's
// fatal error, if any.
func (s *Store) waitUntilDurable(ctx context.Context, commit *pendingCommit) error {
	if commit != nil {
		select {
		case <-commit.finished:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return s.loadFatalError()
}

func (s *Store) loadFatalError() error {
	if err := s.fatalError.Load(); err != nil {
		return *err
	}
	return nil
}

// Drain implements [driver.Store].
func (s *Store) Drain() {
	s.queue.Drain()
	s.helpers.wait()
}

// HubOf returns the hub that all users of s share.
func HubOf(s *Store) *notify.Hub { return &s.hub }
