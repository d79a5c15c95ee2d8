package outbox

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/idem/idem/internal/queue"
)

const (
	// outageThreshold is how many different operations must fail, with no success in between, to indicate an outage.
	outageThreshold = 16

	// repeatThreshold is how often an operation must fail, with no success in between, to indicate an outage that
	// affects fewer than outageThreshold operations.
	repeatThreshold = 5
)

// A breaker detects an outage, during which the outbox makes one attempt at a time, with growing delays. Such an
// attempt is a probe, and the first success ends the outage.
//
// Operations that always fail look like an outage, so the breaker restricts only as much as the failures justify:
//
//	the retries of an operation   after repeatThreshold failures of it, if another has failed too
//	all retries                   after failures of outageThreshold operations
//	first attempts                after failures of outageThreshold first attempts
type breaker struct {
	computeDelay func(attemptCount int) time.Duration

	failureCounts      map[string]int // by record key, since the last success; at most outageThreshold entries
	firstAttemptErrors int            // since the last success
	hasRepeatedFailure bool           // an entry of failureCounts has reached repeatThreshold
	probeCount         int
	isProbing          bool

	// When the next probe may start. The times differ if no first attempt was waiting at the last probe.
	nextRetryProbe, nextFirstProbe time.Time
}

// isRestricted reports whether this attempt at the operation with recordKey is made only as a probe.
func (b *breaker) isRestricted(isRetry bool, recordKey string) bool {
	if !isRetry {
		return b.firstAttemptErrors >= outageThreshold
	}
	return len(b.failureCounts) >= outageThreshold || len(b.failureCounts) > 1 && b.hasFailedRepeatedly(recordKey)
}

func (b *breaker) hasFailedRepeatedly(recordKey string) bool {
	return b.failureCounts[recordKey] >= repeatThreshold
}

// findUnrestricted returns the index of the first item in the buffer of s that is not restricted, or -1.
func (b *breaker) findUnrestricted(s *source) int {
	return slices.IndexFunc(s.buffer, func(item queue.Item) bool {
		return !b.isRestricted(s.isRetry(), item.RecordKey)
	})
}

// selectProbe returns the index of the next probe in the buffer of s, which must not be empty. So that bad
// operations at the front of a queue do not look like an outage for long, a first attempt is selected at random,
// and every second retry is of an operation that has not failed repeatedly.
func (b *breaker) selectProbe(s *source) int {
	switch {
	case !s.isRetry():
		return rand.N(len(s.buffer))
	case b.probeCount%2 == 0:
		return 0
	}
	index := slices.IndexFunc(s.buffer, func(item queue.Item) bool { return !b.hasFailedRepeatedly(item.RecordKey) })
	return max(index, 0)
}

// computeProbeDelay returns how long after now a probe of this kind may start, unless another is running.
func (b *breaker) computeProbeDelay(isRetry bool, now time.Time) time.Duration {
	if isRetry {
		return max(b.nextRetryProbe.Sub(now), 0)
	}
	return max(b.nextFirstProbe.Sub(now), 0)
}

func (b *breaker) reset() {
	*b = breaker{computeDelay: b.computeDelay, isProbing: b.isProbing}
}

// recordFailure counts a failed attempt, whose handler asked for minDelay before the next.
func (b *breaker) recordFailure(attempt startedAttempt, minDelay time.Duration, now time.Time) {
	wasRetryRestricted := len(b.failureCounts) >= outageThreshold
	if !attempt.isRetry {
		b.firstAttemptErrors++
	}
	if !wasRetryRestricted {
		if b.failureCounts == nil {
			b.failureCounts = make(map[string]int)
		}
		b.failureCounts[attempt.item.RecordKey]++
		b.hasRepeatedFailure = b.hasRepeatedFailure || b.hasFailedRepeatedly(attempt.item.RecordKey)
	}
	isOutageStart := !wasRetryRestricted && len(b.failureCounts) == outageThreshold ||
		!attempt.isRetry && b.firstAttemptErrors == outageThreshold
	if isOutageStart {
		b.probeCount = 0 // the earlier probes were of fewer operations
	} else if !attempt.isProbe || !b.isRestricted(attempt.isRetry, attempt.item.RecordKey) {
		return
	}
	b.probeCount++
	// One operation's RetryAfter must not stop all others for longer than the longest backoff.
	b.nextRetryProbe = now.Add(max(b.computeDelay(b.probeCount), min(minDelay, b.computeDelay(math.MaxInt))))
	if !attempt.isRetry || attempt.precedesFirstAttempt {
		b.nextFirstProbe = b.nextRetryProbe
	}
}
