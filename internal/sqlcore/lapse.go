package sqlcore

// This file implements [driver.Write.CancelOnLapse]. It uses only local time, because a lease lapses when the
// database cannot be reached.

import (
	"errors"
	"time"
)

// lapsePollInterval bounds how late a lapse is noticed after the machine was suspended, which stops timers.
const lapsePollInterval = 250 * time.Millisecond

var errLeaseLapsed = errors.New("the lease could not be renewed in time, so another caller may reconcile the key")

// watchLease cancels the context of lease as soon as it may have lapsed, unless its claim ends first.
func (s *Store) watchLease(lease *lease) {
	if !lease.mayBeStored.Load() || lease.hasEnded() {
		return
	}
	// The margin allows for a late timer, and for a database whose clock runs faster.
	safeDuration := s.leaseDuration - s.leaseDuration/10
	remaining := safeDuration - MeasureElapsed(*lease.renewedAt.Load(), time.Now())
	if remaining <= 0 {
		lease.cancel(errLeaseLapsed)
		return
	}
	time.AfterFunc(min(remaining, lapsePollInterval), func() { s.watchLease(lease) })
}
