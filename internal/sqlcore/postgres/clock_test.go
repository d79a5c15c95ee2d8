package postgres

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem/internal/testsupport/assert"
)

var serverStart = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// receiveSample simulates a round trip of the given latency, in which the server reports serverStart plus offset.
func receiveSample(clock *serverClock, offset, latency time.Duration) {
	sentAt := time.Now()
	time.Sleep(latency)
	clock.addSample(serverStart.Add(offset).UnixMicro(), sentAt)
}

func computeOffset(unixNanos int64) time.Duration { return time.Unix(0, unixNanos).Sub(serverStart) }

func TestOnlyNowAdvancesBetweenSamples(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var clock serverClock
		receiveSample(&clock, 0, time.Millisecond)
		assert.Equal(t, clock.isStale(), false)
		time.Sleep(time.Hour)
		assert.Equal(t, computeOffset(clock.Now()), time.Hour)
		assert.Equal(t, computeOffset(clock.VerifiedTime()), 0)
		assert.Equal(t, clock.isStale(), true)
	})
}

func TestSlowReplyDoesNotSetClockBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var clock serverClock
		receiveSample(&clock, 0, 0)
		receiveSample(&clock, time.Millisecond, time.Minute)
		assert.Equal(t, computeOffset(clock.Now()), time.Minute)
	})
}

func TestSampleCorrectsEstimateInBothDirections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var clock serverClock
		receiveSample(&clock, 0, 0)
		time.Sleep(24 * time.Hour)
		receiveSample(&clock, time.Second, 0)
		assert.Equal(t, computeOffset(clock.Now()), time.Second)
		receiveSample(&clock, time.Hour, 0)
		assert.Equal(t, computeOffset(clock.Now()), time.Hour)
	})
}
