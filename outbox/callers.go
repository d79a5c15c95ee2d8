package outbox

// This file holds the dispatcher's interface to the calls of Run, Drain and RetryNow.

import (
	"slices"

	"github.com/idem/idem/internal/notify"
)

func (d *dispatcher) addCaller(added *caller) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.callers[added] = struct{}{}
	notify.Signal(d.wake)
}

func (d *dispatcher) removeCaller(removed *caller) (remainingCount int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.callers, removed)
	return len(d.callers)
}

// hasActiveCaller reports whether any caller still wants attempts to start.
func (d *dispatcher) hasActiveCaller() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for active := range d.callers {
		if active.ctx.Err() == nil && active.idlePasses <= requiredIdlePasses {
			return true
		}
	}
	return false
}

func (d *dispatcher) endOutage() {
	d.isOutageEnded.Store(true)
	notify.Signal(d.wake)
}

func (d *dispatcher) loadLastError() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.lastErr
}

// releaseDrains ends each call of Drain for which enough passes over the queues have found nothing to do, and
// starts another pass for the others.
func (d *dispatcher) releaseDrains() {
	isIdle := d.isIdle()
	d.mu.Lock()
	defer d.mu.Unlock()
	for drain := range d.callers {
		switch {
		case drain.idle == nil || drain.idlePasses > requiredIdlePasses:
		case !isIdle:
			drain.idlePasses = 0
		case drain.idlePasses == requiredIdlePasses:
			drain.idlePasses++
			close(drain.idle)
		default:
			drain.idlePasses++
			d.invalidateSources()
		}
	}
}

// isIdle reports whether, as far as the last reads show, only an operator or a future RunAt can advance anything.
func (d *dispatcher) isIdle() bool {
	if len(d.running) > 0 || d.hasArrivals.Load() {
		return false
	}
	for _, deferred := range d.deferred {
		if !deferred.isIgnored {
			return false
		}
	}
	return !slices.ContainsFunc(d.sources, func(s *source) bool {
		return len(s.buffer) > 0 || s.isStale.Load() || s.isRetry() && s.nextDue != 0
	})
}
