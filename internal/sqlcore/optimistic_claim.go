package sqlcore

import (
	"sync/atomic"
	"time"
)

const (
	// newKeyThreshold is the number of consecutive new keys after which the next key is assumed to be new.
	newKeyThreshold = 64

	// maxWriteAge is how recently a write must have succeeded for a call to skip its read. An abandoned
	// claim has to be reverted, unlike a read, and the read also brings the database's clock up to date.
	maxWriteAge = 10 * time.Millisecond
)

// claimStatistics summarize the latest calls.
type claimStatistics struct {
	newKeyCount atomic.Int64              // keys claimed since a key was last found in use
	lastWrite   atomic.Pointer[time.Time] // nil if the last write failed
}

func (s *claimStatistics) recordKey(isNew bool) {
	if isNew {
		s.newKeyCount.Add(1)
	} else {
		s.newKeyCount.Store(0)
	}
}

func (s *claimStatistics) recordWrite(succeeded bool) {
	if succeeded {
		s.lastWrite.Store(new(time.Now()))
	} else {
		s.lastWrite.Store(nil)
	}
}

func (s *claimStatistics) areAllKeysNew() bool { return s.newKeyCount.Load() >= newKeyThreshold }

// ShouldClaimFirst implements [driver.OptimisticClaimer]. It is false for an embedded database, where a read
// is cheap and a failed claim would make a replay wait for the file's lock.
func (s *Store) ShouldClaimFirst() bool {
	if s.dialect.IsEmbedded() || !s.statistics.areAllKeysNew() {
		return false
	}
	lastWrite := s.statistics.lastWrite.Load()
	return lastWrite != nil && MeasureElapsed(*lastWrite, time.Now()) < maxWriteAge
}
