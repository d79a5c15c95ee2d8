package sqlcore

import (
	"context"
	"time"
)

// A Clock is a database's source of time, in Unix nanoseconds.
type Clock interface {
	// Now estimates the current time, without blocking.
	Now() int64

	// VerifiedTime returns a time that is known to have passed, without blocking.
	VerifiedTime() int64

	// SyncClock brings VerifiedTime up to date.
	SyncClock(ctx context.Context, querier Querier) error
}

// MeasureElapsed returns the time from start to end by the monotonic clock or the wall clock, whichever is
// longer. The monotonic clock stops while the machine is suspended, and the wall clock can be set back.
func MeasureElapsed(start, end time.Time) time.Duration {
	return max(end.Sub(start), end.Round(0).Sub(start))
}
