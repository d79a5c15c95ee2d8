// Package admin contains what the admin page and the idem command share: how records are read and
// formatted for an operator, and how an operator's input becomes a call of idem.Resolve.
package admin

import (
	"context"
	"errors"
	"iter"

	"github.com/idem/idem"
)

// An Entry is a record as an operator sees it, which may be unreadable.
type Entry struct {
	idem.Record

	// ReadError is not nil if the record is corrupt or was written by a newer version of idem. Record
	// then has only Key, Version and State, which are enough for idem.Resolve.
	ReadError error
}

// HasKey reports whether the entry's key is readable. An entry without a key can stand for several
// records, and cannot be resolved.
func (e Entry) HasKey() bool { return e.Key != idem.Key{} }

// NeedsAttention reports whether an operator should look at the entry: it is in doubt or unreadable, it is an
// unfinished flow that no outbox will resume, or its outbox has stopped making attempts.
func (e Entry) NeedsAttention() bool {
	switch e.State {
	case idem.InDoubt:
		return true
	case idem.Pending, idem.Unfinished:
		return !e.IsEnqueued || e.Attention != ""
	default:
		return false
	}
}

// newEntry returns err as the entry's ReadError if it came with a record, and as an error otherwise.
func newEntry(record idem.Record, err error) (Entry, error) {
	entry := Entry{Record: record, ReadError: err}
	if err == nil {
		return entry, nil
	}
	if !entry.HasKey() {
		return Entry{}, err
	}
	entry.LastError = "" // it repeats err
	return entry, nil
}

// Lookup returns the entry for keyText, which has the syntax of idem.Key.String.
func Lookup(ctx context.Context, db *idem.DB, keyText string) (Entry, error) {
	key, err := db.ParseKey(keyText)
	if err != nil {
		return Entry{}, err
	}
	return newEntry(key.Lookup(ctx))
}

// Entries converts the sequence that List or Steps returned. Corruption that hides the keys of some records
// becomes an entry without a key. An error in the result ends it.
func Entries(records iter.Seq2[idem.Record, error]) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for record, recordErr := range records {
			entry, err := newEntry(record, recordErr)
			if errors.Is(err, idem.ErrCorrupt) {
				entry.ReadError = err
				err = nil
			}
			if !yield(entry, err) {
				return
			}
		}
	}
}
