package idem

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/google/uuid"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/queue"
)

// List yields the scope's records, steps included, that are in one of the states, or all records if no
// state is given.
//
// For a record that is corrupt or was written by a newer version, List yields an error together with the
// Record that [Key.Lookup] returns for it, or with the zero Record if its key is unreadable too, and then
// continues. Any other error ends the sequence.
//
// List streams in no particular order and holds no lock, so the loop may call [Resolve] or [Do]. Keys that
// are first claimed during the listing are omitted. Unless Done or Failed records are requested, its cost
// does not depend on their number.
func (s *Scope) List(ctx context.Context, states ...State) iter.Seq2[Record, error] {
	if err := s.validate(); err != nil {
		return func(yield func(Record, error) bool) { yield(Record{}, fmt.Errorf("%w: %w", ErrInvalid, err)) }
	}
	return s.db.listRecords(ctx, s, driver.Query{Prefix: s.prefix}, states)
}

// List is [Scope.List] over every scope in the store.
func (db *DB) List(ctx context.Context, states ...State) iter.Seq2[Record, error] {
	return db.listRecords(ctx, nil, driver.Query{Start: queue.FirstRecordKey}, states)
}

// Steps yields the current records of a flow's direct steps, in the same way as [Scope.List]. For a record
// that is not a flow's, it yields nothing.
func (r Record) Steps(ctx context.Context) iter.Seq2[Record, error] {
	token, err := uuid.Parse(r.Token)
	if err != nil || !r.IsFlow || r.Key.isZero() {
		return func(func(Record, error) bool) {}
	}
	query := driver.Query{Prefix: r.Key.buildStepPrefix(token), PinnedOnly: !r.State.isTerminal()}
	return r.Key.scope.db.listRecords(ctx, r.Key.scope, query, nil)
}

// listRecords yields the records that query and states select. Their keys are in scope, if it is not nil.
func (db *DB) listRecords(
	ctx context.Context, scope *Scope, query driver.Query, states []State,
) iter.Seq2[Record, error] {
	if len(states) > 0 && !slices.ContainsFunc(states, State.isTerminal) {
		query.PinnedOnly = true
	}
	return func(yield func(Record, error) bool) {
		start := db.now()
		seenPinned := make(map[string]bool) // an entry moves when it is unpinned, so it can be listed again
		for entry, err := range listEntries(ctx, query, db.readPage) {
			if err != nil {
				yield(Record{}, err)
				return
			}
			if queue.IsInternalKey(entry.Key) {
				continue
			}
			if entry.Key == "" {
				if !yield(Record{}, fmt.Errorf("idem: listing: %w", entry.Err)) {
					return
				}
				continue
			}
			now := db.now()
			snapshot, decodeErr := db.decodeRecord(entry, now)
			isSelected := snapshot.state() != absent && (len(states) == 0 || slices.Contains(states, snapshot.state()))
			created := findCreationTime(&snapshot.Record)
			isNew := start < created && created <= now
			if !isSelected && decodeErr == nil || isNew || seenPinned[entry.Key] {
				continue
			}
			if entry.Expires == driver.Pinned && !query.PinnedOnly {
				seenPinned[entry.Key] = true
			}
			key := Key{scope: scope, id: entry.Key}
			if scope == nil {
				key.scope = db.findScope(key.Scope())
			}
			if !yield(snapshot.export(key)) {
				return
			}
		}
	}
}

// readPage reads one page as a call of its own, so that Close never waits for the caller's loop.
func (db *DB) readPage(ctx context.Context, query driver.Query) ([]driver.Entry, string, error) {
	if err := db.beginCall(ctx, Key{}); err != nil {
		return nil, "", err
	}
	defer db.endCall()
	page, cursor, err := db.store.List(ctx, query)
	if err != nil {
		return nil, "", fmt.Errorf("idem: listing: %w", err)
	}
	return page, cursor, nil
}

// A pageReader has the signature of [Store.List].
type pageReader func(context.Context, driver.Query) (page []driver.Entry, cursor string, err error)

// listEntries yields the entries of every page of firstQuery. An error ends the sequence.
func listEntries(ctx context.Context, firstQuery driver.Query, read pageReader) iter.Seq2[driver.Entry, error] {
	return func(yield func(driver.Entry, error) bool) {
		query := firstQuery
		for ctx.Err() == nil {
			page, cursor, err := read(ctx, query)
			if err != nil {
				yield(driver.Entry{}, err)
				return
			}
			for _, entry := range page {
				if !yield(entry, nil) {
					return
				}
			}
			if cursor == "" {
				return
			}
			query.Cursor = cursor
		}
		yield(driver.Entry{}, ctx.Err())
	}
}
