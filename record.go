package idem

import (
	"cmp"
	"context"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/encoding/record"
)

// A State is what is known about a key's operation.
type State uint8

// The states of a record. Done and Failed are terminal, and only terminal records expire.
const (
	absent     State = 0
	Running    State = record.Running    // fn is running
	Done       State = record.Done       // the outcome is a value
	Failed     State = record.Failed     // the outcome is a *FinalError
	InDoubt    State = record.InDoubt    // the effect may or may not have happened
	Unfinished State = record.Unfinished // a flow that is waiting for a retry
	Pending    State = record.Pending    // enqueued in an outbox, and nothing has happened yet
)

var stateNames = map[State]string{
	Running: "running", Done: "done", Failed: "failed", InDoubt: "in doubt", Unfinished: "unfinished",
	Pending: "pending",
}

// String returns "running", "done", "failed", "in doubt", "unfinished" or "pending".
func (s State) String() string {
	if name, ok := stateNames[s]; ok {
		return name
	}
	return fmt.Sprintf("State(%d)", uint8(s))
}

func (s State) isTerminal() bool { return s == Done || s == Failed }

// A Record is a copy of what was stored about a key at one moment.
type Record struct {
	Key     Key
	State   State
	Version uint64 // differs after every change; [Resolve] compares it
	Note    string // see [Note]
	Token   string // see [Token]
	Owner   string // host and process of the last attempt, until the record is terminal

	Created  time.Time // when the key was first claimed or enqueued
	Updated  time.Time // the last change
	Expires  time.Time // zero if the record never expires, or has no expiry yet
	Attempts int       // how often fn has been started

	// AttemptEnded is when the last attempt of an InDoubt or Unfinished record ended. After a crash it is
	// zero until [Reconcile] finds the claim without an owner, and then it is that time.
	AttemptEnded time.Time

	// RepeatableUntil is when the [Repeatable] window of the first claim closes. It is zero if that claim
	// had none, or the record is terminal.
	RepeatableUntil time.Time

	LastError    string // of the last attempt; if Failed, the FinalError's message
	Code         string // if Failed, the FinalError's code
	Result       []byte // if Done: JSON, the string or bytes themselves, or the codec's output
	ManualResult bool   // Result is JSON that an operator entered, and may correct

	// These fields describe an operation of an outbox, until it is terminal.
	IsEnqueued bool
	NextRun    time.Time // when the next attempt is due, if its predecessors are done; zero if none is scheduled
	Attention  string    // why workers have stopped making attempts, if they have

	IsFlow bool // created by [Flow]; see [Record.Steps]
	Parent Key  // for a step, its flow; otherwise zero
}

// Lookup returns the key's record, or [ErrNotFound]. It does not wait for a running call.
//
// If the record is corrupt or was written by a newer version, Lookup returns an error together with a Record
// that has only Key, State, Version and LastError. [Resolve] accepts that Record.
func (k Key) Lookup(ctx context.Context) (Record, error) {
	db, err := beginKeyCall(ctx, k)
	if err != nil {
		return Record{}, err
	}
	defer db.endCall()
	current, err := db.loadRecord(ctx, k)
	if err != nil {
		return Record{}, err
	}
	if current.state() == absent {
		return Record{}, newNotFoundError(k)
	}
	return current.export(k)
}

// beginKeyCall validates key and calls beginCall on its DB, which it returns.
func beginKeyCall(ctx context.Context, key Key) (*DB, error) {
	if err := cmp.Or(key.validate(), ctx.Err()); err != nil {
		return nil, err
	}
	return key.scope.db, key.scope.db.beginCall(ctx, key)
}

// A recordSnapshot is a store's entry, decoded and interpreted at the time readAt: an expired record is
// absent, and a claim that nobody holds is in doubt, or unfinished if it is a flow's.
type recordSnapshot struct {
	record.Record
	version       driver.Version
	expires       int64
	readAt        int64 // zero if the record is terminal
	decodeErr     error // if not nil, the record is unreadable, and State is the only field of Record that is set
	provedNotDone bool  // the record is in doubt, but this call's lookup has proved that nothing happened
	lapsed        bool  // the entry is a claim that is not held; an owner that is only late can still complete it
}

func (s *recordSnapshot) state() State { return State(s.State) }

// loadRecord reads the record of key from the store. An unreadable record is no error; see decodeErr.
func (db *DB) loadRecord(ctx context.Context, key Key) (recordSnapshot, error) {
	now := db.now()
	entry, err := db.store.Get(ctx, key.id)
	if err != nil {
		return recordSnapshot{}, newStoreError(ctx, key, err)
	}
	snapshot, _ := db.decodeRecord(entry, now) // the snapshot contains the error
	return snapshot, nil
}

// decodeRecord interprets entry, which counts as absent if it had expired by expiryTime. It also returns the
// snapshot's decodeErr.
func (db *DB) decodeRecord(entry driver.Entry, expiryTime int64) (recordSnapshot, error) {
	snapshot := recordSnapshot{version: entry.Version, expires: entry.Expires, decodeErr: entry.Err}
	// The read may have corrected a store's clock that was ahead when expiryTime was taken.
	isExpired := hasExpiry(entry.Expires) && entry.Expires <= expiryTime && entry.Expires <= db.now()
	if entry.Err == nil && entry.Version != 0 && !isExpired {
		snapshot.decodeErr = snapshot.Decode(entry.Data)
	}
	if !snapshot.state().isTerminal() {
		snapshot.readAt = db.now()
	}
	switch {
	case snapshot.decodeErr != nil && entry.Held:
		snapshot.Record = record.Record{State: record.Running}
	case snapshot.decodeErr != nil:
		snapshot.Record = record.Record{State: record.InDoubt}
	case snapshot.state() == Running && !entry.Held:
		snapshot.markLapsed()
	}
	return snapshot, snapshot.decodeErr
}

func (s *recordSnapshot) markLapsed() {
	s.lapsed = true
	if !isLookupClaim(&s.Record) {
		s.Error = "its owner, " + s.Owner + ", stopped or lost the store before it stored an outcome"
	}
	s.State = record.InDoubt
	if s.Flow {
		s.State = record.Unfinished
	}
}

func hasExpiry(expires int64) bool { return expires != driver.Pinned && expires != driver.Never }

// export returns the snapshot as a Record and, if it is unreadable, an error too.
func (s *recordSnapshot) export(key Key) (Record, error) {
	if s.decodeErr != nil {
		reason := s.decodeErr.Error()
		placeholder := Record{Key: key, State: s.state(), Version: uint64(s.version), LastError: reason}
		return placeholder, &keyError{key: key, cause: s.decodeErr, reason: reason}
	}
	exported := Record{
		Key:          key,
		State:        s.state(),
		Version:      uint64(s.version),
		Note:         s.Note,
		Token:        uuid.UUID(s.Token).String(),
		Owner:        s.Owner,
		Created:      time.Unix(0, findCreationTime(&s.Record)),
		Updated:      time.Unix(0, s.Updated),
		Attempts:     int(s.Attempts),
		LastError:    s.Error,
		Code:         s.Code,
		ManualResult: s.Format == record.ManualJSON,
		IsFlow:       s.Flow,
	}
	if hasExpiry(s.expires) {
		exported.Expires = time.Unix(0, s.expires)
	}
	isOpen := s.state() == InDoubt || s.state() == Unfinished
	if s.AttemptEnded != 0 || isOpen && !s.lapsed {
		exported.AttemptEnded = time.Unix(0, findAttemptEnd(s))
	}
	if s.Repeatable > 0 && !s.state().isTerminal() {
		exported.RepeatableUntil = time.Unix(0, addSaturating(s.Created, s.Repeatable))
	}
	if s.state() == Done {
		exported.Result = exportResult(&s.Record)
	}
	if s.Operation != nil {
		exported.IsEnqueued = true
		exported.Attention = s.Operation.Attention
		if s.Operation.Attention == "" && s.state() != Running {
			exported.NextRun = time.Unix(0, findDueTime(s.Operation))
		}
	}
	if s.Parent != "" {
		exported.Parent = Key{scope: key.scope, id: s.Parent}
	}
	return exported, nil
}

// maxTextBytes limits a record's note, error code and error message.
const maxTextBytes = 4 << 10

// truncateText returns at most maxTextBytes of text, and does not split a character.
func truncateText(text string) string {
	if len(text) <= maxTextBytes {
		return text
	}
	end := maxTextBytes
	for end > maxTextBytes-utf8.UTFMax && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end]
}
