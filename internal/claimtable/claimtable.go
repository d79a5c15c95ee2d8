// Package claimtable tracks which claims this process holds, for stores that no other process shares. A
// stored claim that is not in the table has no owner.
//
// IsHeld and CheckPrecondition are functions, so that a public store can embed a Table without exporting them.
package claimtable

import (
	"context"
	"sync"

	"github.com/idem/idem/driver"
)

type claimID struct {
	key     string
	version driver.Version
}

// A Table implements Hold and Wait of [driver.Store]. The zero Table is empty and ready to use.
type Table struct {
	mu     sync.Mutex
	claims map[claimID]chan struct{} // closed on release; nil until the first Wait
}

// Hold holds a claim until release is called.
func (t *Table) Hold(ctx context.Context, key string, version driver.Version) (held context.Context, release func()) {
	id := claimID{key, version}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.claims == nil {
		t.claims = make(map[claimID]chan struct{})
	}
	t.claims[id] = nil
	return ctx, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if released := t.claims[id]; released != nil {
			close(released)
		}
		delete(t.claims, id)
	}
}

// Wait returns once the claim is not held, or ctx ends.
func (t *Table) Wait(ctx context.Context, key string, version driver.Version) error {
	id := claimID{key, version}
	t.mu.Lock()
	released, held := t.claims[id]
	if held && released == nil {
		released = make(chan struct{})
		t.claims[id] = released
	}
	t.mu.Unlock()
	if !held {
		return nil
	}
	select {
	case <-released:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// IsHeld reports whether entry is a claim that table holds.
func IsHeld(table *Table, entry driver.Entry) bool {
	if !entry.Held {
		return false
	}
	table.mu.Lock()
	defer table.mu.Unlock()
	_, held := table.claims[claimID{entry.Key, entry.Version}]
	return held
}

// CheckPrecondition reports whether the stored entry satisfies the precondition of write.
func CheckPrecondition(table *Table, write driver.Write, stored driver.Entry) bool {
	return stored.Version == write.Old && (!write.Lapsed || !IsHeld(table, stored))
}
