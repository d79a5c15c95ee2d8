package boltstore

import (
	"cmp"
	"context"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/claimtable"
)

// A swapRequest is one call of Swap in a batch.
type swapRequest struct {
	writes []driver.Write
	err    error
}

// Swap implements [driver.Store].
func (s *Store) Swap(ctx context.Context, writes ...driver.Write) error {
	request := &swapRequest{writes: writes}
	size := 0
	for i := range writes {
		size += len(writes[i].Data)
	}
	if err := s.queue.Do(ctx, request, size); err != nil {
		return err
	}
	return request.err
}

// commitBatch applies a batch of requests in one commit. A conflict with an earlier request of the batch is
// real only if the commit succeeds, so the commit's error takes precedence.
func (s *Store) commitBatch(_ context.Context, takeBatch func() []*swapRequest) {
	w, _ := s.lockWriter(context.Background())
	defer w.unlock()
	err := w.commit(func(t *transaction) error { return t.applyBatch(takeBatch()) })
	for _, request := range takeBatch() {
		request.err = cmp.Or(err, request.err)
	}
}

func (t *transaction) applyBatch(requests []*swapRequest) error {
	for _, request := range requests {
		var current []storedEntry
		current, request.err = t.checkPreconditions(request.writes)
		if request.err != nil {
			continue
		}
		if err := t.applyWrites(request.writes, current); err != nil {
			return err
		}
	}
	if len(t.changes) == 0 {
		return nil
	}
	expired, err := t.findIncrementalSweep(len(t.changes))
	if err != nil {
		return err
	}
	return t.deleteExpiredEntries(expired)
}

// checkPreconditions returns the current entry for each write, if all preconditions hold. The next call
// overwrites the result.
func (t *transaction) checkPreconditions(writes []driver.Write) ([]storedEntry, error) {
	t.checkedEntries = t.checkedEntries[:0]
	for _, write := range writes {
		current, err := t.findEntry(write.Key)
		if err != nil {
			return nil, err
		}
		if !claimtable.CheckPrecondition(&t.store.claimTable, write, current.Entry) {
			return nil, driver.ErrConflict
		}
		t.checkedEntries = append(t.checkedEntries, current)
	}
	return t.checkedEntries, nil
}

func (t *transaction) applyWrites(writes []driver.Write, current []storedEntry) (err error) {
	for i, write := range writes {
		switch write.Op {
		case driver.Put:
			err = t.replaceEntry(current[i], write.Entry)
		case driver.Delete:
			err = t.deleteEntryAndData(current[i])
		}
		if err != nil {
			return err
		}
	}
	for _, write := range writes {
		if write.Op == driver.Put && write.Unpin != "" {
			if err := t.unpinEntries(write); err != nil {
				return err
			}
		}
	}
	return nil
}

type txEffect = func(*bolt.Tx) driver.Commit

// SwapTx implements [driver.TxStore].
func (s *Store) SwapTx(ctx context.Context, checks []driver.Write, effect func(*bolt.Tx) driver.Commit) error {
	if s.isBlockable(ctx) {
		return s.swapTxUntilDone(ctx, checks, effect)
	}
	return s.swapTx(ctx, checks, effect, nil)
}

// swapTx is SwapTx on the current goroutine. It calls onDurable, unless that is nil, after a commit.
func (s *Store) swapTx(ctx context.Context, checks []driver.Write, effect txEffect, onDurable func()) error {
	w, err := s.lockWriter(ctx)
	if err != nil {
		return err
	}
	defer w.unlock()
	w.onDurable = onDurable
	var result driver.Commit
	hasRun := false
	change := func(t *transaction) error {
		if hasRun && result.Effect {
			return errEffectRolledBack
		}
		current, err := t.checkPreconditions(checks)
		if err != nil {
			return err
		}
		expired, err := t.findIncrementalSweep(1) // before the effect, since it may need a repair
		if err != nil {
			return err
		}
		if !hasRun {
			hasRun = true
			w.inUserCode = true
			result = t.runEffect(checks[0].Key, effect)
			w.inUserCode = false
			if !result.Effect {
				return errNoChange
			}
			if err := t.applyEffectWrites(); err != nil {
				return err
			}
		}
		if err := t.replaceEntry(current[0], result.Entry); err != nil {
			return err
		}
		return t.deleteExpiredEntries(expired)
	}
	if err := w.commit(change); err != nil || result.Effect || result.Entry.Version == 0 {
		return err
	}
	return w.commit(change) // the entry alone; the write lock has been held since the rollback
}
