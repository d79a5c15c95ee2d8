package postgres

import (
	"context"
	"sync"
	"time"

	"github.com/idem/idem/internal/sqlcore"
)

// nowMicros is the server's time in Unix microseconds. Unlike now(), it advances within a transaction.
const nowMicros = `(date_part('epoch', clock_timestamp()) * 1e6)::bigint`

// maxSampleAge is the age of the last sample above which a read selects the time even if it finds no row.
const maxSampleAge = time.Second

// A serverClock estimates the server's time from the samples that reads and writes return, and from the local
// time that has elapsed since the last sample.
//
// A call decides on expiry or a Repeatable window just after a read, which corrects the estimate. Between
// samples, the estimate can be ahead if the local wall clock has jumped, but is not behind after a suspend.
// An estimate that is ahead when a call completes only retains its record for longer.
type serverClock struct {
	mu         sync.Mutex
	sample     int64     // the last time that the server reported, in Unix nanoseconds
	estimate   int64     // the server's time at receivedAt
	receivedAt time.Time // when the sample arrived
}

// Now implements [sqlcore.Clock].
func (c *serverClock) Now() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.extrapolate(time.Now())
}

// VerifiedTime implements [sqlcore.Clock].
func (c *serverClock) VerifiedTime() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sample
}

// SyncClock implements [sqlcore.Clock].
func (c *serverClock) SyncClock(ctx context.Context, querier sqlcore.Querier) error {
	sentAt := time.Now()
	var micros int64
	if err := sqlcore.QueryRow(ctx, querier, `SELECT `+nowMicros, &micros); err != nil {
		return err
	}
	c.addSample(micros, sentAt)
	return nil
}

// addSample records the time that the server reported for a request that was sent at sentAt. The server's time
// is now between the sample and the sample plus the round-trip time. The estimate changes only if it is outside
// that interval, so that varying latencies do not make it run backward.
func (c *serverClock) addSample(micros int64, sentAt time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	c.sample = micros * int64(time.Microsecond)
	estimate := c.extrapolate(now)
	upperBound := c.sample + int64(sqlcore.MeasureElapsed(sentAt, now))
	c.estimate = max(min(estimate, upperBound), c.sample)
	c.receivedAt = now
}

// isStale reports whether the estimate needs a new sample. The elapsed time is negative if the caller has
// entered a testing/synctest bubble since the last one.
func (c *serverClock) isStale() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return sqlcore.MeasureElapsed(c.receivedAt, time.Now()).Abs() > maxSampleAge
}

// extrapolate requires c.mu.
func (c *serverClock) extrapolate(now time.Time) int64 {
	if c.receivedAt.IsZero() {
		return 0
	}
	return c.estimate + int64(max(sqlcore.MeasureElapsed(c.receivedAt, now), 0))
}
