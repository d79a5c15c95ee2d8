package sqlcore

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/idem/idem/driver"
)

var (
	errCommittedByEffect = errors.New("fn committed the transaction; leave Commit and Rollback to DoTx")
	errEndedDuringEffect = errors.New("transaction ended while fn was running; " +
		"fn must not end it or ignore the error of a statement")
	errAutocommitted = errors.New("transaction was rolled back while fn was running, and later statements of fn " +
		"may have been committed; fn must return when a statement fails")
)

// SwapTx is [driver.TxStore.SwapTx], except that effect receives the connection of the transaction.
//
// It writes the claim inside the transaction, before effect. No other caller sees that claim, but it locks the
// key, and it leaves the key in doubt if effect commits the transaction.
func (s *Store) SwapTx(ctx context.Context, checks []driver.Write, effect func(Conn) driver.Commit) (err error) {
	writes := slices.Clone(checks)
	writes[0].Op = driver.Put
	writes[0].Held = false
	claim := writes[0]

	unlockKey, err := s.lockKey(ctx, claim)
	if err != nil {
		return s.wrapError(ctx, err)
	}
	defer unlockKey()
	// Inside the transaction, the sweep's rows would stay locked while effect runs.
	if sweep := s.buildDueSweep(1); sweep != nil {
		_, _ = s.writeUnbatched(ctx, sweep...) // the next sweep removes what this one does not
	}
	session, tx, err := s.beginTransaction(ctx, s.buildOperations(writes))
	if err != nil {
		return s.wrapError(ctx, err)
	}

	defer tx.Unlock()
	var commit driver.Commit // stays zero if effect panics
	s.effectCount.Add(1)
	defer func() {
		mayHaveAutocommitted, endErr := s.endTransaction(session, tx, commit)
		s.effectCount.Add(-1)
		if endErr != nil {
			err = s.recoverTransaction(context.WithoutCancel(ctx), claim, commit, mayHaveAutocommitted, endErr)
		}
	}()
	commit = effect(session.Conn)
	return nil
}

// lockKey waits, without a connection, until no other SwapTx of this store has the key of claim. It returns
// [driver.ErrConflict] if one that it waited for has changed the key.
func (s *Store) lockKey(ctx context.Context, claim driver.Write) (unlock func(), err error) {
	done := make(chan struct{})
	for {
		otherDone, isLocked := s.txKeys.LoadOrStore(claim.Key, done)
		if !isLocked {
			return func() {
				s.txKeys.Delete(claim.Key)
				close(done)
			}, nil
		}
		select {
		case <-otherDone.(chan struct{}):
		case <-ctx.Done():
		}
		row, err := s.readRow(ctx, claim.Key, readRetryTimeout)
		if err != nil {
			return nil, err
		}
		if row.Version != claim.Old {
			return nil, driver.ErrConflict
		}
	}
}

// beginTransaction takes the write lock, begins a transaction and applies claim. Unless it fails, the caller
// must call endTransaction.
func (s *Store) beginTransaction(ctx context.Context, claim OperationList) (*Session, Transaction, error) {
	if err := s.acquireWriteLock(ctx); err != nil {
		return nil, nil, err
	}
	var session *Session
	var tx Transaction
	err := s.retry(ctx, readRetryTimeout, func() (err error) {
		session = s.newSession()
		tx, err = session.begin(ctx, claim)
		if err != nil {
			session.close()
		}
		return err
	})
	if err != nil {
		s.releaseWriteLock()
		return nil, nil, err
	}
	return session, tx, nil
}

func (s *Session) begin(ctx context.Context, claim OperationList) (Transaction, error) {
	if err := s.connect(ctx, poolOnly); err != nil {
		return nil, err
	}
	tx := s.store.dialect.NewTransaction(s)
	return tx, s.run(ctx, 0, func(ctx context.Context) error {
		outcome, err := tx.Begin(ctx, claim)
		if err != nil {
			return err
		}
		return outcome.Err()
	})
}

// endTransaction ends tx as commit specifies, closes session and releases the write lock.
func (s *Store) endTransaction(
	session *Session, tx Transaction, commit driver.Commit,
) (mayHaveAutocommitted bool, err error) {
	defer s.releaseWriteLock()
	err = session.run(context.Background(), len(commit.Entry.Data), func(ctx context.Context) error {
		if err := tx.EndEffect(ctx, commit.Effect); err != nil {
			return fmt.Errorf("%w: %w", errEndedDuringEffect, err)
		}
		if commit.Entry.Version == 0 {
			return nil
		}
		// If renewals are overdue, this transaction has had the connection or the lock that they need.
		_, renewals := s.buildRenewals(s.leases.copyMembers(), s.leaseDuration/2)
		return tx.Commit(ctx, commit.Entry, renewals)
	})
	session.close()
	return tx.Close(), err
}

// recoverTransaction returns the result of a SwapTx whose transaction failed to end with endErr: either it
// had already ended during the effect, or the reply to its commit was lost.
func (s *Store) recoverTransaction(
	ctx context.Context, claim driver.Write, commit driver.Commit, mayHaveAutocommitted bool, endErr error,
) error {
	row, readErr := s.readRow(ctx, claim.Key, readRetryTimeout)
	isClaimCommitted := readErr == nil && row.Version == claim.Version
	isEntryVisible := readErr == nil && row.Version == commit.Entry.Version
	switch {
	case isClaimCommitted && commit.Effect:
		return s.Swap(ctx, driver.Write{Entry: commit.Entry, Op: driver.Put, Old: claim.Version})
	case isClaimCommitted:
		return errCommittedByEffect
	case mayHaveAutocommitted:
		// The claim was rolled back. Storing it again leaves the key in doubt, so that no retry repeats the writes.
		if err := s.Swap(ctx, claim); err != nil {
			return fmt.Errorf("%w; the key could not be marked as in doubt: %s", errAutocommitted, err.Error())
		}
		return errAutocommitted
	case commit.Entry.Version == 0 && (readErr == nil || !errors.Is(endErr, ErrTxDone)):
		return nil
	case isEntryVisible && s.confirmCommit(ctx, buildLock(claim.Key, row.Version)):
		return nil
	}
	return s.newUnconfirmedError(endErr)
}
