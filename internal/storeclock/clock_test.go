package storeclock

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem/internal/testsupport/assert"
)

func TestClockFollowsSystemClockWithinProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var clock Clock
		for _, elapsed := range []time.Duration{0, time.Millisecond, time.Hour, year} {
			time.Sleep(elapsed)
			assert.Equal(t, clock.Now(), time.Now().UnixNano())
			assert.Equal(t, clock.Verified(), time.Now().UnixNano())
		}
	})
}

func TestRestoredClockVerifiesGapAfterADay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		snapshot := new(Clock).Snapshot()
		limit := time.Now().Add(time.Hour).UnixNano() // the boot clock verifies the real duration of the test
		time.Sleep(year)
		clock := Restore(snapshot)
		assert.Equal(t, clock.Now(), time.Now().UnixNano())
		assert.Equal(t, clock.Verified() < limit, true)
		time.Sleep(day)
		assert.Equal(t, clock.Verified(), time.Now().UnixNano())
	})
}

func TestClockDoesNotFollowSystemClockBackward(t *testing.T) {
	var clock Clock
	start := clock.Now()
	synctest.Test(t, func(t *testing.T) { // its clock starts in 2000
		before := clock.Now()
		assert.Equal(t, before >= start, true)
		time.Sleep(time.Second)
		assert.Equal(t, clock.Now(), before+int64(time.Second))
	})
	assert.Equal(t, clock.Now() < start+int64(time.Hour), true)
}

func TestRestoredClockVerifiesRestartOnlyOnLinux(t *testing.T) {
	snapshot := new(Clock).Snapshot()
	saved := time.Now()
	assert.WaitUntil(t, func() bool { return time.Since(saved) > 200*time.Millisecond })
	isVerified := Restore(snapshot).Verified() > saved.Add(100*time.Millisecond).UnixNano()
	assert.Equal(t, isVerified, runtime.GOOS == "linux")
}

func BenchmarkClockNow(b *testing.B) {
	var clock Clock
	for b.Loop() {
		clock.Now()
	}
}
