package batch

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem/internal/testsupport/assert"
)

// A blockingQueue can run inline. Its ProcessBatch blocks both before and after it takes its items.
type blockingQueue struct {
	Queue[string]
	allowTake, allowFinish chan struct{}
	processed              []string
}

type callerContextKey struct{}

func newBlockingQueue(t *testing.T) *blockingQueue {
	q := &blockingQueue{allowTake: make(chan struct{}), allowFinish: make(chan struct{})}
	q.CanRunInline = func() bool { return true }
	q.ProcessBatch = func(ctx context.Context, take func() []string) {
		select {
		case <-q.allowTake:
		case <-ctx.Done():
		}
		if len(take()) == 0 {
			return
		}
		<-q.allowFinish
		if ctx.Err() != nil || ctx.Value(callerContextKey{}) != nil {
			t.Errorf("%q were processed with the context of one caller", take())
		}
		q.processed = append(q.processed, take()...)
	}
	return q
}

// startDo queues item, and returns the result of Do and a function that cancels its context.
func (q *blockingQueue) startDo(t *testing.T, item string) (result chan error, cancelCaller func()) {
	ctx, cancel := context.WithCancel(context.WithValue(t.Context(), callerContextKey{}, item))
	result = make(chan error, 1)
	go func() { result <- q.Do(ctx, item, 0) }()
	synctest.Wait()
	return result, func() {
		cancel()
		synctest.Wait()
	}
}

func TestInlineCallerCanCancelBeforeBatchIsTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newBlockingQueue(t)
		first, cancelFirst := q.startDo(t, "first")
		second, _ := q.startDo(t, "second")
		cancelFirst()
		assert.Equal(t, len(first), 1)
		close(q.allowTake)
		close(q.allowFinish)
		assert.ErrorIs(t, <-first, context.Canceled)
		assert.NoError(t, <-second)
		assert.DeepEqual(t, q.processed, []string{"second"})
	})
}

func TestInlineCallerFinishesTakenBatchAfterCancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newBlockingQueue(t)
		close(q.allowTake)
		result, cancel := q.startDo(t, "only")
		cancel()
		close(q.allowFinish)
		assert.NoError(t, <-result)
		assert.Equal(t, len(q.processed), 1)
	})
}

func TestQueueDoesNotWaitForCanceledCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newBlockingQueue(t)
		q.CanRunInline = nil
		q.ReadOnly = true
		_, cancel := q.startDo(t, "canceled")
		q.startDo(t, "other")
		close(q.allowTake)
		synctest.Wait()
		cancel()
		time.Sleep(time.Minute)
		start := time.Now()
		close(q.allowFinish)
		q.Drain()
		assert.Equal(t, time.Since(start), 0)
		assert.Equal(t, len(q.processed), 2)
	})
}
