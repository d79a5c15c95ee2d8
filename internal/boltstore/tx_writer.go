package boltstore

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"weak"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/boltfile"
	"github.com/idem/idem/internal/claimtable"
)

// The size of the staging log from which the store applies it without waiting for its next write. This bounds
// the cost of indexing the log, and the memory for that.
const (
	maxStagedRecords = 256
	maxStagedBytes   = 1 << 20
)

var (
	errTxClosed   = fmt.Errorf("%w: tx has been committed or rolled back; expected an open one", driver.ErrPermanent)
	errTxReadOnly = fmt.Errorf("%w: tx is read-only; expected a write transaction", driver.ErrPermanent)
	errTxOtherDB  = fmt.Errorf("%w: tx belongs to another *bolt.DB; expected the store's", driver.ErrPermanent)
	errEffectKey  = fmt.Errorf("%w: the key is that of the DoTx call in progress; expected another",
		driver.ErrPermanent)
	errNotPinnedPut = fmt.Errorf("%w: expected only a Check or the Put of a pinned entry", driver.ErrPermanent)
)

// A stagingTx is the state of [driver.TxWriter] for one bbolt write transaction.
type stagingTx struct {
	committed *transaction            // reads the commit on which the transaction is based
	entries   map[string]driver.Entry // that the transaction has written, by key

	// In a transaction of the application, the size of the staging log, including its committed records:
	recordCount uint64
	byteCount   int
}

// GetInTx implements [driver.TxWriter].
func (s *Store) GetInTx(_ context.Context, tx *bolt.Tx, key string) (entry driver.Entry, err error) {
	err = s.runInTx(tx, func(staging *stagingTx) (err error) {
		entry, err = staging.findEntry(key)
		return err
	})
	return entry, err
}

// SwapInTx implements [driver.TxWriter]. tx holds bbolt's writer lock, and every later write of the store
// applies the staging log first, so the preconditions still hold when the writes are applied.
func (s *Store) SwapInTx(ctx context.Context, tx *bolt.Tx, writes ...driver.Write) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return s.runInTx(tx, func(staging *stagingTx) error {
		for _, write := range writes {
			if err := staging.checkWrite(write); err != nil {
				return err
			}
		}
		for _, write := range writes {
			if write.Op != driver.Put {
				continue
			}
			if err := staging.putEntry(write.Entry); err != nil {
				return err
			}
		}
		return nil
	})
}

// NextSequence implements [driver.TxWriter].
func (s *Store) NextSequence(_ context.Context, tx *bolt.Tx) (int64, error) {
	var number uint64
	err := s.runInTx(tx, func(*stagingTx) error {
		counter, err := tx.CreateBucketIfNotExists(sequenceBucketName)
		if err != nil {
			return err
		}
		number, err = counter.NextSequence()
		return err
	})
	return int64(number), err
}

// runInTx validates tx, and calls operation with its state.
func (s *Store) runInTx(tx *bolt.Tx, operation func(*stagingTx) error) error {
	switch {
	case tx.DB() == nil:
		return errTxClosed
	case tx.DB() != s.db:
		return errTxOtherDB
	case !tx.Writable():
		return errTxReadOnly
	}
	return s.recoverCorruption(nil, func() error {
		staging, err := s.openStagingTx(tx)
		if err != nil {
			return err
		}
		return operation(staging)
	})
}

// openStagingTx returns the state of tx, which it creates on first use.
func (s *Store) openStagingTx(tx *bolt.Tx) (*stagingTx, error) {
	if t := s.effectTx; t != nil {
		if t.effectState == nil {
			t.effectState = s.newStagingTx(tx)
		}
		return t.effectState, nil
	}
	if staging := s.applicationTx.Value(); staging != nil && staging.committed.tx == tx {
		return staging, nil
	}
	// The store's last commit releases bbolt's lock before it updates the memtable. No other can follow during tx.
	s.mu.RLock()
	commit := s.pendingCommit
	s.mu.RUnlock()
	if err := s.waitUntilDurable(context.Background(), commit); err != nil {
		return nil, err
	}
	txID := int64(tx.ID())
	if durableTxID := s.durableTxID.Load(); txID-1 < durableTxID {
		return nil, newCommitLostError(txID-1, durableTxID)
	}
	if err := s.identity.Verify(); err != nil {
		return nil, err
	}
	staging := s.newStagingTx(tx)
	index, err := staging.committed.loadStagingIndex()
	if err != nil {
		return nil, err
	}
	staging.recordCount = index.recordCount
	staging.byteCount = index.byteCount
	s.applicationTx = weak.Make(staging)
	tx.OnCommit(func() { s.finishStagedCommit(txID, staging) })
	return staging, nil
}

func (s *Store) newStagingTx(tx *bolt.Tx) *stagingTx {
	committed := &transaction{tx: tx, store: s, snapshot: boltfile.MapSnapshot(tx)}
	committed.appliedTxID = s.staging.appliedTxID.Load()
	return &stagingTx{committed: committed, entries: make(map[string]driver.Entry)}
}

// finishStagedCommit is the commit handler of a transaction of the application.
func (s *Store) finishStagedCommit(txID int64, staging *stagingTx) {
	if s.db.NoSync && s.syncStagedCommit() != nil { // the application has set it since Attach
		return
	}
	s.staging.syncedTxID.Store(txID)
	if staging.recordCount < maxStagedRecords && staging.byteCount < maxStagedBytes {
		return
	}
	if !s.staging.isApplyQueued.CompareAndSwap(false, true) {
		return
	}
	done := make(chan struct{})
	s.helpers.abandon(done)
	go func() {
		defer close(done)
		defer s.staging.isApplyQueued.Store(false)
		_ = s.Swap(context.Background()) // after an error the log remains, and the next write reports the cause
	}()
}

// syncStagedCommit syncs the file. A failure is fatal, because the contents of the disk are then unknown.
func (s *Store) syncStagedCommit() error {
	if err := s.db.Sync(); err != nil {
		return s.setFatalError(fmt.Errorf("a sync failed, so a commit may be partly on disk; reopen the file: %w", err))
	}
	return nil
}

// findEntry returns the entry under key as the transaction sees it.
func (s *stagingTx) findEntry(key string) (driver.Entry, error) {
	if entry, isWritten := s.entries[key]; isWritten {
		return entry, nil
	}
	t := s.committed
	if staged, err := t.findStagedEntry(key); err != nil || staged.Version != 0 {
		return staged, err
	}
	stored, err := t.findEntry(key)
	if err != nil {
		return driver.Entry{}, err
	}
	stored.Held = claimtable.IsHeld(&t.store.claimTable, stored.Entry)
	return t.exportEntry(stored), nil
}

// checkWrite returns nil if write is supported and its precondition holds.
func (s *stagingTx) checkWrite(write driver.Write) error {
	if write.Op == driver.Delete || write.Expires != driver.Pinned || write.Held || write.Unpin != "" {
		return errNotPinnedPut
	}
	store := s.committed.store
	if t := store.effectTx; t != nil && write.Key == t.effectKey {
		return errEffectKey
	}
	current, err := s.findEntry(write.Key)
	if err == nil && !claimtable.CheckPrecondition(&store.claimTable, write, current) {
		return driver.ErrConflict
	}
	return err
}

// putEntry adds entry to the transaction. SwapTx applies the entries before it commits, so they need no log.
func (s *stagingTx) putEntry(entry driver.Entry) error {
	s.entries[entry.Key] = entry
	t := s.committed
	if t.store.effectTx != nil {
		return nil
	}
	t.store.staging.stagedTxID.Store(int64(t.tx.ID()))
	log, err := t.tx.CreateBucketIfNotExists(stagingBucketName)
	if err != nil {
		return err
	}
	log.FillPercent = 1 // it is only appended to
	s.recordCount, err = log.NextSequence()
	if err != nil {
		return err
	}
	address := encodeNumberKey(s.recordCount)
	value := appendChecksum(address, (&storedEntry{Entry: entry}).encode())
	s.byteCount += len(value)
	return log.Put(address, value)
}

// runEffect calls the effect of the SwapTx for key.
func (t *transaction) runEffect(key string, effect txEffect) driver.Commit {
	t.effectKey = key
	t.store.effectTx = t
	defer func() { t.store.effectTx = nil }()
	return effect(t.tx)
}

// applyEffectWrites stores the entries that the effect has written, in key order.
func (t *transaction) applyEffectWrites() error {
	if t.effectState == nil {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(t.effectState.entries)) {
		if err := t.overwriteEntry(t.effectState.entries[key]); err != nil {
			return err
		}
	}
	return nil
}
