// Package queue stores the queues of an outbox as pinned entries of a [driver.Store]. It plans writes, which
// the caller applies in one swap with the change to the operation's record.
//
// Every key starts with a zero byte, which no record's key does, and a hash of the scope's name. One byte then
// selects the kind of entry:
//
//	a queue, time, record key          an operation in a [record.Queue], in the order in which it is due
//	'l', lane                          a lane's header, with the last sequence number
//	'l', lane, sequence, record key    an operation that waits for its predecessor in the lane
//	't', record key                    an operation that is attached to a running call
//
// A lane holds the operations that share an ordering key. Only its first operation is in a queue, and removing
// that one moves the next into a queue. So finding a due operation never visits a blocked one.
package queue

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/encoding/record"
)

// FirstRecordKey sorts after the keys of this package, and before the key of every record.
const FirstRecordKey = "\x01"

const (
	hashSize   = 16
	numberSize = 8
	prefixSize = 1 + hashSize + 1 // up to and including the kind

	kindLane       = 'l'
	kindAttachment = 't'
)

// IsInternalKey reports whether key belongs to this package, and not to a record.
func IsInternalKey(key string) bool { return key != "" && key < FirstRecordKey }

// HoldsPosition reports whether the entry under key holds a [record.Position]. Any other entry holds a record.
func HoldsPosition(key string) bool {
	return IsInternalKey(key) && len(key) >= prefixSize && key[prefixSize-1] != kindAttachment
}

// Hash returns the short form of a scope's name or an ordering key.
func Hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return string(sum[:hashSize])
}

// A Set is the queues and lanes of one scope.
type Set struct {
	store  driver.Store
	prefix string
}

// NewSet returns the Set of the scope with this name.
func NewSet(store driver.Store, scopeName string) Set { return Set{store, "\x00" + Hash(scopeName)} }

// An Item is an operation's entry in a queue.
type Item struct {
	RecordKey string
	Position  record.Position
}

// Topic returns the prefix of the keys in queue, which is also the topic of its notifications.
func (s Set) Topic(queue record.Queue) string { return s.prefix + string(rune(queue)) }

// AttachmentKey returns the key of the operation that is attached to the running call with recordKey.
func (s Set) AttachmentKey(recordKey string) string {
	return s.prefix + string(kindAttachment) + recordKey
}

// ParseItemKey returns the topic and the record's key if key is that of an entry in a queue.
func ParseItemKey(key string) (topic, recordKey string, ok bool) {
	if !IsInternalKey(key) || len(key) < prefixSize+numberSize {
		return "", "", false
	}
	kind := key[prefixSize-1]
	return key[:prefixSize], key[prefixSize+numberSize:], kind != kindLane && kind != kindAttachment
}

func (s Set) buildItemKey(item Item) string {
	return s.Topic(item.Position.Queue) + encodeNumber(item.Position.Time) + item.RecordKey
}

func encodeNumber(number int64) string {
	return string(binary.BigEndian.AppendUint64(nil, uint64(max(number, 0))))
}

// buildPut returns the write that creates an entry for position under key.
func buildPut(key string, position record.Position) driver.Write {
	entry := driver.Entry{Key: key, Version: driver.Version(position.Version), Data: position.Encode()}
	return driver.Write{Entry: entry, Op: driver.Put}
}

func buildDelete(key string, old driver.Version) driver.Write {
	return driver.Write{Key: key, Op: driver.Delete, Old: old}
}

// PlanInsert returns the write that adds item to its queue, regardless of its lane.
func (s Set) PlanInsert(item Item) driver.Write { return buildPut(s.buildItemKey(item), item.Position) }

// PlanDelete returns the write that removes item from its queue, regardless of its lane.
func (s Set) PlanDelete(item Item) driver.Write {
	return buildDelete(s.buildItemKey(item), driver.Version(item.Position.Version))
}

// PlanMove returns the writes that move item to destination. The item must be the first in its lane, unless
// it stays where it is.
func (s Set) PlanMove(item Item, destination record.Position) []driver.Write {
	if item.Position == destination {
		return nil
	}
	return []driver.Write{s.PlanDelete(item), s.PlanInsert(Item{item.RecordKey, destination})}
}

// RefreshVersions sets the precondition of each write to an entry in a queue to the stored version, so that a
// corrupt or missing entry does not block the change to its record forever.
func (s Set) RefreshVersions(ctx context.Context, recordKey string, writes []driver.Write) ([]driver.Write, error) {
	for index, write := range writes {
		if _, owner, ok := ParseItemKey(write.Key); ok && owner == recordKey {
			entry, err := s.store.Get(ctx, write.Key)
			if err != nil {
				return nil, err
			}
			writes[index].Old = entry.Version
		}
	}
	return slices.DeleteFunc(writes, func(write driver.Write) bool {
		return write.Op == driver.Delete && write.Old == 0
	}), nil
}

// List returns the first limit items of queue whose time is at least startTime, or all if there are fewer.
func (s Set) List(ctx context.Context, queue record.Queue, startTime int64, limit int) ([]Item, error) {
	topic := s.Topic(queue)
	entries, err := s.listEntries(ctx, topic, topic+encodeNumber(startTime), limit)
	items := make([]Item, 0, len(entries))
	for _, entry := range entries {
		if item, ok := ParseItem(entry); ok {
			items = append(items, item)
		}
	}
	return items, err
}

// ParseItem returns the item of entry, if that is an entry in a queue.
func ParseItem(entry driver.Entry) (Item, bool) {
	_, recordKey, ok := ParseItemKey(entry.Key)
	if !ok {
		return Item{}, false
	}
	position, err := record.DecodePosition(entry.Data)
	if err != nil { // the key is enough to find the record, which has the whole position
		position.Queue = record.Queue(entry.Key[prefixSize-1])
		position.Time = decodeNumber(entry.Key[prefixSize:])
	}
	return Item{recordKey, position}, true
}

func decodeNumber(text string) int64 {
	return int64(binary.BigEndian.Uint64([]byte(text[:numberSize])))
}

// listEntries returns, in key order, up to limit entries that have prefix and are not before start.
func (s Set) listEntries(ctx context.Context, prefix, start string, limit int) ([]driver.Entry, error) {
	query := driver.Query{Prefix: prefix, PinnedOnly: true, Start: start}
	var entries []driver.Entry
	previousKey := ""
	for {
		query.Limit = limit - len(entries)
		page, cursor, err := s.store.List(ctx, query)
		if err != nil {
			return nil, err
		}
		for _, entry := range page {
			if entry.Err == nil { // a store may list unreadable entries last
				if entry.Key < previousKey {
					return nil, fmt.Errorf("%w: an outbox needs store %T to list pinned entries in key order",
						driver.ErrPermanent, s.store)
				}
				previousKey = entry.Key
			}
			if entry.Key >= start {
				entries = append(entries, entry)
			}
		}
		if cursor == "" || len(entries) >= limit {
			slices.SortFunc(entries, func(a, b driver.Entry) int { return strings.Compare(a.Key, b.Key) })
			return entries[:min(len(entries), limit)], nil
		}
		query.Cursor = cursor
	}
}
