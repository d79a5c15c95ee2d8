package idem

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idem/idem/driver"
)

// wait blocks until the key's record may differ from current, or ctx ends. The leader of the key's queue
// waits for the claim's owner, and the other duplicates wait for the leader.
func (c *call) wait(ctx context.Context, current *recordSnapshot) error {
	err := c.waitWithLimit(ctx, func(ctx context.Context) error {
		switch {
		case !c.waiter.tryLead(&c.db.waiters, c.key.id):
			return c.waiter.waitForLeadership(ctx)
		case current.state() == Running:
			return c.db.store.Wait(ctx, c.key.id, current.version)
		}
		return nil
	})
	c.knownEntry = c.waiter.takePublishedEntry()
	if c.knownEntry != nil {
		return nil
	}
	return err
}

// waitWithLimit calls block with a context that also ends when the call has used up MaxWait.
func (c *call) waitWithLimit(ctx context.Context, block func(context.Context) error) error {
	waitCtx := ctx
	if c.hasMaxWait {
		var cancel context.CancelFunc
		waitCtx, cancel = context.WithTimeout(ctx, c.maxWait-c.waited)
		defer cancel()
	}
	start := time.Now()
	err := block(waitCtx)
	elapsed := time.Since(start)
	c.waited += elapsed
	c.event.Waited += elapsed

	switch {
	case err == nil, ctx.Err() != nil:
		return nil
	case waitCtx.Err() != nil:
		return newInProgressError(c.key, c.maxWait)
	}
	return newStoreError(ctx, c.key, err)
}

// waitQueues holds a queue for each key that has waiting duplicates in a DB. Only the leader of a queue
// uses the store, so n duplicates cause O(n) reads even if every attempt ends with NotDone.
type waitQueues struct {
	mu     sync.Mutex
	queues map[string]*waitQueue // by store key
	count  atomic.Int32          // len(queues), for publish to read without the lock
}

type waitQueue struct {
	id          string
	memberCount int           // guarded by waitQueues.mu
	leadership  chan struct{} // full while a member is the leader
	completed   chan struct{} // closed when terminal has been set
	terminal    driver.Entry
}

// publish passes the terminal entry of the key id to all of its waiters, who then need not read it. So they get
// the outcome even if it expires and is swept at once.
func (q *waitQueues) publish(id string, terminal driver.Entry) {
	if q.count.Load() == 0 {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if queue := q.queues[id]; queue != nil {
		queue.terminal = terminal
		close(queue.completed)
		q.remove(queue)
	}
}

func (q *waitQueues) join(id string) *waitQueue {
	q.mu.Lock()
	defer q.mu.Unlock()
	queue := q.queues[id]
	if queue == nil {
		queue = &waitQueue{id: id, leadership: make(chan struct{}, 1), completed: make(chan struct{})}
		q.queues[id] = queue
		q.count.Add(1)
	}
	queue.memberCount++
	return queue
}

func (q *waitQueues) leave(queue *waitQueue) {
	q.mu.Lock()
	defer q.mu.Unlock()
	queue.memberCount--
	if queue.memberCount == 0 && q.queues[queue.id] == queue {
		q.remove(queue)
	}
}

func (q *waitQueues) remove(queue *waitQueue) {
	delete(q.queues, queue.id)
	q.count.Add(-1)
}

// A waiter is one call's membership of a queue. The zero waiter is not a member.
type waiter struct {
	queues   *waitQueues
	queue    *waitQueue
	isLeader bool
}

// tryLead joins the queue of the key id, if necessary, and reports whether the waiter is now its leader.
func (w *waiter) tryLead(queues *waitQueues, id string) bool {
	if w.queue == nil {
		w.queues = queues
		w.queue = queues.join(id)
	}
	if !w.isLeader {
		select {
		case w.queue.leadership <- struct{}{}:
			w.isLeader = true
		default:
		}
	}
	return w.isLeader
}

// waitForLeadership blocks, after tryLead has failed, until the waiter leads or an entry is published.
func (w *waiter) waitForLeadership(ctx context.Context) error {
	select {
	case w.queue.leadership <- struct{}{}:
		w.isLeader = true
	case <-w.queue.completed:
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}

// takePublishedEntry returns the entry that was published to the waiter's queue, and leaves that queue. It
// returns nil if there is none.
func (w *waiter) takePublishedEntry() *driver.Entry {
	queue := w.queue
	select {
	case <-queue.completed:
		w.leave()
		return &queue.terminal
	default:
		return nil
	}
}

// leave ends the membership, if there is one. If the waiter was the leader, one other waiter wakes up.
func (w *waiter) leave() {
	if w.queue == nil {
		return
	}
	if w.isLeader {
		<-w.queue.leadership
	}
	w.queues.leave(w.queue)
	*w = waiter{}
}
