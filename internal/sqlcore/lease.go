package sqlcore

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idem/idem/driver"
)

// leaseReleaseTimeout limits the write that ends a lease early. If that write fails, the lease lapses.
const leaseReleaseTimeout = time.Second

var errClaimReplaced = errors.New("the lease lapsed, and another caller resolved or claimed the key")

// A claimID identifies one claim of a key.
type claimID struct {
	key     string
	version driver.Version
}

// An endSignal tells waiters that a claim has been replaced or is no longer held.
type endSignal struct {
	once  sync.Once
	ended chan struct{}
}

func (s *endSignal) broadcast() { s.once.Do(func() { close(s.ended) }) }

func (s *endSignal) hasEnded() bool {
	select {
	case <-s.ended:
		return true
	default:
		return false
	}
}

// A lease is the state of a claim that this store holds.
type lease struct {
	endSignal
	cancel      context.CancelCauseFunc
	unlock      func()                    // nil unless the dialect has locked the claim, which then cannot lapse
	mayBeStored atomic.Bool               // the claim may be in the table
	renewedAt   atomic.Pointer[time.Time] // when the last successful write was sent; nil until there is one
}

// Hold implements [driver.Store].
func (s *Store) Hold(ctx context.Context, key string, version driver.Version) (held context.Context, release func()) {
	claim := claimID{key, version}
	held, cancel := context.WithCancelCause(ctx)
	lease := &lease{ended: make(chan struct{}), cancel: cancel, unlock: s.dialect.LockClaim(key, version)}
	s.leases.addMember(claim, lease)
	return held, func() { s.releaseLease(claim, lease) }
}

func (s *Store) releaseLease(claim claimID, lease *lease) {
	if lease.mayBeStored.Load() { // no outcome has replaced the claim
		ctx, cancel := context.WithTimeout(context.Background(), leaseReleaseTimeout)
		defer cancel()
		_, _ = s.writeUnbatched(ctx, buildRenewal(claim, 0))
	}
	if lease.unlock != nil {
		lease.unlock()
	}
	s.leases.removeMember(claim)
	s.reservation.cancelIfUnneeded(s.pool, s.leases.isEmpty)
	lease.broadcast()
	lease.cancel(nil)
}

// trackClaims updates the leases of the claims that writes create or replace. If isCommitted is false, it
// is unknown whether writes were committed. They were not committed before sentAt.
func (s *Store) trackClaims(writes []driver.Write, isCommitted bool, sentAt time.Time) {
	for _, write := range writes {
		if isCommitted && write.Old != 0 && write.Op != driver.Check {
			if replaced := s.leases.findMember(claimID{write.Key, write.Old}); replaced != nil {
				replaced.mayBeStored.Store(false)
			}
		}
		if !write.Held {
			continue
		}
		created := s.leases.findMember(claimID{write.Key, write.Version})
		if created == nil {
			continue
		}
		created.mayBeStored.Store(true)
		if isCommitted {
			created.renewedAt.Store(new(sentAt))
			if write.CancelOnLapse && created.unlock == nil {
				s.watchLease(created)
			}
		}
	}
}

// buildRenewals returns the claims whose lease was last renewed at least minAge ago, and a renewal for each.
func (s *Store) buildRenewals(leases map[claimID]*lease, minAge time.Duration) ([]claimID, []OperationList) {
	var claims []claimID
	var renewals []OperationList
	for claim, lease := range leases {
		renewedAt := lease.renewedAt.Load()
		if renewedAt != nil && lease.mayBeStored.Load() && time.Since(*renewedAt) >= minAge {
			claims = append(claims, claim)
			renewals = append(renewals, buildRenewal(claim, s.leaseDuration.Milliseconds()))
		}
	}
	return claims, renewals
}

// renewLeases extends leases, including lapsed ones, and cancels those whose claim has been replaced. A
// renewal that fails is repeated at the next tick.
func (s *Store) renewLeases(ctx context.Context, leases map[claimID]*lease) {
	claims, renewals := s.buildRenewals(leases, 0)
	if len(claims) == 0 {
		return
	}
	sentAt := time.Now()
	outcomes, _ := s.writeUnbatched(ctx, renewals...)
	for i, outcome := range outcomes {
		lease := leases[claims[i]]
		switch outcome.RowCount {
		case RowCountLocked:
		case RowCountConflict:
			lease.cancel(errClaimReplaced)
			lease.broadcast()
		default:
			lease.renewedAt.Store(&sentAt)
		}
	}
}
