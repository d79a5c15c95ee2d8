// Package driver is the contract between idem and a store. Applications do not import it. The author
// of a store does, and tests the store with idemtest.TestStore.
//
// A store keeps opaque entries and changes several atomically by compare-and-swap. It knows nothing
// about states, fingerprints or results. Its errors need no "idem: " prefix; idem adds that and the key.
package driver

import (
	"context"
	"math"
)

// A Version identifies one write of an entry. The caller generates it and never uses it twice, so a
// store that loses a reply can read whether its write was committed. Zero means that there is no entry.
type Version uint64

// The two values of [Entry.Expires] that are not a time.
const (
	Pinned int64 = 0             // no expiry has been set yet
	Never  int64 = math.MaxInt64 // the entry does not expire
)

// An Entry is what a store keeps under one key. Neither side modifies Data after passing it to the other.
type Entry struct {
	Key     string // 1 to 2,100 arbitrary bytes
	Version Version
	Expires int64 // Unix nanoseconds, [Pinned] or [Never]
	Data    []byte

	// Held is written as true for a claim, which is always [Pinned]. It is read as true for as long as
	// the claim's [Store.Hold] is in effect.
	Held bool

	// Err is set by Get and List if the store has the entry but cannot read it, and wraps [ErrCorrupt].
	// The entry then has no Data and is [Pinned], and a Swap that has its Version as Old replaces or
	// deletes it. In List, an entry with Err and no Key stands for entries whose keys are unreadable too.
	Err error
}

// An Op is what a [Write] does if its precondition holds.
type Op uint8

// The operations of a [Write].
const (
	Check  Op = iota // change nothing
	Put              // store the Write's Entry
	Delete           // remove the entry
)

// A Write is a precondition on the entry under Key, and a change to that entry.
type Write struct {
	Entry // only Key is used, unless Op is Put
	Op    Op

	Old    Version // precondition: the version of the stored entry; zero for no entry
	Lapsed bool    // precondition: the stored entry is not held

	// NoDependents guarantees that no write to another key has version Old as a precondition, so the
	// store need not serialize this write with such writes.
	NoDependents bool

	// CancelOnLapse, on a claim, asks a store with leases to cancel the context from [Store.Hold] as soon as
	// the lease may have lapsed, even if nobody has replaced the claim.
	CancelOnLapse bool

	// Unpin, on a Put, is a key prefix. Every [Pinned] entry with that prefix takes this Entry's Version
	// and Expires, and is no longer held. Empty means none.
	Unpin string
}

// A Query selects one page of entries.
type Query struct {
	Prefix     string // only keys with this prefix
	PinnedOnly bool   // only [Pinned] entries, in a time that does not depend on the number of others
	Cursor     string // where the previous page ended; empty for the first page

	// Start and Limit are hints for a PinnedOnly query. A store that ignores them is correct, but slows
	// down an outbox.
	Start string // the first page may omit the keys before Start
	Limit int    // if positive, the page needs no more than this number of entries
}

// A Store keeps entries. Its methods are safe for concurrent use. What they read is durable, and no
// older than any Swap that has returned.
type Store interface {
	// Get returns the entry under key, expired or not, or the zero Entry. It writes nothing.
	Get(ctx context.Context, key string) (Entry, error)

	// Swap applies all of the writes or none, and returns once they are durable. Their keys differ.
	// After [ErrConflict] or ctx's error, nothing was or will be changed. After any other error, the
	// writes may or may not have been committed.
	//
	// While it is written to, a store also removes expired entries: a few at a time, faster than entries
	// are added, and starting with its first write.
	Swap(ctx context.Context, writes ...Write) error

	// List returns a page of bounded size, which may be empty, and the cursor of the next page, or ""
	// after the last. An entry that does not change during the listing is on exactly one page. An entry
	// that is unpinned during the listing is on at least one, unless PinnedOnly is set.
	//
	// An outbox requires the entries of a PinnedOnly query to be in the byte order of their keys.
	List(ctx context.Context, q Query) (page []Entry, next string, err error)

	// Sweep removes a small batch of the entries whose Expires is a time no later than now, and returns
	// their number. Zero means that none is left. A store that is a [Clock] removes no entry before it
	// has verified that the entry's expiry has passed, whatever now is.
	Sweep(ctx context.Context, now int64) (removed int, err error)

	// Hold is called before a Swap writes the claim with this key and version. It keeps that claim held
	// until release is called or the process exits; a store that processes share uses a lease for this.
	// If the store finds that another caller has replaced the claim, it cancels held, which is derived
	// from ctx.
	Hold(ctx context.Context, key string, v Version) (held context.Context, release func())

	// Wait returns nil once the claim with this key and version has been replaced or is no longer held,
	// and ctx's error if ctx ends first.
	Wait(ctx context.Context, key string, v Version) error

	// Drain returns when no goroutine remains from calls that have returned. The store stays usable.
	Drain()
}
