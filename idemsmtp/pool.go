package idemsmtp

import (
	"context"
	"slices"
	"sync"
	"time"
)

// reducedLimitDuration is how long a pool opens no more connections after the server has refused one.
const reducedLimitDuration = time.Minute

// The pools are not fields of Sender, so that a Sender can be copied, or created for each message.
var (
	poolsMu sync.Mutex // guards pools and the fields of every pool
	pools   = map[poolKey]*pool{}
)

type poolKey struct {
	addr, username string
	maxConnections int
}

// A pool limits and reuses the connections of one account. It exists while it has a caller or an idle connection.
//
// Each caller holds a permit for one connection, and dials only after it has found no idle connection or has closed
// one. So the limit on permits also limits the open connections.
type pool struct {
	key         poolKey
	permitCount int
	waiters     []chan struct{} // in order of arrival; closing one grants a permit
	idle        []*idleConn     // the most recently used is last

	reducedLimit int
	reducedUntil time.Time
}

type idleConn struct {
	*conn
	expiry *time.Timer
}

// acquirePool waits for a permit of the pool for key, or until ctx ends. In both cases the caller must call release.
func acquirePool(ctx context.Context, key poolKey) *pool {
	poolsMu.Lock()
	defer poolsMu.Unlock()
	p := pools[key]
	if p == nil {
		p = &pool{key: key}
		pools[key] = p
	}
	p.waitForPermit(ctx)
	return p
}

// waitForPermit unlocks poolsMu while it waits. If ctx ends, it takes a permit above the limit, for release to return.
func (p *pool) waitForPermit(ctx context.Context) {
	granted := make(chan struct{})
	p.waiters = append(p.waiters, granted)
	p.grantPermits()
	poolsMu.Unlock()
	select {
	case <-granted:
		poolsMu.Lock()
	case <-ctx.Done():
		poolsMu.Lock()
		if index := slices.Index(p.waiters, granted); index >= 0 {
			p.waiters = slices.Delete(p.waiters, index, index+1)
			p.permitCount++
		}
	}
}

func (p *pool) grantPermits() {
	limit := p.key.maxConnections
	if time.Now().Before(p.reducedUntil) {
		limit = p.reducedLimit
	}
	for len(p.waiters) > 0 && p.permitCount < limit {
		close(p.waiters[0])
		p.waiters = p.waiters[1:]
		p.permitCount++
	}
}

func (p *pool) release() {
	poolsMu.Lock()
	defer poolsMu.Unlock()
	p.permitCount--
	p.grantPermits()
	p.deleteIfUnused()
}

func (p *pool) deleteIfUnused() {
	if p.permitCount == 0 && len(p.idle) == 0 {
		delete(pools, p.key)
	}
}

// waitForOtherConn is for a caller whose new connection the server has refused. It lowers the limit to the number of
// other callers, and waits for one of them. It returns false if the pool has no other connection.
func (p *pool) waitForOtherConn(ctx context.Context) bool {
	poolsMu.Lock()
	defer poolsMu.Unlock()
	if len(p.idle) > 0 {
		return true
	}
	if p.permitCount == 1 {
		return false
	}
	p.permitCount--
	p.reducedLimit = min(p.permitCount, p.key.maxConnections)
	p.reducedUntil = time.Now().Add(reducedLimitDuration)
	p.waitForPermit(ctx)
	return true
}

// takeIdle returns the most recently used connection, or nil if there is none.
func (p *pool) takeIdle() *conn {
	poolsMu.Lock()
	defer poolsMu.Unlock()
	if len(p.idle) == 0 {
		return nil
	}
	return p.removeIdle(len(p.idle) - 1)
}

func (p *pool) removeIdle(index int) *conn {
	removed := p.idle[index]
	removed.expiry.Stop()
	p.idle = slices.Delete(p.idle, index, index+1)
	p.deleteIfUnused()
	return removed.conn
}

// putIdle keeps c for reuse, and closes it after idleTimeout.
func (p *pool) putIdle(c *conn, idleTimeout time.Duration) {
	poolsMu.Lock()
	defer poolsMu.Unlock()
	added := &idleConn{conn: c}
	added.expiry = time.AfterFunc(idleTimeout, func() { p.closeIfIdle(added) })
	p.idle = append(p.idle, added)
}

func (p *pool) closeIfIdle(c *idleConn) {
	poolsMu.Lock()
	index := slices.Index(p.idle, c)
	if index >= 0 {
		p.removeIdle(index)
	}
	poolsMu.Unlock()
	if index >= 0 {
		c.quit()
	}
}

func closeIdleConns(key poolKey) {
	var idle []*idleConn
	poolsMu.Lock()
	p := pools[key]
	if p != nil {
		idle = slices.Clone(p.idle)
	}
	poolsMu.Unlock()
	for _, c := range idle {
		p.closeIfIdle(c)
	}
}
