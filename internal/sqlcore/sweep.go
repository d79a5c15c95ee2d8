package sqlcore

import (
	"context"
	"sync"
	"time"
)

const (
	// An automatic sweep accompanies the first write, and then one write per sweepInterval or writesPerSweep.
	sweepInterval  = time.Second
	writesPerSweep = 256

	// sweepGracePeriod is how long automatic sweeps leave an expired entry, so that waiters in other
	// processes, which poll, can still read a result that has a short retention.
	sweepGracePeriod = 5 * time.Second

	// sweepExtraRows is how many rows an automatic sweep may remove in addition to one per write.
	sweepExtraRows    = 100
	explicitSweepRows = 1000
)

// Sweep implements [driver.Store].
func (s *Store) Sweep(ctx context.Context, now int64) (removed int, err error) {
	err = s.retry(ctx, readRetryTimeout, func() error { return s.runQuery(ctx, 0, s.dialect.SyncClock) })
	if err != nil {
		return 0, s.wrapError(ctx, err)
	}
	outcomes, err := s.writeUnbatched(ctx, buildSweep(min(now, s.dialect.VerifiedTime()), explicitSweepRows))
	if err != nil {
		return 0, s.wrapError(ctx, err)
	}
	return outcomes[0].RowCount, nil
}

// A sweepSchedule counts the writes since the last automatic sweep.
type sweepSchedule struct {
	mu         sync.Mutex
	writeCount int
	lastSweep  time.Time
}

// buildDueSweep counts writeCount writes, and returns a sweep to commit with them if one is due.
func (s *Store) buildDueSweep(writeCount int) []OperationList {
	schedule := &s.sweeps
	schedule.mu.Lock()
	defer schedule.mu.Unlock()
	schedule.writeCount += writeCount
	if writeCount == 0 || schedule.writeCount < writesPerSweep && time.Since(schedule.lastSweep) < sweepInterval {
		return nil
	}
	sweep := buildSweep(s.dialect.VerifiedTime()-int64(sweepGracePeriod), sweepExtraRows+schedule.writeCount)
	schedule.writeCount = 0
	schedule.lastSweep = time.Now()
	return []OperationList{sweep}
}
