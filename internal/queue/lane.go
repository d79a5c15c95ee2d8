package queue

import (
	"context"
	"fmt"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/encoding/record"
)

// HeaderKey returns the key of the header of lane, which is also the prefix of its waiting operations.
func (s Set) HeaderKey(lane string) string { return s.prefix + string(kindLane) + lane }

func (s Set) buildWaiterKey(item Item) string {
	return s.HeaderKey(item.Position.Lane) + encodeNumber(item.Position.Sequence) + item.RecordKey
}

// An Appender plans one swap that adds operations to their queues and lanes.
type Appender struct {
	set     Set
	headers map[string]*header // by key
	writes  []driver.Write
}

type header struct {
	storedVersion driver.Version
	last          record.Position // of the last operation; only Sequence and Version are used
	isChanged     bool
}

// NewAppender returns an Appender, given the stored header, or the zero Entry, for the key of each lane that it
// will append to.
func (s Set) NewAppender(headers map[string]driver.Entry) (*Appender, error) {
	appender := &Appender{set: s, headers: make(map[string]*header, len(headers))}
	for key, entry := range headers {
		added := &header{storedVersion: entry.Version}
		if entry.Version != 0 {
			last, err := record.DecodePosition(entry.Data)
			if err != nil {
				return nil, fmt.Errorf("reading the state of the ordering key: %w", err)
			}
			added.last = last
		}
		appender.headers[key] = added
	}
	return appender, nil
}

// Append adds item after all operations in its lane, and returns its position with the sequence number.
func (a *Appender) Append(item Item) record.Position {
	if item.Position.Lane == "" {
		a.writes = append(a.writes, a.set.PlanInsert(item))
		return item.Position
	}
	lane := a.headers[a.set.HeaderKey(item.Position.Lane)]
	item.Position.Sequence = lane.last.Sequence + 1
	lane.last = record.Position{Sequence: item.Position.Sequence, Version: item.Position.Version}
	lane.isChanged = true
	if item.Position.Sequence == 1 { // a lane has a header only while it has operations
		a.writes = append(a.writes, a.set.PlanInsert(item))
	} else {
		a.writes = append(a.writes, buildPut(a.set.buildWaiterKey(item), item.Position))
	}
	return item.Position
}

// Writes returns the writes for all calls of Append.
func (a *Appender) Writes() []driver.Write {
	writes := a.writes
	for key, lane := range a.headers {
		if lane.isChanged {
			write := buildPut(key, lane.last)
			write.Old = lane.storedVersion
			writes = append(writes, write)
		}
	}
	return writes
}

// IsWaiting reports whether item has a predecessor in its lane. Once that is false, it stays false.
func (s Set) IsWaiting(ctx context.Context, item Item) (bool, error) {
	if item.Position.Lane == "" {
		return false, nil
	}
	entry, err := s.store.Get(ctx, s.buildWaiterKey(item))
	return entry.Version != 0, err
}

// PlanRemoval returns the writes that remove item from its queue or lane, and unblock its successor.
func (s Set) PlanRemoval(ctx context.Context, item Item) ([]driver.Write, error) {
	if item.Position.Sequence == 0 {
		return []driver.Write{s.PlanDelete(item)}, nil
	}
	// The header is listed before the waiting operations. If one is appended in between, deleting it fails.
	headerKey := s.HeaderKey(item.Position.Lane)
	entries, err := s.listEntries(ctx, headerKey, headerKey, 2)
	if err != nil {
		return nil, err
	}
	writes := []driver.Write{s.PlanDelete(item)}
	for _, entry := range entries {
		if entry.Key != headerKey {
			return s.planRemovalBefore(ctx, item, entry)
		}
		writes = append(writes, buildDelete(headerKey, entry.Version))
	}
	return writes, nil
}

// planRemovalBefore is PlanRemoval for a lane whose first waiting operation is firstWaiter.
func (s Set) planRemovalBefore(ctx context.Context, item Item, firstWaiter driver.Entry) ([]driver.Write, error) {
	suffix := firstWaiter.Key[len(s.HeaderKey(item.Position.Lane)):]
	if decodeNumber(suffix) <= item.Position.Sequence { // item is waiting too
		return []driver.Write{buildDelete(s.buildWaiterKey(item), driver.Version(item.Position.Version))}, nil
	}
	successor := Item{RecordKey: suffix[numberSize:]}
	position, err := record.DecodePosition(firstWaiter.Data)
	if err != nil {
		position, err = s.recoverPosition(ctx, successor.RecordKey)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the next operation with the ordering key: %w", err)
	}
	successor.Position = position
	unblock := buildDelete(firstWaiter.Key, firstWaiter.Version)
	return []driver.Write{s.PlanDelete(item), unblock, s.PlanInsert(successor)}, nil
}

// recoverPosition reads the position of an operation from its record, for an entry that is corrupt.
func (s Set) recoverPosition(ctx context.Context, recordKey string) (record.Position, error) {
	entry, err := s.store.Get(ctx, recordKey)
	if err != nil {
		return record.Position{}, err
	}
	var stored record.Record
	if stored.Decode(entry.Data) != nil || stored.Operation == nil {
		return record.Position{}, driver.ErrCorrupt
	}
	return stored.Operation.Position, nil
}
