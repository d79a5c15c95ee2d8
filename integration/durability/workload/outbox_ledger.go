package workload

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/outbox"
)

// The further violations that a [Ledger] detects in an [OutboxLoad].
var (
	ErrOperationLost = errors.New("an acknowledged change to an operation was lost")
	ErrOutOfOrder    = errors.New("an effect overtook its predecessor")
	ErrNotDrained    = errors.New("an operation is unfinished after Drain")
)

// drainTimeout turns a Drain or a Wait that never returns into an error.
const drainTimeout = time.Minute

// An outboxHistory is the part of a [Ledger] that holds the events of an [OutboxLoad].
type outboxHistory struct {
	hasStarted     bool
	enqueuedCounts [ProducerCount]int // by producer: the number of acknowledged operations
	lastPerformed  [ProducerCount]int // by producer: the highest operation that had its effect
	performed      map[int]string     // by operation: the result of its effect
	acknowledged   map[int]idem.State // by operation: the terminal state that Wait or Cancel has reported
}

func (h outboxHistory) clone() outboxHistory {
	h.performed = maps.Clone(h.performed)
	h.acknowledged = maps.Clone(h.acknowledged)
	return h
}

func formatOperationName(operation int) string { return fmt.Sprint("operation ", operation) }

func (l *Ledger) recordOperationEvent(event Event) {
	history := &l.outbox
	operation := event.Job
	producer := operation % ProducerCount
	result, isPerformed := history.performed[operation]
	switch event.Kind {
	case OutboxStarted:
		history.hasStarted = true
	case OperationEnqueued:
		history.enqueuedCounts[producer] = operation/ProducerCount + 1
	case OperationPerformed:
		if isPerformed {
			l.addViolation(ErrRepeated, formatOperationName(operation))
		}
		if hasOrderingKey(operation) && operation < history.lastPerformed[producer] {
			l.addViolation(ErrOutOfOrder, formatOperationName(history.lastPerformed[producer]))
		}
		history.performed[operation] = event.Text
		history.lastPerformed[producer] = max(history.lastPerformed[producer], operation)
	case OperationCanceled:
		history.acknowledged[operation] = idem.Failed
	case OperationReturned:
		if result != event.Text {
			l.addViolation(ErrChanged, formatOperationName(operation))
		}
		history.acknowledged[operation] = idem.Done
	}
}

// NextOperations returns the first operation of each producer that has not been acknowledged.
func (l *Ledger) NextOperations() (next [ProducerCount]int) {
	for producer, count := range l.outbox.enqueuedCounts {
		next[producer] = producer + count*ProducerCount
	}
	return next
}

// OperationEffects returns the result of each operation's effect.
func (l *Ledger) OperationEffects() map[int]string { return maps.Clone(l.outbox.performed) }

// CanceledCount returns the number of operations for which Cancel has returned nil.
func (l *Ledger) CanceledCount() (count int) {
	for _, state := range l.outbox.acknowledged {
		if state == idem.Failed {
			count++
		}
	}
	return count
}

// verifyOutbox checks that db has what was acknowledged. It then resumes the producers for at least one more
// operation each, drains the outbox, and checks every outcome. It does nothing if no OutboxLoad has run.
func (l *Ledger) verifyOutbox(ctx context.Context, db *idem.DB) error {
	if !l.outbox.hasStarted {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, drainTimeout)
	defer cancel()
	load := OutboxLoad{DB: db, OnEvent: l.Record, EarlierEffects: l.OperationEffects()}
	next := l.NextOperations()
	end := slices.Max(next[:]) + ProducerCount
	for operation := range end {
		if err := l.verifyRecovered(ctx, load, operation, operation < next[operation%ProducerCount]); err != nil {
			return fmt.Errorf("%s: %w", formatOperationName(operation), err)
		}
	}
	if err := load.Run(ctx, next, end); err != nil {
		return err
	}
	box, err := load.newOutbox()
	if err != nil {
		return err
	}
	for item, err := range box.List(ctx) {
		return fmt.Errorf("%w: %+v", errors.Join(ErrNotDrained, err), item)
	}
	for operation := range end {
		result, err := box.Wait(ctx, load.key(operation))
		expected, isPerformed := l.outbox.performed[operation]
		isCanceled := errors.Is(err, outbox.ErrCanceled) && isToBeCanceled(operation)
		if isCanceled == isPerformed || isPerformed && result != expected {
			return errors.Join(err, fmt.Errorf("%w: %s returned %q; its effect returned %q",
				ErrChanged, formatOperationName(operation), result, expected))
		}
	}
	return nil
}

// verifyRecovered checks the record of operation before any worker has run.
func (l *Ledger) verifyRecovered(ctx context.Context, load OutboxLoad, operation int, isEnqueued bool) error {
	record, err := load.key(operation).Lookup(ctx)
	exists := err == nil
	if !exists && !errors.Is(err, idem.ErrNotFound) {
		return err
	}
	expectedState, isTerminal := l.outbox.acknowledged[operation]
	if isEnqueued && !exists || isTerminal && record.State != expectedState {
		return fmt.Errorf("%w: its state is %v", ErrOperationLost, record.State)
	}
	if isEnqueuedInTx(operation) {
		if _, err := load.txKey(operation).Lookup(ctx); exists != (err == nil) {
			return errors.Join(ErrNotAtomic, err)
		}
	}
	return nil
}
