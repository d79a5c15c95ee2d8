package sim

import (
	"context"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
)

// A recordingStore is a memory store with transactions. It appends each operation and its result to the
// history of the calling actor. An actor's stack cannot be read, but that history determines it.
type recordingStore struct {
	*idem.MemoryStore
	markers []string
}

func newRecordingStore() *recordingStore { return &recordingStore{MemoryStore: idem.NewMemoryStore()} }

func (s *recordingStore) newBackend() Backend[*[]string] {
	return Backend[*[]string]{
		OpenStore: func() driver.Store { return s },
		WriteMarker: func(tx *[]string, marker string) error {
			*tx = append(*tx, marker)
			return nil
		},
		ListMarkers:   func() []string { return s.markers },
		hasFakeClock:  true,
		hasLocklessTx: true,
	}
}

func (s *recordingStore) Get(ctx context.Context, key string) (driver.Entry, error) {
	entry, err := s.MemoryStore.Get(ctx, key)
	findActor(ctx).appendHistory(entry)
	return entry, err
}

func (s *recordingStore) List(ctx context.Context, query driver.Query) ([]driver.Entry, string, error) {
	page, next, err := s.MemoryStore.List(ctx, query)
	findActor(ctx).appendHistory(page)
	return page, next, err
}

func (s *recordingStore) Swap(ctx context.Context, writes ...driver.Write) error {
	err := s.MemoryStore.Swap(ctx, writes...)
	findActor(ctx).appendHistory(writes[0].Entry, err == nil)
	return err
}

// SwapTx needs no lock, since no other actor runs meanwhile.
func (s *recordingStore) SwapTx(
	ctx context.Context, checks []driver.Write, effect func(*[]string) driver.Commit,
) error {
	if err := s.Swap(ctx, checks...); err != nil {
		return err
	}
	var markers []string
	commit := effect(&markers)
	if commit.Effect {
		s.markers = append(s.markers, markers...)
	}
	if commit.Entry.Version == 0 {
		return nil
	}
	return s.Swap(ctx, driver.Write{Entry: commit.Entry, Op: driver.Put, Old: checks[0].Old})
}

func (s *recordingStore) listEntries() []driver.Entry {
	page, _, _ := s.MemoryStore.List(context.Background(), driver.Query{}) // One page holds them all.
	return page
}
