package storeclock

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/idem/idem/internal/testsupport/assert"
)

const (
	day  = 24 * time.Hour
	year = 365 * day
)

// A machine simulates the clocks of one computer, and the state of a store on it.
type machine struct {
	realTime   int64
	clockError time.Duration
	boot       bootReading
	state      state
}

func newMachine(clockError time.Duration) *machine {
	m := &machine{realTime: int64(50 * year), clockError: clockError, boot: bootReading{ID: [16]byte{1}}}
	m.state = newState(m.pass(0))
	return m
}

// pass advances the real time by elapsed, and returns a reading.
func (m *machine) pass(elapsed time.Duration) reading {
	m.realTime += int64(elapsed)
	m.boot.Uptime += elapsed
	return reading{Wall: m.realTime + int64(m.clockError), Boot: m.boot}
}

func (m *machine) run(elapsed time.Duration) {
	m.state = m.state.advanceInProcess(m.pass(elapsed), elapsed)
}

func (m *machine) suspend(elapsed time.Duration) {
	m.state = m.state.advanceInProcess(m.pass(elapsed), 0)
}

func (m *machine) restart(elapsed time.Duration) {
	m.state = decodeState(m.state.encode()).advanceAfterRestart(m.pass(elapsed))
}

func (m *machine) reboot(elapsed time.Duration) {
	m.boot.ID[0]++
	m.restart(elapsed)
}

// lag returns how far the verified time is behind the real time.
func (m *machine) lag() time.Duration { return time.Duration(m.realTime - m.state.Verified) }

func TestVerifiedTimeNeverExceedsRealTimeIfClockErrorsLastUnderADay(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newMachine(0)
		m.run(day)
		steps := []func(time.Duration){m.run, m.suspend, m.restart, m.reboot}
		step := func(limit time.Duration) {
			previous := m.state.Verified
			elapsed := time.Duration(rapid.Int64Range(0, int64(limit/time.Minute)).Draw(t, "minutes")) * time.Minute
			steps[rapid.IntRange(0, len(steps)-1).Draw(t, "step")](elapsed)
			if m.lag() < 0 || m.state.Verified < previous {
				t.Fatal("the verified time is ahead of the real time, or has decreased")
			}
		}
		for range 5 {
			clockErrors := []time.Duration{-year, -time.Hour, time.Hour, 2 * day, year}
			m.clockError = rapid.SampledFrom(clockErrors).Draw(t, "error")
			for range 4 {
				step(5 * time.Hour)
			}
			m.clockError = 0
			step(time.Hour)
			step(30 * day)
		}
	})
}

func TestRepeatedClockJumpsInOneProcessAreNotVerified(t *testing.T) {
	m := newMachine(0)
	for range 23 {
		m.clockError += year
		m.run(time.Hour)
		assert.Equal(t, m.lag(), 0)
	}
}

func TestBootClockVerifiesRestartAndSuspend(t *testing.T) {
	m := newMachine(0)
	m.restart(time.Minute)
	m.suspend(7 * day)
	assert.Equal(t, m.lag(), 0)
}

func TestRebootIsVerifiedAfterADay(t *testing.T) {
	m := newMachine(0)
	m.reboot(7 * day)
	m.run(day - time.Second)
	assert.Equal(t, m.lag(), 7*day)
	m.run(time.Second)
	assert.Equal(t, m.lag(), 0)
}

func TestLagAndSnapshotSizeAreBoundedIfEveryReadingFollowsAReboot(t *testing.T) {
	for _, interval := range []time.Duration{time.Minute, time.Hour, 7 * day} {
		m := newMachine(0)
		for range 5000 {
			m.reboot(interval)
			size := len(m.state.encode())
			if m.lag() > max(interval, day+observationSpacing) || size > 512 {
				t.Fatalf("with a reboot every %v, the lag is %v and the snapshot has %d bytes", interval, m.lag(), size)
			}
		}
	}
}

func TestConfirmedTimeIsKeptWhileSystemClockIsBehind(t *testing.T) {
	m := newMachine(0)
	m.run(day)
	m.clockError = -year
	m.run(0)
	for range 100 {
		m.restart(day)
		assert.Equal(t, m.lag(), 0)
	}
}

func TestWrongFirstReadingIsRejectedAfterAWeek(t *testing.T) {
	m := newMachine(year)
	m.clockError = 0
	m.run(0)
	m.run(rejectionAge - time.Second)
	assert.Equal(t, m.lag(), -year)
	m.run(time.Second)
	assert.Equal(t, m.lag(), 0)
}

func TestMalformedSnapshotVerifiesNoTime(t *testing.T) {
	valid := newMachine(0).state.encode()
	newerVersion := append([]byte{stateVersion + 1}, valid[1:]...)
	for _, snapshot := range [][]byte{nil, valid[:len(valid)-1], newerVersion, append(valid, 0)} {
		assert.Equal(t, decodeState(snapshot).Verified, 0)
	}
}
