package sqlcore

import (
	"context"
	"sync"
	"sync/atomic"
)

// A reservation keeps one connection of a limited pool for as long as the store holds leases. Otherwise the
// application could occupy every connection, and the leases of its running calls would lapse.
//
// The connection is the one that wrote a claim, so it is reserved before that claim's fn starts. The store's
// other writes use it too, and so do its reads while the pool is exhausted.
type reservation struct {
	lock   chan struct{} // full while a session uses the reservation
	active atomic.Bool   // a connection is reserved, and is counted in reservedCounts

	mu   sync.Mutex
	conn Conn // nil if no connection is reserved, or a session has it
}

func (s *Store) shouldUseReservation(source connectionSource) bool {
	switch source {
	case preferReserved:
		return s.reservation.active.Load() || s.pool.Stats().MaxOpen > 1
	case preferPool:
		return s.reservation.active.Load() && s.pool.Stats().isExhausted()
	}
	return false
}

// acquire waits until no other session uses the reservation, and returns the reserved connection, if any.
// Unless it fails, the caller must call release.
func (r *reservation) acquire(ctx context.Context) (Conn, error) {
	select {
	case r.lock <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	conn := r.conn
	r.conn = nil
	return conn, nil
}

// release ends a session's use of the reservation. It keeps conn, and reports that, unless conn is nil,
// isUnneeded returns true, or the application would have no connection left.
func (r *reservation) release(pool Pool, conn Conn, isUnneeded func() bool) (kept bool) {
	defer func() { <-r.lock }()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.deactivate(pool)
	if conn == nil || isUnneeded() || !reservedCounts.tryIncrement(pool) {
		return false
	}
	r.active.Store(true)
	r.conn = conn
	return true
}

// cancelIfUnneeded returns the reserved connection to pool if isUnneeded returns true. If a session has the
// connection, its call of release does that instead.
func (r *reservation) cancelIfUnneeded(pool Pool, isUnneeded func() bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.conn != nil && isUnneeded() {
		r.conn.Release()
		r.conn = nil
		r.deactivate(pool)
	}
}

func (r *reservation) deactivate(pool Pool) {
	if r.active.Swap(false) {
		reservedCounts.decrement(pool)
	}
}

// reservedCounts keeps the stores that share a pool from reserving all of its connections.
var reservedCounts = reservedCounter{counts: make(map[any]int)}

type reservedCounter struct {
	mu     sync.Mutex
	counts map[any]int // by Pool.ID
}

// tryIncrement counts one more reserved connection, unless that would leave pool without another.
func (c *reservedCounter) tryIncrement(pool Pool) bool {
	maxOpen := pool.Stats().MaxOpen
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counts[pool.ID()]+1 >= maxOpen {
		return false
	}
	c.counts[pool.ID()]++
	return true
}

func (c *reservedCounter) decrement(pool Pool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts[pool.ID()]--
	if c.counts[pool.ID()] == 0 {
		delete(c.counts, pool.ID())
	}
}
