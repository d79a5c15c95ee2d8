package boltstore

import (
	"context"
	"errors"
)

// sweepBatchSize is the number of entries that one Sweep removes. Freeing more pages at once would stall
// other callers.
const sweepBatchSize = 1024

// Sweep implements [driver.Store].
func (s *Store) Sweep(ctx context.Context, now int64) (removed int, err error) {
	if s.isBlockable(ctx) {
		return runUntilDone(ctx, s, func() (int, error) { return s.sweep(ctx, now) })
	}
	return s.sweep(ctx, now)
}

// saveClockCorrection saves the clock's state if the system clock has been set back since it was last saved.
func (s *Store) saveClockCorrection() {
	if !s.clock.WasSetBack() || s.db.IsReadOnly() {
		return
	}
	w, err := s.lockWriter(context.Background())
	if err != nil {
		return
	}
	defer w.unlock()
	_ = w.commit(func(t *transaction) error { // if it fails, replays still work, and the next commit saves the state
		t.mustCommit = true
		return nil
	})
}

func (s *Store) sweep(ctx context.Context, now int64) (removed int, err error) {
	w, err := s.lockWriter(ctx)
	if err != nil {
		return 0, err
	}
	defer w.unlock()
	err = w.commit(func(t *transaction) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		now := min(now, s.clock.Now())
		verified := s.clock.Verified()
		t.mustCommit = verified < now // save the clock's observation, so that a later Sweep can confirm it
		expired, err := t.findExpiredEntries(min(now, verified), sweepBatchSize)
		if err != nil {
			return err
		}
		removed = len(expired)
		return t.deleteExpiredEntries(expired)
	})
	if err != nil {
		return 0, err
	}
	return removed, nil
}

// findIncrementalSweep returns the expired entries that a commit with changeCount changes also removes. It
// removes more than it adds.
func (t *transaction) findIncrementalSweep(changeCount int) ([]storedEntry, error) {
	return t.findExpiredEntries(t.store.clock.Verified(), 2*changeCount+16)
}

// findExpiredEntries returns up to limit committed entries that have expired by now and can be deleted. It
// skips unreadable entries, which must not make every commit fail.
func (t *transaction) findExpiredEntries(now int64, limit int) (expired []storedEntry, err error) {
	for element := range t.openTree(datedBucket).Elements() {
		entry, key, ok := decodeElement(datedBucket, element)
		if !ok {
			continue
		}
		if len(expired) == limit || entry.Expires > now {
			break
		}
		t.setKeyAndSlot(&entry, key, element.Key)
		if indexed, err := t.findLocation(entry.hash); err != nil || indexed != entry.location {
			continue // an outdated page must not delete a key that is in use again
		}
		err := t.validateForDelete(entry, element.Key)
		if _, isRepairable := errors.AsType[*corruptLeafError](err); isRepairable {
			return nil, err
		}
		if err == nil {
			expired = append(expired, entry)
		}
	}
	return expired, nil
}

func (t *transaction) validateForDelete(entry storedEntry, address []byte) error {
	err := t.validateForWrite(datedBucket, address)
	if err == nil && entry.isLarge {
		return t.validateForWrite(largeBucket, entry.hash.toBytes())
	}
	return err
}

// deleteExpiredEntries deletes the entries, except those that this transaction has already replaced.
func (t *transaction) deleteExpiredEntries(expired []storedEntry) error {
	for _, entry := range expired {
		if _, isReplaced := t.changes[entry.hash]; isReplaced {
			continue
		}
		if err := t.deleteEntryAndData(entry); err != nil {
			return err
		}
	}
	return nil
}
