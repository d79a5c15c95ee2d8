package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
)

// runFinalChecks ends the schedule without further faults. It checks that every call returns, that DoTx
// effects match their records, that Reconcile completes its keys, that every other key can be listed and
// resolved, that every outcome replays, and that every record expires. It returns the first violation.
func (s *simulation[Tx]) runFinalChecks() error {
	if !s.completeAllCalls() {
		return s.model.violation
	}
	if s.backend.ListMarkers != nil {
		s.model.checkMarkers(s.backend.ListMarkers())
	}
	if s.backend.hasFakeClock {
		s.checkReconcileCompletes()
	}
	s.resolveAllKeys()
	for _, generation := range s.model.listCompletedGenerations() {
		s.startCall(callSpec{key: generation.key, fingerprint: generation.fingerprint})
		s.completeAllCalls()
	}
	if s.backend.hasFakeClock && s.model.violation == nil {
		s.resolveAllKeys()
		s.checkAllRecordsExpire()
	}
	return s.model.violation
}

// completeAllCalls resumes all actors without faults, and advances the clock while one waits for a timer.
// It reports whether all have finished.
func (s *simulation[Tx]) completeAllCalls() bool {
	const maxClockAdvances = 2 * maxAttempts
	faultlessMove := func(suspended *suspension) move { return suspended.moves[0] }
	s.resumeAll(faultlessMove)
	if s.process.outageActor != nil {
		s.advanceClock(time.Second) // The pending write is repeated.
		s.resumeAll(faultlessMove)
	}
	for i := 0; i < maxClockAdvances && s.backend.hasFakeClock && len(s.listLiveActors()) > 0; i++ {
		s.advanceClock(minAge)
		s.resumeAll(faultlessMove)
	}
	live := s.listLiveActors()
	if len(live) > 0 {
		s.model.reportViolation("5: call %s never returns", live[0].name)
	}
	return len(live) == 0
}

// checkReconcileCompletes checks that one more call with Retry obtains an outcome, with no operator, for
// each key that only calls with Reconcile have used.
func (s *simulation[Tx]) checkReconcileCompletes() {
	for _, key := range s.model.listReconcilableKeys() {
		var err error
		scope := s.openScope()
		call := &callState{key: key, reconcile: true, retry: true, process: s.process}
		s.startActor(context.Background(), s.process, call.String(), func(ctx context.Context) {
			err = s.runCall(ctx, call, scope.Key(key))
		})
		s.waitUntilIdle()
		s.completeAllCalls()
		if _, isFinal := errors.AsType[*idem.FinalError](err); err != nil && !isFinal {
			s.model.reportViolation("7: Retry with Reconcile obtained no outcome, although nothing failed")
		}
	}
}

// resolveAllKeys resolves every non-terminal record that List returns, steps before their flows.
func (s *simulation[Tx]) resolveAllKeys() {
	ctx := withActor(context.Background(), nil)
	records, err := s.listRecords(ctx, s.openScope(), idem.Running, idem.InDoubt, idem.Unfinished)
	if err != nil {
		s.model.reportViolation("5: List failed")
	}
	for _, record := range slices.Backward(records) {
		s.resolveRecord(ctx, record, returnValue)
	}
	s.model.checkAllResolved()
}

func (s *simulation[Tx]) checkAllRecordsExpire() {
	ctx := withActor(context.Background(), nil)
	s.advanceClock(retention)
	_, purgeErr := s.openDB().Purge(ctx)
	remaining, _, listErr := s.process.rawStore.List(ctx, driver.Query{})
	if purgeErr != nil || listErr != nil || len(remaining) > 0 {
		s.model.reportViolation("entries remain after their retention")
	}
}
