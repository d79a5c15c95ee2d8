// Package storeclock protects a store's records from a wrong system clock.
//
// A [Clock] maintains the verified time, which is a lower bound of the real time. A store deletes only
// entries that have expired by the verified time, and never issues a timestamp before it. The verified
// time advances in two ways:
//
//   - By time that was measured without the system clock: with the monotonic clock within a process
//     and, on Linux, with the boot clock across restarts and suspends.
//   - To a reading of the system clock that is 24 hours old and that no later reading has contradicted.
//     This covers the gaps that cannot be measured, such as a reboot.
//
// A store saves [Clock.Snapshot] with its writes, and passes the saved bytes to [Restore] when it is
// opened. Every snapshot remains a valid lower bound, so a store may save one only occasionally, and
// processes that share a store may overwrite each other's snapshots.
package storeclock

import (
	"sync"
	"sync/atomic"
	"time"
)

// checkpointInterval is how long a Clock extrapolates from a checkpoint before it updates its state.
const checkpointInterval = time.Second

// A Clock is a store's source of time. It is safe for concurrent use. The zero Clock is for a new, empty
// store: it assumes that its first reading of the system clock is correct.
type Clock struct {
	latest atomic.Pointer[checkpoint]
	mu     sync.Mutex // serializes updates of latest

	wasSetBack bool // does not change after Restore
}

// A checkpoint is an immutable state, and the result of time.Now at which it was computed.
type checkpoint struct {
	state state
	time  time.Time // zero if the state was restored
}

// Restore returns the Clock of an existing store. If snapshot is empty or malformed, no time is verified
// until a reading of the system clock is 24 hours old.
func Restore(snapshot []byte) *Clock {
	clock := new(Clock)
	saved := decodeState(snapshot)
	clock.latest.Store(&checkpoint{state: saved})
	clock.wasSetBack = clock.update().state.Wall < saved.Wall-int64(skewTolerance)
	return clock
}

// WasSetBack reports whether [Restore] found the system clock behind the snapshot's reading. The store should
// then save a new snapshot even if it writes nothing else, or a later clock error could confirm that reading.
func (c *Clock) WasSetBack() bool { return c.wasSetBack }

// Now returns the later of the system clock and the verified time, in Unix nanoseconds. It implements
// driver.Clock.
func (c *Clock) Now() int64 {
	wall, verified := c.read()
	return max(wall, verified)
}

// Verified returns the time, in Unix nanoseconds, that is known to have passed. If it limits an explicit
// sweep, the store should save a [Clock.Snapshot] even if it deletes nothing, so that a sweep by another
// process 24 hours later can proceed.
func (c *Clock) Verified() int64 {
	_, verified := c.read()
	return verified
}

// Snapshot returns the current state, in at most 512 bytes that have no checksum.
func (c *Clock) Snapshot() []byte { return c.update().state.encode() }

// read returns the system clock and the verified time.
func (c *Clock) read() (wall, verified int64) {
	if latest := c.latest.Load(); latest != nil {
		now := time.Now()
		wall = now.UnixNano()
		elapsed := now.Sub(latest.time)
		wallElapsed := time.Duration(wall - latest.state.Wall)
		if elapsed >= 0 && elapsed < checkpointInterval && wallElapsed.Abs() < checkpointInterval {
			return wall, latest.state.Verified + int64(elapsed)
		}
	}
	updated := c.update()
	return updated.state.Wall, updated.state.Verified
}

// update reads all clocks, and stores and returns a new checkpoint.
func (c *Clock) update() *checkpoint {
	c.mu.Lock()
	defer c.mu.Unlock()
	next := &checkpoint{time: time.Now()}
	current := reading{Wall: next.time.UnixNano(), Boot: readBootClock()}
	if previous := c.latest.Load(); previous == nil {
		next.state = newState(current)
	} else if elapsed, ok := measureElapsed(previous.time, next.time); ok {
		next.state = previous.state.advanceInProcess(current, elapsed)
	} else {
		next.state = previous.state.advanceAfterRestart(current)
	}
	c.latest.Store(next)
	return next
}

// measureElapsed returns end minus start, and whether both come from one monotonic time source. They do
// not if start is zero, or if the Clock has entered or left a testing/synctest bubble in between.
func measureElapsed(start, end time.Time) (elapsed time.Duration, ok bool) {
	elapsed = end.Sub(start)
	return elapsed, !start.IsZero() && elapsed >= 0 && hasMonotonicReading(start) == hasMonotonicReading(end)
}

func hasMonotonicReading(t time.Time) bool {
	return t != t.Round(0) // Equal ignores the monotonic reading, which Round(0) strips
}
