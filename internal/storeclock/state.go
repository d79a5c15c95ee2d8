package storeclock

import (
	"encoding/binary"
	"time"
)

const (
	// confirmationAge is the age at which an uncontradicted reading of the system clock is verified.
	confirmationAge = 24 * time.Hour

	// observationSpacing is the minimum difference in age between retained observations, apart from the
	// newest. It bounds their number.
	observationSpacing = time.Hour

	// rejectionAge is how long the system clock must stay behind an unconfirmed first reading before that
	// reading is rejected. It is long because an error in this direction shortens retentions.
	rejectionAge = 7 * 24 * time.Hour

	// skewTolerance is how far the system clock may be behind the verified time and still agree with it.
	skewTolerance = time.Minute

	stateVersion = 1
)

// A reading holds the values of the system's clocks at one instant.
type reading struct {
	Wall int64 // the system clock, in Unix nanoseconds
	Boot bootReading
}

// A bootReading is a value of a clock that starts at boot, runs during a suspend and cannot be set. It is
// zero if the operating system provides none.
type bootReading struct {
	ID     [16]byte // differs for each boot
	Uptime time.Duration
}

// An observation is a reading of the system clock that was ahead of the verified time.
type observation struct {
	Time int64         // the reading, plus the time that has been measured since
	Age  time.Duration // the time since the reading, including gaps that only the system clock reported
}

// A stateHeader is the fixed-size part of a state. Its fields are exported for encoding/binary.
type stateHeader struct {
	Version  uint8
	Verified int64 // Unix nanoseconds

	// Agreement is how long the system clock has agreed with the first reading of a new store, minus how
	// long it has been behind. It stops changing once it reaches confirmationAge.
	Agreement time.Duration

	Wall int64 // of the latest reading
	Boot bootReading
}

// A state is what a Clock knows as of its latest reading. Its methods are pure functions.
type state struct {
	stateHeader
	observations []observation // oldest first
}

// newState returns the state of a new store, which assumes that first is correct.
func newState(first reading) state {
	header := stateHeader{Version: stateVersion, Verified: first.Wall, Wall: first.Wall, Boot: first.Boot}
	return state{stateHeader: header}
}

// advanceInProcess returns the state at current, which is monotonicElapsed after the latest reading.
func (s state) advanceInProcess(current reading, monotonicElapsed time.Duration) state {
	measured := monotonicElapsed
	if bootElapsed := s.measureBootElapsed(current); bootElapsed > measured+checkpointInterval {
		measured = bootElapsed // the monotonic clock stopped during a suspend
	}
	return s.advance(current, measured, measured)
}

// advanceAfterRestart returns the state at current, if no monotonic clock spans the time since the latest
// reading. Observations age by the system clock, or else short-lived processes would never confirm one.
func (s state) advanceAfterRestart(current reading) state {
	measured := s.measureBootElapsed(current)
	return s.advance(current, measured, max(measured, time.Duration(current.Wall-s.Wall)))
}

// measureBootElapsed returns the time since the latest reading by the boot clock, or 0 after a reboot.
// Containers can have different boot clocks under one boot ID, so the system clock limits the result.
func (s state) measureBootElapsed(current reading) time.Duration {
	if current.Boot.ID != s.Boot.ID {
		return 0
	}
	wallElapsed := time.Duration(current.Wall - min(s.Wall, s.Verified))
	return max(0, min(current.Boot.Uptime-s.Boot.Uptime, wallElapsed))
}

// advance returns the state at current. At least measured has passed since the latest reading, and
// observations become older by aged.
func (s state) advance(current reading, measured, aged time.Duration) state {
	next := state{stateHeader: s.stateHeader}
	next.Wall = current.Wall
	next.Boot = current.Boot
	next.Verified += int64(measured)
	for _, pending := range s.observations {
		pending.Time = min(pending.Time+int64(measured), current.Wall) // an earlier reading contradicts it
		pending.Age += aged
		if pending.Age >= confirmationAge {
			next.Verified = max(next.Verified, pending.Time)
		} else {
			next.addObservation(pending)
		}
	}
	next.addObservation(observation{Time: current.Wall})
	if s.Agreement < confirmationAge && s.isWallBehind() == next.isWallBehind() {
		next.updateAgreement(aged)
	}
	return next
}

// addObservation appends added, unless the verified time or an older observation is at least as late.
func (s *state) addObservation(added observation) {
	count := len(s.observations)
	if added.Time <= s.Verified || count > 0 && added.Time <= s.observations[count-1].Time {
		return
	}
	if count > 1 && s.observations[count-2].Age-s.observations[count-1].Age < observationSpacing {
		s.observations = s.observations[:count-1]
	}
	s.observations = append(s.observations, added)
}

func (s state) isWallBehind() bool { return s.Wall < s.Verified-int64(skewTolerance) }

// updateAgreement counts aged for or against the first reading. Without this, a store that was created
// while the system clock was ahead would issue future timestamps forever.
func (s *state) updateAgreement(aged time.Duration) {
	if !s.isWallBehind() {
		s.Agreement += aged
		return
	}
	s.Agreement -= aged
	if s.Agreement <= -rejectionAge {
		s.Verified = s.Wall
		s.Agreement = confirmationAge
	}
}

func (s state) encode() []byte {
	// Append fails only for types that have no fixed size.
	encoded, _ := binary.Append(make([]byte, 0, 128), binary.BigEndian, &s.stateHeader)
	encoded, _ = binary.Append(encoded, binary.BigEndian, s.observations)
	return encoded
}

// decodeState returns the encoded state or, if encoded is malformed, one in which no time is verified.
func decodeState(encoded []byte) state {
	unverified := state{Version: stateVersion, Agreement: confirmationAge}
	var decoded state
	headerSize, err := binary.Decode(encoded, binary.BigEndian, &decoded.stateHeader)
	if err != nil || decoded.Version != stateVersion {
		return unverified
	}
	decoded.observations = make([]observation, (len(encoded)-headerSize)/binary.Size(observation{}))
	size, err := binary.Decode(encoded[headerSize:], binary.BigEndian, decoded.observations)
	if err != nil || headerSize+size != len(encoded) {
		return unverified
	}
	return decoded
}
