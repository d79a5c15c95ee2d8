package idem

import (
	"cmp"
	"context"
	"encoding/binary"
	"strings"
	"sync"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/claimtable"
	"github.com/idem/idem/internal/notify"
	"github.com/idem/idem/internal/sortedset"
	"github.com/idem/idem/internal/storeclock"
)

// A MemoryStore keeps records in memory, so after a restart every key is new. It suits tests, and
// programs whose duplicates occur only within one process.
type MemoryStore struct {
	claimTable
	clock storeclock.Clock
	hub   notify.Hub

	mu         sync.RWMutex
	entries    map[string]*driver.Entry
	order      sortedset.Set[memorySortKey]
	nextExpiry int64 // no entry expires before this time
}

// claimTable provides Hold and Wait. The alias keeps the embedded field unexported.
type claimTable = claimtable.Table

// A memorySortKey sorts pinned entries first, by key, and then the others by expiry.
type memorySortKey struct {
	expires int64
	key     string
}

func (k memorySortKey) Compare(other memorySortKey) int {
	if k.expires != other.expires {
		return cmp.Compare(k.expires, other.expires)
	}
	return strings.Compare(k.key, other.key)
}

func (k memorySortKey) isPinnedWithPrefix(prefix string) bool {
	return k.expires == driver.Pinned && strings.HasPrefix(k.key, prefix)
}

// memoryBatchSize limits the number of entries that one List or Sweep visits while it holds the lock.
const memoryBatchSize = 512

// NewMemoryStore returns an empty store, for [New].
func NewMemoryStore() *MemoryStore {
	return &MemoryStore{entries: make(map[string]*driver.Entry)}
}

func (s *MemoryStore) findHub() *notify.Hub { return &s.hub }

// Now implements [driver.Clock]. It does not follow the system clock backward.
func (s *MemoryStore) Now() int64 { return s.clock.Now() }

// Get implements [Store].
func (s *MemoryStore) Get(_ context.Context, key string) (driver.Entry, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.exportEntry(key), nil
}

// exportEntry returns the entry under key, with Held set only while its hold is in effect.
func (s *MemoryStore) exportEntry(key string) driver.Entry {
	entry := s.findEntry(key)
	entry.Held = claimtable.IsHeld(&s.claimTable, entry)
	return entry
}

// findEntry returns the entry under key as it was written, or the zero Entry.
func (s *MemoryStore) findEntry(key string) driver.Entry {
	if entry := s.entries[key]; entry != nil {
		return *entry
	}
	return driver.Entry{}
}

// Swap implements [Store].
func (s *MemoryStore) Swap(ctx context.Context, writes ...driver.Write) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, write := range writes {
		if !claimtable.CheckPrecondition(&s.claimTable, write, s.findEntry(write.Key)) {
			return driver.ErrConflict
		}
	}
	for _, write := range writes {
		switch write.Op {
		case driver.Put:
			s.putEntry(write.Entry)
			s.unpinEntries(write)
		case driver.Delete:
			s.deleteEntry(write.Key)
		}
	}
	s.sweepExpired(s.clock.Verified(), 8*len(writes))
	return nil
}

func (s *MemoryStore) putEntry(entry driver.Entry) {
	stored := s.entries[entry.Key]
	if stored == nil {
		stored = new(driver.Entry)
		s.entries[entry.Key] = stored
	} else {
		s.order.Remove(memorySortKey{stored.Expires, entry.Key})
	}
	*stored = entry
	s.order.Add(memorySortKey{entry.Expires, entry.Key})
	if entry.Expires != driver.Pinned {
		s.nextExpiry = min(s.nextExpiry, entry.Expires)
	}
}

func (s *MemoryStore) deleteEntry(key string) {
	if stored, ok := s.entries[key]; ok {
		s.order.Remove(memorySortKey{stored.Expires, key})
		delete(s.entries, key)
	}
}

// unpinEntries applies write.Unpin.
func (s *MemoryStore) unpinEntries(write driver.Write) {
	if write.Unpin == "" {
		return
	}
	var keys []string
	for sortKey := range s.order.From(memorySortKey{driver.Pinned, write.Unpin}) {
		if !sortKey.isPinnedWithPrefix(write.Unpin) {
			break
		}
		keys = append(keys, sortKey.key)
	}
	for _, key := range keys {
		s.putEntry(driver.Entry{Key: key, Version: write.Version, Expires: write.Expires, Data: s.entries[key].Data})
	}
}

// List implements [Store].
func (s *MemoryStore) List(_ context.Context, query driver.Query) (page []driver.Entry, next string, err error) {
	start := memorySortKey{driver.Pinned, query.Prefix}
	visitLimit := memoryBatchSize
	if query.PinnedOnly {
		start.key = max(query.Prefix, query.Start)
		if query.Limit > 0 {
			visitLimit = min(query.Limit, memoryBatchSize)
		}
	}
	if query.Cursor != "" {
		start = memorySortKey{int64(binary.BigEndian.Uint64([]byte(query.Cursor[:8]))), query.Cursor[8:]}
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	visitCount := 0
	for sortKey := range s.order.From(start) {
		if query.PinnedOnly && !sortKey.isPinnedWithPrefix(query.Prefix) {
			break
		}
		if visitCount == visitLimit {
			return page, string(binary.BigEndian.AppendUint64(nil, uint64(sortKey.expires))) + sortKey.key, nil
		}
		visitCount++
		if strings.HasPrefix(sortKey.key, query.Prefix) {
			page = append(page, s.exportEntry(sortKey.key))
		}
	}
	return page, "", nil
}

// Sweep implements [Store].
func (s *MemoryStore) Sweep(_ context.Context, now int64) (removed int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sweepExpired(min(now, s.clock.Verified()), memoryBatchSize), nil
}

// sweepExpired deletes up to limit entries that have expired by now, and returns their number.
func (s *MemoryStore) sweepExpired(now int64, limit int) int {
	if now < s.nextExpiry {
		return 0
	}
	var expiredKeys []string
	s.nextExpiry = driver.Never
	for sortKey := range s.order.From(memorySortKey{expires: driver.Pinned + 1}) {
		if sortKey.expires > now || len(expiredKeys) == limit {
			s.nextExpiry = sortKey.expires
			break
		}
		expiredKeys = append(expiredKeys, sortKey.key)
	}
	for _, key := range expiredKeys {
		s.deleteEntry(key)
	}
	return len(expiredKeys)
}

// Drain implements [Store]. A MemoryStore starts no goroutines.
func (s *MemoryStore) Drain() {}
