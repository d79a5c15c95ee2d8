package outbox

import (
	"sync"
	"sync/atomic"

	"github.com/idem/idem/internal/notify"
	"github.com/idem/idem/internal/outboxcore"
	"github.com/idem/idem/internal/queue"
)

type startedAttempt struct {
	item             queue.Item
	isRetry, isProbe bool

	precedesFirstAttempt bool // a first attempt was waiting when this probe started
}

type finishedAttempt struct {
	startedAttempt
	report       outboxcore.Report
	hasSucceeded bool // its handler returned a value
}

// A workerPool runs attempts on goroutines that it starts as they are needed. It reuses them, because growing the
// stack of a new goroutine costs more than a short attempt.
//
// A worker is free again as soon as its handler has succeeded. So the claim of its next operation shares a commit
// with the outcome of the last one.
type workerPool struct {
	workerCount int
	attempt     attemptFunc
	wake        chan<- struct{} // signaled when a worker becomes free before its attempt has finished
	started     chan startedAttempt
	finished    chan finishedAttempt
	savingCount atomic.Int64 // unfinished attempts whose handler has succeeded
	goroutines  sync.WaitGroup

	// Only the dispatcher's goroutine uses these fields.
	unfinishedCount int
	goroutineCount  int
}

type attemptFunc func(item queue.Item, onSuccess func()) outboxcore.Report

// maxChannelSize limits the memory that a very large Config.Workers takes before it is used.
const maxChannelSize = 1 << 14

func newWorkerPool(workerCount int, wake chan<- struct{}, attempt attemptFunc) *workerPool {
	size := 2 * min(workerCount, maxChannelSize)
	return &workerPool{
		workerCount: workerCount,
		attempt:     attempt,
		wake:        wake,
		started:     make(chan startedAttempt, size),
		finished:    make(chan finishedAttempt, size),
	}
}

// hasFreeWorker reports whether another attempt may start. Each worker has at most one outcome that is being saved.
func (p *workerPool) hasFreeWorker() bool {
	return p.unfinishedCount-min(int(p.savingCount.Load()), p.workerCount) < p.workerCount
}

// submit starts attempt. The caller must receive it from p.finished, and pass it to acknowledge.
func (p *workerPool) submit(attempt startedAttempt) {
	p.unfinishedCount++
	if p.goroutineCount < p.unfinishedCount {
		p.goroutineCount++
		p.goroutines.Go(p.runAttempts)
	}
	p.started <- attempt
}

func (p *workerPool) acknowledge(attempt finishedAttempt) {
	p.unfinishedCount--
	if attempt.hasSucceeded {
		p.savingCount.Add(-1)
	}
}

func (p *workerPool) runAttempts() {
	for attempt := range p.started {
		p.runAttempt(attempt)
	}
}

func (p *workerPool) runAttempt(started startedAttempt) {
	attempt := finishedAttempt{startedAttempt: started, report: outboxcore.Report{Result: outboxcore.Busy}}
	returned := false
	defer func() {
		if !returned { // the handler has called runtime.Goexit, which ends this goroutine
			p.goroutines.Go(p.runAttempts)
		}
		p.finished <- attempt
	}()
	attempt.report = p.attempt(started.item, func() {
		attempt.hasSucceeded = true
		p.savingCount.Add(1)
		notify.Signal(p.wake)
	})
	returned = true
}

// close ends the goroutines, after every attempt has finished.
func (p *workerPool) close() {
	close(p.started)
	p.goroutines.Wait()
}
