// Package batch implements group commit: the items that are queued while one batch is being processed form the
// next batch. There is no batching delay: if the queue is idle, an item is processed immediately.
package batch

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// MaxBytes is the size that ends a batch, to bound the memory and the duration of one commit.
const MaxBytes = 16 << 20

// A Queue processes items in batches, on a goroutine that exists only while there is work.
type Queue[T any] struct {
	// ProcessBatch processes one batch, and stores each result in its item. It calls take once it has the
	// lock or connection that it needs: until then the batch grows, and callers can withdraw their items.
	// Later calls of take return the same batch, which may be empty.
	//
	// ctx has no values, and never ends after items have been taken. Before that, it ends if ProcessBatch
	// runs on the goroutine of a caller whose context ends.
	ProcessBatch func(ctx context.Context, take func() []T)

	// CanRunInline, if set, reports whether ProcessBatch would now return soon after ctx ends, so that it
	// can run on the goroutine of any caller.
	CanRunInline func() bool

	// ReadOnly lets Do return when its context ends even if its item has been taken.
	ReadOnly bool

	mu        sync.Mutex
	waiters   []*waiter[T]
	batchDone chan struct{} // closed when the current call of ProcessBatch has finished; nil if idle
}

type waiter[T any] struct {
	item      T
	byteCount int
	processed chan struct{}
	barrier   *wakeBarrier // set before processed is closed; nil if nothing waits for the caller to resume
}

// A wakeBarrier counts the callers of one batch that have not resumed yet.
type wakeBarrier struct {
	pendingCount atomic.Int64
	done         chan struct{}
}

// Do queues item and returns nil once it has been processed. If ctx ends before the item is taken, Do withdraws
// it and returns ctx's error.
func (q *Queue[T]) Do(ctx context.Context, item T, byteCount int) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	w := &waiter[T]{item: item, byteCount: byteCount, processed: make(chan struct{})}
	q.mu.Lock()
	q.waiters = append(q.waiters, w)
	wasIdle := q.batchDone == nil
	if wasIdle {
		q.batchDone = make(chan struct{})
	}
	q.mu.Unlock()
	if wasIdle && q.tryRunInline(ctx, w) {
		go q.runWorker()
	}

	select {
	case <-w.processed:
	case <-ctx.Done():
		if q.withdrawWaiter(w) {
			return ctx.Err()
		}
		if q.ReadOnly {
			go w.waitUntilProcessed() // otherwise the next batch would wait for this caller to resume
			return ctx.Err()
		}
	}
	w.waitUntilProcessed()
	return nil
}

// waitUntilProcessed also counts the caller as resumed.
func (w *waiter[T]) waitUntilProcessed() {
	<-w.processed
	if w.barrier != nil && w.barrier.pendingCount.Add(-1) == 0 {
		close(w.barrier.done)
	}
}

// tryRunInline runs the first batch on the goroutine of caller, unless that could block it after ctx has ended,
// and reports whether a batch remains to be run. This saves waking a goroutine, growing its stack, and then
// waking the caller.
func (q *Queue[T]) tryRunInline(ctx context.Context, caller *waiter[T]) (needsWorker bool) {
	if ctx.Done() == nil {
		return q.runBatch(context.Background(), caller, q.takeWaiters)
	}
	if q.CanRunInline == nil || !q.CanRunInline() {
		return true
	}
	batchCtx, cancel := context.WithCancel(context.Background())
	defer cancel()
	detach := context.AfterFunc(ctx, cancel)
	defer detach()
	return q.runBatch(batchCtx, caller, func() []*waiter[T] {
		if !detach() {
			return nil
		}
		return q.takeWaiters()
	})
}

// withdrawWaiter removes w from the queue, and reports whether it was still there.
func (q *Queue[T]) withdrawWaiter(w *waiter[T]) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	index := slices.Index(q.waiters, w)
	if index >= 0 {
		q.waiters = slices.Delete(q.waiters, index, index+1)
	}
	return index >= 0
}

// Drain waits for the batch that is being processed, if any.
func (q *Queue[T]) Drain() {
	q.mu.Lock()
	batchDone := q.batchDone
	q.mu.Unlock()
	if batchDone != nil {
		<-batchDone
	}
}

func (q *Queue[T]) runWorker() {
	for q.runBatch(context.Background(), nil, q.takeWaiters) {
	}
}

// runBatch calls ProcessBatch once, and reports whether another batch must be run. caller is the waiter on
// whose goroutine it runs, or nil.
func (q *Queue[T]) runBatch(ctx context.Context, caller *waiter[T], take func() []*waiter[T]) (hasNext bool) {
	var taken []*waiter[T]
	var items []T
	var start time.Time
	q.ProcessBatch(ctx, func() []T {
		if items == nil {
			taken = take()
			start = time.Now()
			items = make([]T, len(taken))
			for i, w := range taken {
				items[i] = w.item
			}
		}
		return items
	})
	if index := slices.Index(taken, caller); index >= 0 {
		close(caller.processed)
		taken = slices.Delete(taken, index, index+1)
	}
	wakeWaiters(taken, time.Since(start)/2)

	q.mu.Lock()
	defer q.mu.Unlock()
	close(q.batchDone)
	q.batchDone = nil
	hasNext = len(q.waiters) > 0
	if hasNext {
		q.batchDone = make(chan struct{})
	}
	return hasNext
}

// wakeWaiters notifies waiters, and waits up to timeout until all of them have resumed. Callers that queue
// another item at once then join the next batch. Otherwise the callers would form two alternating groups, and
// each call would wait for twice as many commits.
func wakeWaiters[T any](waiters []*waiter[T], timeout time.Duration) {
	var barrier *wakeBarrier
	if len(waiters) > 1 {
		barrier = &wakeBarrier{done: make(chan struct{})}
		barrier.pendingCount.Store(int64(len(waiters)))
	}
	for _, w := range waiters {
		w.barrier = barrier
		close(w.processed)
	}
	if barrier != nil {
		select {
		case <-barrier.done:
		case <-time.After(timeout):
		}
	}
}

func (q *Queue[T]) takeWaiters() []*waiter[T] {
	q.mu.Lock()
	defer q.mu.Unlock()
	count := 0
	for byteCount := 0; count < len(q.waiters) && byteCount < MaxBytes; count++ {
		byteCount += q.waiters[count].byteCount
	}
	taken := slices.Clone(q.waiters[:count])
	q.waiters = slices.Delete(q.waiters, 0, count)
	return taken
}
