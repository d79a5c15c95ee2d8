package boltstore

import (
	"errors"
	"fmt"
	"runtime/debug"
	"sync"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/boltfile"
)

// view runs read in a read transaction. read must be short, because it blocks a commit that remaps the
// file, and that blocks every other transaction.
func (s *Store) view(read func(*transaction) error) error {
	hasBegun := false
	err := s.recoverCorruption(nil, func() error {
		durableTxID := s.durableTxID.Load()
		t := s.idleReaders.take()
		if t == nil {
			appliedTxID := s.staging.appliedTxID.Load() // before the transaction begins
			tx, err := s.db.Begin(false)
			if err != nil {
				return err
			}
			s.viewBeginCount.Add(1)
			t = s.newTransaction(tx)
			t.appliedTxID = appliedTxID
			if int64(tx.ID()) < durableTxID {
				hasBegun = true
				defer t.endView()
				return newCommitLostError(int64(tx.ID()), durableTxID)
			}
		}
		hasBegun = true
		defer s.idleReaders.release(t)
		return read(t)
	})
	if !hasBegun {
		s.handleLeakedLocks(err)
	}
	return err
}

func (t *transaction) endView() {
	t.store.viewEndCount.Add(1)
	_ = t.tx.Rollback() // it fails only if the transaction is closed
}

// newCommitLostError reports that bbolt has fallen back to the previous commit, which it does silently if
// the newer meta page is corrupt.
func newCommitLostError(txID, durableTxID int64) error {
	return boltfile.NewCorruptionError(
		"transaction ID %d is lower than the last durable transaction ID %d", txID, durableTxID)
}

// isOutdated reports whether a commit has become durable since t began.
func (s *Store) isOutdated(t *transaction) bool { return int64(t.tx.ID()) < s.durableTxID.Load() }

// idleReaders keeps read transactions open between commits, which saves beginning one and opening its
// buckets for each lookup. An open one would block a commit that remaps the file, so they are kept only if
// the store is the file's only writer.
type idleReaders struct {
	mu           sync.Mutex
	transactions []*transaction
}

// take returns an idle transaction, or nil.
func (r *idleReaders) take() *transaction {
	r.mu.Lock()
	defer r.mu.Unlock()
	last := len(r.transactions) - 1
	if last < 0 {
		return nil
	}
	t := r.transactions[last]
	r.transactions = r.transactions[:last]
	return t
}

// release makes t idle, or closes it.
func (r *idleReaders) release(t *transaction) {
	r.mu.Lock()
	isReusable := t.store.ownedFile != nil && len(t.store.writeLock) == 0 && !t.store.isOutdated(t)
	if isReusable {
		r.transactions = append(r.transactions, t)
	}
	r.mu.Unlock()
	if !isReusable {
		t.endView()
	}
}

// closeAll closes the idle transactions. The caller holds the write lock, or is closing the file.
func (r *idleReaders) closeAll() {
	for t := r.take(); t != nil; t = r.take() {
		t.endView()
	}
}

// recoverCorruption calls fn, and returns the panics and memory faults that a corrupt file causes as
// errors. While *inUserCode is true, a panic is the application's and is not recovered.
func (s *Store) recoverCorruption(inUserCode *bool, fn func() error) (err error) {
	if err := s.loadFatalError(); err != nil {
		return err
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if inUserCode != nil && *inUserCode {
			return
		}
		if value := recover(); value != nil {
			err = boltfile.NewCorruptionError("%.200s", fmt.Sprint(value))
		}
	}()
	return fn()
}

// handleLeakedLocks makes err fatal if it is a recovered panic. The caller has found that bbolt did not
// finish beginning or ending a transaction, so it may still hold its locks.
func (s *Store) handleLeakedLocks(err error) {
	if errors.Is(err, driver.ErrCorrupt) && s.loadFatalError() == nil {
		s.locksLeaked.Store(true)
		_ = s.setFatalError(err)
	}
}
