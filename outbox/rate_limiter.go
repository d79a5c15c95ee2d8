package outbox

import (
	"math"
	"sync"
	"time"
)

// A rateLimiter spaces the attempts of an outbox evenly, also across successive calls of Run and Drain.
type rateLimiter struct {
	interval time.Duration // zero for no limit

	mu        sync.Mutex
	nextStart time.Time
}

// newRateLimiter returns a rateLimiter for rate attempts per second, or for any number if rate is zero.
func newRateLimiter(rate float64) *rateLimiter {
	if rate == 0 {
		return &rateLimiter{}
	}
	return &rateLimiter{interval: time.Duration(math.Ceil(min(float64(time.Second)/rate, math.MaxInt64/2)))}
}

// computeDelay returns how long after now the next attempt may start.
func (r *rateLimiter) computeDelay(now time.Time) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return max(r.nextStart.Sub(now), 0)
}

func (r *rateLimiter) recordStart(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.nextStart = now.Add(r.interval)
}

// undoStart reverses recordStart, for an attempt that has run neither the handler nor a lookup.
func (r *rateLimiter) undoStart() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.nextStart = r.nextStart.Add(-r.interval)
}
