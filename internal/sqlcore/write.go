package sqlcore

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/batch"
)

const (
	// minWriteBytes is the least size that a write counts for in a batch, which limits a batch to 256
	// writes. Each of them takes a slot in PostgreSQL's lock table, which the whole server shares.
	minWriteBytes = 64 << 10

	// largeWriteBytes is the size above which a swap goes to the queue for large writes.
	largeWriteBytes = 1 << 20
)

// A writeRequest is a swap that waits for its batch.
type writeRequest struct {
	operations OperationList
	result     batchResult
	outcome    Outcome // valid if result.err is nil
}

// A batchResult is the result of one attempt to commit a batch.
type batchResult struct {
	err     error
	wasSent bool // the batch was passed to the database
	sentAt  time.Time
}

// Swap implements [driver.Store].
func (s *Store) Swap(ctx context.Context, writes ...driver.Write) error {
	if len(writes) == 0 {
		return ctx.Err()
	}
	request := &writeRequest{operations: s.buildOperations(writes)}
	byteCount := CountBytes(request.operations)
	weight := max(byteCount, len(writes)*minWriteBytes)
	queue := &s.writes
	if byteCount > largeWriteBytes {
		queue = &s.largeWrites
	}
	isFirstClaim := writes[0].Held && writes[0].Old == 0 // which the caller may have made without a read

	var ambiguousErr error // of an attempt that may have been committed, or may yet be
	var sentAt time.Time   // of the earliest attempt that may have been committed
	err := s.retry(ctx, s.writeRetryTimeout(), func() error {
		if err := queue.Do(ctx, request, weight); err != nil {
			return err
		}
		result := request.result
		if errors.Is(result.err, ErrLockTimeout) {
			queue = &s.isolatedWrites
			weight = batch.MaxBytes
		}
		if ambiguousErr == nil {
			sentAt = result.sentAt
		}
		if result.err != nil && result.wasSent && s.classify(result.err) != ClassBusy {
			ambiguousErr = result.err
		}
		if isFirstClaim && result.wasSent {
			if conflict := s.findConflictingEntry(ctx, writes[0], request); conflict != nil {
				ambiguousErr = nil
				return conflict
			}
		}
		return cmp.Or(result.err, request.outcome.Err())
	})
	if err != nil && ambiguousErr != nil {
		err = s.resolveAmbiguousCommit(ctx, writes, err, ambiguousErr)
	} else {
		err = s.wrapError(ctx, err)
	}
	if err == nil || ambiguousErr != nil {
		s.trackClaims(writes, err == nil, sentAt)
	}
	if isFirstClaim {
		s.statistics.recordKey(err == nil)
	}
	return err
}

// findConflictingEntry returns the entry that another write has stored under the key of claim, or nil. If
// request failed, it reads the key, so that a replay does not wait for whatever blocks claims.
func (s *Store) findConflictingEntry(ctx context.Context, claim driver.Write, request *writeRequest) *driver.Conflict {
	var row Row
	if request.result.err != nil {
		row, _ = s.readRow(ctx, claim.Key, 0) // the zero Row after an error
	} else if request.outcome.ConflictingRow != nil {
		row = *request.outcome.ConflictingRow
		row.Key = claim.Key
		row.Held = s.isHeld(row)
	}
	if row.Version == 0 || row.Version == claim.Version {
		return nil
	}
	entry, err := s.loadFullEntry(ctx, row)
	if err != nil {
		return nil
	}
	return &driver.Conflict{Found: entry}
}

// resolveAmbiguousCommit returns the result of a swap whose last attempt failed with lastErr, after an attempt
// that failed with ambiguousErr and may have been committed. A conflict may then be with that attempt.
func (s *Store) resolveAmbiguousCommit(ctx context.Context, writes []driver.Write, lastErr, ambiguousErr error) error {
	if errors.Is(lastErr, driver.ErrConflict) {
		confirmation := buildConfirmation(writes)
		if len(confirmation) == 0 {
			return lastErr
		}
		if s.confirmCommit(ctx, confirmation) {
			return nil
		}
	}
	return s.newUnconfirmedError(ambiguousErr)
}

// buildConfirmation returns locks that succeed only if the changes of writes are in effect. If the first change is
// a Put, its version is proof enough. A Delete is not, because another caller can have deleted the same entry, and
// nor is a later Put, whose version an outbox can use in several swaps.
func buildConfirmation(writes []driver.Write) (locks OperationList) {
	for _, write := range writes {
		switch {
		case write.Op == driver.Put && len(locks) == 0:
			return buildLock(write.Key, write.Version)
		case write.Op == driver.Put:
			locks = append(locks, buildLock(write.Key, write.Version)...)
		case write.Op == driver.Delete:
			locks = append(locks, buildLock(write.Key, 0)...)
		}
	}
	return locks
}

// confirmCommit reports whether the rows durably have the versions of locks. It commits those, because a read is
// not enough: a commit that was interrupted while it waited for a standby is visible on the primary.
func (s *Store) confirmCommit(ctx context.Context, locks OperationList) (confirmed bool) {
	_ = s.retry(ctx, 0, func() error { // only while the row is locked; writeUnbatched retries connection errors
		outcomes, err := s.writeUnbatched(ctx, locks)
		if err != nil {
			return nil //nolint:nilerr // confirmed stays false
		}
		confirmed = outcomes[0].Err() == nil
		return outcomes[0].Err()
	})
	return confirmed
}

// canWriteInline reports whether a batch can be abandoned promptly until it is taken. SQLite's busy handler
// ignores contexts, and so may the code that opens a connection.
func (s *Store) canWriteInline() bool {
	return !s.dialect.IsEmbedded() && (s.reservation.active.Load() || s.pool.Stats().Idle > 0)
}

func (s *Store) processWrites(ctx context.Context, source connectionSource, take func() []*writeRequest) {
	// While all keys are new, the running reads are about to become claims. Waiting for them saves a commit,
	// and the pool then provides their connection, whose page cache has the pages to be written.
	if s.dialect.IsEmbedded() && s.statistics.areAllKeysNew() {
		s.reads.Drain()
	}
	_ = s.acquireWriteLock(context.Background()) // fails only if the context ends
	outcomes, result := s.commitBatch(ctx, source, func() (lists []OperationList) {
		for _, request := range take() {
			lists = append(lists, request.operations)
		}
		return append(lists, s.buildDueSweep(len(lists))...)
	})
	s.releaseWriteLock()
	if !result.wasSent && s.classify(result.err) == ClassBusy { // the requests stay queued for the next batch
		time.Sleep(rand.N(2 * time.Millisecond))
		return
	}
	for i, request := range take() {
		request.result = result
		if result.err == nil {
			request.outcome = outcomes[i]
		}
	}
}

// commitBatch makes one attempt to commit the lists from take, which it calls once it has a connection and
// the database's lock. The caller must hold the write lock.
func (s *Store) commitBatch(
	ctx context.Context, source connectionSource, take func() []OperationList,
) ([]Outcome, batchResult) {
	session := s.newSession()
	defer session.close()
	err := session.connect(ctx, source)
	if err == nil {
		err = s.dialect.BeginBatch(session)
	}
	if err != nil {
		session.failed = s.classify(err) != ClassBusy
		s.statistics.recordWrite(false)
		return nil, batchResult{err: err}
	}
	lists := take()
	if len(lists) == 0 {
		return nil, batchResult{}
	}
	byteCount := CountBytes(lists...)
	sentAt := time.Now()
	var outcomes []Outcome
	err = session.run(ctx, byteCount, func(ctx context.Context) (err error) {
		outcomes, err = s.dialect.CommitBatch(ctx, session.Conn, lists, s.queryTimeout(byteCount))
		return err
	})
	s.statistics.recordWrite(err == nil)
	if err != nil {
		return nil, batchResult{err: err, wasSent: true, sentAt: sentAt}
	}
	return outcomes, batchResult{wasSent: true, sentAt: sentAt}
}

// writeUnbatched commits lists without queueing. They must be idempotent.
func (s *Store) writeUnbatched(ctx context.Context, lists ...OperationList) (outcomes []Outcome, err error) {
	if err := s.acquireWriteLock(ctx); err != nil {
		return nil, err
	}
	defer s.releaseWriteLock()
	err = s.retry(ctx, readRetryTimeout, func() error {
		var result batchResult
		outcomes, result = s.commitBatch(ctx, preferReserved, func() []OperationList { return lists })
		return result.err
	})
	return outcomes, err
}
