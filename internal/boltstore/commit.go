package boltstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/idem/idem/driver"
)

// A writer holds the store's write lock.
type writer struct {
	store      *Store
	onDurable  func() // or nil
	inUserCode bool   // the application's code is running
	isUnlocked bool
}

func (s *Store) lockWriter(ctx context.Context) (*writer, error) {
	select {
	case s.writeLock <- struct{}{}:
		return &writer{store: s}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// unlock releases the write lock, unless it has been released.
func (w *writer) unlock() {
	if !w.isUnlocked {
		w.isUnlocked = true
		<-w.store.writeLock
	}
}

// commit applies the staging log and runs change, in one write transaction. If that changed anything, it commits
// and unlocks; otherwise it rolls back, which costs no sync. If it reaches a corrupt leaf, it runs again after the
// repair.
func (w *writer) commit(change func(*transaction) error) error {
	applyAndChange := func(t *transaction) error {
		if err := t.applyStagingLog(); err != nil {
			return err
		}
		return change(t)
	}
	for {
		err := w.update(applyAndChange, func() {
			w.unlock() // the application's commit handlers, which run next, may use the store
			if w.onDurable != nil {
				w.onDurable()
			}
			w.inUserCode = true
		})
		corruptLeaf, ok := errors.AsType[*corruptLeafError](err)
		if !ok {
			return err
		}
		if err := w.repairLeaf(corruptLeaf); err != nil {
			return err
		}
	}
}

var errNoChange = errors.New("nothing to commit")

// update runs change in one write transaction, and calls afterCommit, unless that is nil, if it commits.
func (w *writer) update(change func(*transaction) error, afterCommit func()) error {
	s := w.store
	var t *transaction
	var syncErr error
	err := s.recoverCorruption(&w.inUserCode, func() error {
		s.idleReaders.closeAll()
		return s.db.Update(func(tx *bolt.Tx) error {
			t = s.newTransaction(tx)
			tx.OnCommit(func() {
				if s.db.NoSync { // the application has set it since Attach
					syncErr = s.db.Sync()
				}
				syncErr = s.finishCommit(t, syncErr)
				if afterCommit != nil {
					afterCommit()
				}
			})
			return t.prepareCommit(change)
		})
	})
	if t == nil || t.tx.DB() != nil {
		s.handleLeakedLocks(err)
	}
	switch {
	case err == nil:
		return syncErr
	case errors.Is(err, errNoChange):
		return nil
	case s.pendingCommit != nil:
		return s.finishCommit(t, err)
	}
	return err
}

// prepareCommit runs change, writes the journal and registers the pending commit, or returns errNoChange.
func (t *transaction) prepareCommit(change func(*transaction) error) error {
	s := t.store
	if baseTxID := int64(t.tx.ID()) - 1; baseTxID < s.durableTxID.Load() {
		return newCommitLostError(baseTxID, s.durableTxID.Load())
	}
	if err := s.identity.Verify(); err != nil {
		return err
	}
	if err := change(t); err != nil {
		return err
	}
	err := errNoChange
	if len(t.changes) > 0 {
		err = t.writeJournal()
	} else if t.mustCommit {
		t.header.serial++
		err = t.writeHeader()
	}
	if err != nil {
		return err
	}
	if s.ownedFile != nil {
		s.db.AllocSize = int(min(max(t.tx.Size()/8, 64<<10), 16<<20)) // by how much the file grows
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pendingCommit = &pendingCommit{t.tx.ID(), t.changes, make(chan struct{})}
	return nil
}

// finishCommit ends the pending commit of t, which is durable if err is nil, and returns the caller's error.
func (s *Store) finishCommit(t *transaction, err error) error {
	if err != nil && s.isRolledBack(err) {
		err = fmt.Errorf("%w: %w", driver.ErrUnavailable, err)
	} else if err != nil {
		err = s.setFatalError(fmt.Errorf("a commit failed and may be partly on disk; reopen the file: %w", err))
	}
	if err == nil && t.leavesNoLog {
		s.staging.markApplied(int64(s.pendingCommit.txID))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.memtable.applyCommit(&s.header, t.writeState)
		s.header = t.header
		s.durableTxID.Store(int64(s.pendingCommit.txID))
	}
	close(s.pendingCommit.finished)
	s.pendingCommit = nil
	return err
}

// isRolledBack reports whether a commit that failed with commitErr has had no effect, as on a full disk.
// After a failed sync, the contents of the disk are unknown.
func (s *Store) isRolledBack(commitErr error) bool {
	pathErr, isPathErr := errors.AsType[*fs.PathError](commitErr)
	isWriteErr := isPathErr && pathErr.Op == "write" || errors.Is(commitErr, bolterrors.ErrMaxSizeReached) ||
		strings.HasPrefix(commitErr.Error(), "file resize error") // bbolt does not wrap this error
	if !isWriteErr {
		return false
	}
	isUnchanged := false
	err := s.view(func(t *transaction) error {
		isUnchanged = t.openTree(headerBucket).Sequence() == s.header.serial
		return nil
	})
	return err == nil && isUnchanged
}
