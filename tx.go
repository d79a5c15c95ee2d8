package idem

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/storechain"
)

// DoTx is [Do] for an effect inside the store's own database. fn's writes and the record are committed
// atomically, so the effect happens exactly once and is never in doubt, even across a crash.
//
// Tx is inferred from fn, and must be the store's transaction type: *bolt.Tx for a [BoltStore], *sql.Tx
// for package sqlstore, pgx.Tx for module idempgx, or that of any [driver.TxStore]. With another store,
// DoTx returns [ErrInvalid].
//
// An error, or a result that cannot be stored, rolls everything back and returns [ErrNotDone]. A panic
// also rolls back, and continues. [Final] rolls the writes back and stores the failure. A failed commit
// returns [ErrNotSaved]; retry to find out whether it took effect.
//
// fn must leave Commit and Rollback to DoTx. On bbolt and SQLite all other writers wait for it, so keep it
// short. Another call on the same store inside fn returns [ErrInvalid].
func DoTx[T, Tx any](
	ctx context.Context, key Key, fingerprint any, fn func(context.Context, Tx) (T, error), opts ...Option,
) (T, error) {
	result := new(resultOf[T])
	c := &call{key: key, result: result, isTx: true}
	var currentTx Tx
	if fn != nil {
		result.fn = func(ctx context.Context) (T, error) { return fn(ctx, currentTx) }
	}
	if !key.isZero() {
		c.swapTx = bindSwapTx(key.scope.db.store, &currentTx)
	}
	c.txType = reflect.TypeFor[Tx]()
	return result.selectReturnValue(c.run(ctx, fingerprint, opts))
}

// A swapTxFunc is [driver.TxStore.SwapTx] without the transaction's type.
type swapTxFunc func(ctx context.Context, checks []driver.Write, effect func() driver.Commit) error

// bindSwapTx returns the SwapTx of store, which sets *currentTx before it calls effect. It returns nil if
// store has no transactions of type Tx.
func bindSwapTx[Tx any](store Store, currentTx *Tx) swapTxFunc {
	txStore, ok := storechain.Find[driver.TxStore[Tx]](store)
	if !ok {
		return nil
	}
	return func(ctx context.Context, checks []driver.Write, effect func() driver.Commit) error {
		return txStore.SwapTx(ctx, checks, func(tx Tx) driver.Commit {
			*currentTx = tx
			return effect()
		})
	}
}

// validateTx rejects a DoTx whose transaction type is not the store's.
func (c *call) validateTx() error {
	if !c.isTx || c.swapTx != nil {
		return nil
	}
	return &keyError{
		key: c.key, kind: ErrInvalid,
		reason: fmt.Sprintf("store %T has no transactions of type %v", c.db.store, c.txType),
		advice: "fn takes a *bolt.Tx on a bbolt store and a *sql.Tx on an SQL store, " +
			"and a wrapper of a store needs an Unwrap method",
	}
}

// executeInTx is execute for DoTx: it runs fn and stores its outcome in one transaction. A non-terminal
// outcome is rolled back, so it is certain that nothing happened.
func (c *call) executeInTx(ctx context.Context, claim *claim) (finished bool, err error) {
	checks := claim.buildWrites()
	checks[0].Op = driver.Check
	var result outcome
	started := false
	err = c.swapTx(ctx, checks, func() driver.Commit {
		started = c.canStart(ctx, claim)
		if !started {
			return driver.Commit{}
		}
		c.event.Outcome = eventOutcomes[ErrNotDone] // reported if fn panics
		result = c.invoke(ctx, claim)
		if !result.state.isTerminal() {
			return driver.Commit{}
		}
		write, _ := claim.buildCompletionWrite(result, claim.version, nil)
		return driver.Commit{Entry: write.Entry, Effect: result.state == Done}
	})
	switch {
	case started:
		return true, c.buildTxError(claim, result, err)
	case err != nil:
		return false, c.handleClaimFailure(ctx, err)
	}
	return false, nil
}

// buildTxError returns the caller's error, after fn ended with result and SwapTx with swapErr.
func (c *call) buildTxError(claim *claim, result outcome, swapErr error) error {
	switch {
	case errors.Is(swapErr, driver.ErrConflict):
		return &keyError{
			key: c.key, kind: ErrStale, retryable: true, advice: "retry to get the result",
			reason: "another call took over the key or its flow, so the transaction was rolled back",
		}
	case result.state.isTerminal() && swapErr == nil:
		return c.buildError(claim, result)
	case result.state.isTerminal():
		return c.buildNotSavedError(claim, result, swapErr)
	case swapErr != nil: // fn committed writes itself
		return c.buildInDoubtError(&claim.record, swapErr.Error(), result.err)
	}
	return c.buildError(claim, preserveInDoubt(rollBackOutcome(result), claim.isRerun()))
}
