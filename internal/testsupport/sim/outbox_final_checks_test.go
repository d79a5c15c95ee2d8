package sim

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/queue"
	"github.com/idem/idem/outbox"
)

// drainTimeout is much longer than any backoff, so Drain exceeds it only if it makes no progress.
const drainTimeout = 10 * time.Minute

// runFinalChecks ends the faults, and checks that the real workers and then an operator finish every operation.
func (s *outboxSimulation[Tx]) runFinalChecks() error {
	m := s.outboxModel
	s.resumeAll(func(suspended *suspension) move { return suspended.moves[0] })
	hadInterruption := s.hadInterruption
	s.restartProcess() // ends the direct calls that wait for their turn
	s.advanceClock(time.Until(m.runAt))

	box := s.openOutbox(m.observer)
	s.drainWithTwoWorkers(box)
	needingAttention := s.listNeedingAttention(box)
	for _, item := range needingAttention {
		m.checkAttention(item, hadInterruption)
	}
	m.checkProgress(needingAttention)

	// Each round ends at least one operation or step.
	for round := 0; len(needingAttention) > 0 && round < len(m.operations)*len(stepNames); round++ {
		for _, item := range needingAttention {
			s.resolveOperation(context.Background(), item.Record.Key, item.Input.Name, returnNotDone)
		}
		m.checkError(context.Background(), box.RetryNow(context.Background()))
		s.drainWithTwoWorkers(box)
		needingAttention = s.listNeedingAttention(box)
	}
	s.checkOutcomes(box)
	s.checkNothingIsLeft()
	return m.violation
}

// drainWithTwoWorkers calls Drain while another outbox, on a DB of its own, is in Run.
func (s *outboxSimulation[Tx]) drainWithTwoWorkers(box *outbox.Outbox[operationSpec, result]) {
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	other := s.openOutbox(s.openUnscheduledScope())
	running.Go(func() { s.outboxModel.checkError(ctx, other.Run(ctx)) })
	s.outboxModel.checkError(ctx, box.Drain(ctx))
}

type listedOperation = outbox.Item[operationSpec]

func (s *outboxSimulation[Tx]) listNeedingAttention(box *outbox.Outbox[operationSpec, result]) []listedOperation {
	var items []listedOperation
	for item, err := range box.List(context.Background()) {
		s.outboxModel.checkError(context.Background(), err)
		if item.Attention != nil {
			items = append(items, item)
		}
	}
	return items
}

// checkAttention checks that something in the schedule explains why item needs attention.
func (m *outboxModel) checkAttention(item listedOperation, hadInterruption bool) {
	m.markReached("an operation that needs attention", true)
	// An interruption can separate the write of a step's outcome from the one that requeues its flow.
	isInDoubt := m.isInDoubt(item.Input.Name) || m.settings.isFlow && hadInterruption
	needsResolve := isInDoubt && m.settings.recovery == recoverByOperator
	if !needsResolve && m.settings.maxAttempts == 0 {
		m.reportViolation("11: %s needs attention without a cause: %v", item.Input.Name, item.Attention)
	}
}

// checkProgress checks that only the operations that need attention keep any from being terminal.
func (m *outboxModel) checkProgress(needingAttention []listedOperation) {
	for _, operation := range m.operations {
		spec := operation.spec
		isBlocked := slices.ContainsFunc(needingAttention, func(item listedOperation) bool {
			isSuccessor := slices.Contains(m.findOperation(item.Input.Name).predecessors, spec.Name)
			return item.Input.Name == spec.Name || spec.Group != "" && item.Input.Group == spec.Group && !isSuccessor
		})
		if operation.isAcknowledged && !isBlocked && !m.isTerminal(spec.Name) {
			m.reportViolation("11: after Drain, %s is %v and nothing blocks it", spec.Name, m.lookUp(spec.Name).State)
		}
	}
}

func (s *outboxSimulation[Tx]) checkOutcomes(box *outbox.Outbox[operationSpec, result]) {
	m := s.outboxModel
	for _, operation := range m.operations {
		name := operation.spec.Name
		if m.isTerminal(name) {
			_, err := box.Wait(context.Background(), m.observer.Key(name))
			m.checkOutcome(operation, err, errors.Is(err, outbox.ErrCanceled))
		} else if operation.isAcknowledged {
			m.reportViolation("9: %s was acknowledged, but an operator cannot make it terminal", name)
		}
	}
}

// checkNothingIsLeft checks that the store holds no entry of a queue, and no input.
func (s *outboxSimulation[Tx]) checkNothingIsLeft() {
	for query := (driver.Query{}); ; {
		page, cursor, err := s.process.rawStore.List(context.Background(), query)
		s.outboxModel.checkError(context.Background(), err)
		for _, entry := range page {
			if queue.IsInternalKey(entry.Key) || bytes.Contains(entry.Data, []byte("Revision")) {
				s.model.reportViolation("11: every operation is terminal, but the store still has %q", entry.Key)
			}
		}
		if cursor == "" {
			return
		}
		query.Cursor = cursor
	}
}
