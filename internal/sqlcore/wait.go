package sqlcore

import (
	"context"
	"time"

	"github.com/idem/idem/driver"
)

// pollInterval is how often the store reads the claims of other stores that its callers wait for.
const pollInterval = 40 * time.Millisecond

// Wait implements [driver.Store].
func (s *Store) Wait(ctx context.Context, key string, version driver.Version) error {
	claim := claimID{key, version}
	if lease := s.leases.findMember(claim); lease != nil {
		return lease.wait(ctx)
	}
	// If this store has just released the claim, the caller should not wait for a poll.
	row, err := s.readRow(ctx, key, readRetryTimeout)
	if err != nil || !claim.isHeldIn(row) {
		return s.wrapError(ctx, err)
	}
	signal := s.watches.addMember(claim, &endSignal{ended: make(chan struct{})})
	defer s.watches.removeMember(claim)
	return signal.wait(ctx)
}

func (s *endSignal) wait(ctx context.Context) error {
	select {
	case <-s.ended:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c claimID) isHeldIn(row Row) bool { return row.Version == c.version && row.Held }

// pollClaims wakes the waiters of claims that have ended. If the database stays unreachable it wakes all
// waiters, whose next read reports the error.
func (s *Store) pollClaims(ctx context.Context, watches map[claimID]*endSignal) {
	var keys []string
	for claim := range watches {
		keys = append(keys, claim.key)
	}
	var rows map[string]Row
	_ = s.retry(ctx, s.writeRetryTimeout(), func() (err error) {
		rows, err = s.fetchRows(ctx, keys, 0)
		return err
	})
	for claim, signal := range watches {
		if !claim.isHeldIn(rows[claim.key]) {
			signal.broadcast()
		}
	}
}
