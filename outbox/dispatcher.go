package outbox

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/encoding/record"
	"github.com/idem/idem/internal/notify"
	"github.com/idem/idem/internal/outboxcore"
	"github.com/idem/idem/internal/queue"
)

const (
	// minReadSize is how many items beyond those in use a source reads at a time.
	minReadSize = 128

	// busyInterval is how often an operation that another caller is running is checked for a lapsed claim.
	busyInterval = 250 * time.Millisecond

	// rescanInterval is how often operations that this process cannot read or decode are tried again.
	rescanInterval = time.Minute

	// The pause after a failure of the store doubles from the first of these durations to the second.
	minStorePause = 50 * time.Millisecond
	maxStorePause = 5 * time.Second

	// requiredIdlePasses is how often Drain must find every queue idle. The queues are not read atomically, so a
	// single pass could miss an operation that moves between them.
	requiredIdlePasses = 2
)

type dispatchSettings struct {
	scheduler       outboxcore.Scheduler
	attempt         func(ctx context.Context, item queue.Item, onSuccess func()) outboxcore.Report
	workerCount     int
	rateLimiter     *rateLimiter
	shutdownTimeout time.Duration
}

// A caller is a call of Run or Drain.
type caller struct {
	ctx  context.Context
	idle chan struct{} // for Drain; closed when nothing is left to do

	idlePasses int // used by the dispatcher's goroutine
}

// A dispatcher finds due operations and passes each to a worker.
type dispatcher struct {
	dispatchSettings
	stop     context.CancelFunc
	stopped  chan struct{} // closed when every attempt has ended
	fatalErr error         // set before stopped is closed

	wake          chan struct{}
	hasArrivals   atomic.Bool
	isOutageEnded atomic.Bool

	mu      sync.Mutex
	callers map[*caller]struct{}
	lastErr error

	// Only the dispatcher's goroutine uses these fields.
	pool                              *workerPool
	handlerCtx                        context.Context
	sources                           []*source
	nextSource                        int                 // the sources take turns
	running                           map[string]struct{} // by record key
	deferred                          map[string]deferral // by record key
	breaker                           breaker
	storePause                        time.Duration
	pausedUntil, nextPoll, nextRescan time.Time
}

// A deferral keeps an item that is still in its queue from being tried again at once.
type deferral struct {
	until     time.Time
	isIgnored bool // Drain does not wait for it
}

// startDispatcher starts a dispatcher, whose handlers get the values of ctx.
func startDispatcher(ctx context.Context, settings dispatchSettings) *dispatcher {
	d := &dispatcher{
		dispatchSettings: settings,
		stopped:          make(chan struct{}),
		wake:             make(chan struct{}, 1),
		callers:          make(map[*caller]struct{}),
		running:          make(map[string]struct{}),
		deferred:         make(map[string]deferral),
		breaker:          breaker{computeDelay: settings.scheduler.ComputeDelay},
	}
	handlerCtx, cancelHandlers := context.WithCancel(ctx)
	d.handlerCtx = handlerCtx
	d.pool = newWorkerPool(settings.workerCount, d.wake, func(item queue.Item, onSuccess func()) outboxcore.Report {
		return settings.attempt(handlerCtx, item, onSuccess)
	})
	ctx, d.stop = context.WithCancel(ctx)
	go func() {
		defer close(d.stopped)
		defer d.pool.close()
		defer cancelHandlers()
		defer d.subscribe()()
		d.fatalErr = d.loop(ctx)
		defer time.AfterFunc(d.shutdownTimeout, cancelHandlers).Stop()
		for len(d.running) > 0 {
			_ = d.finish(<-d.pool.finished) // the dispatcher is stopping anyway
		}
	}()
	return d
}

// subscribe creates the sources, and subscribes to the changes of every queue that can have due items.
func (d *dispatcher) subscribe() (cancel func()) {
	var cancels []func()
	watch := func(kind record.Queue, isStale *atomic.Bool) {
		cancels = append(cancels, d.scheduler.Subscribe(kind, func() {
			isStale.Store(true)
			notify.Signal(d.wake)
		}))
	}
	watch(record.QueueArrivals, &d.hasArrivals)
	for _, kind := range []record.Queue{
		record.QueueReady, record.QueueScheduled, record.QueueUndecodable, record.QueueBackoff,
	} {
		added := &source{queue: kind}
		d.sources = append(d.sources, added)
		watch(kind, &added.isStale)
	}
	return func() {
		for _, cancel := range cancels {
			cancel()
		}
	}
}

// loop dispatches until ctx ends, and then returns nil, or until an error is fatal.
func (d *dispatcher) loop(ctx context.Context) error {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for ctx.Err() == nil {
		if err := d.dispatch(ctx); err != nil && ctx.Err() == nil {
			if fatalErr := d.handleStoreError(err); fatalErr != nil {
				return fatalErr
			}
		}
		d.releaseDrains()

		timer.Reset(d.computeSleep())
		select {
		case attempt := <-d.pool.finished:
			if err := d.finishAll(attempt); err != nil {
				return err
			}
		case <-d.wake:
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	return nil
}

// dispatch starts attempts until no worker is free or no operation may start now.
func (d *dispatcher) dispatch(ctx context.Context) error {
	now := time.Now()
	d.expireTimers(now)
	if now.Before(d.pausedUntil) {
		return nil
	}
	if d.hasArrivals.Swap(false) {
		hasMore, err := d.scheduler.LinkArrivals(ctx)
		if hasMore || err != nil {
			d.hasArrivals.Store(true)
		}
		if err != nil {
			return err
		}
	}
	for d.pool.hasFreeWorker() {
		limit := len(d.running) + len(d.deferred) + max(minReadSize, d.workerCount)
		for _, source := range d.sources {
			if len(source.buffer) > 0 && !d.isBufferProvisional(source) {
				continue
			}
			if err := source.refill(ctx, d.scheduler, limit, d.isTaken); err != nil {
				return err
			}
		}
		attempt, ok := d.selectAttempt(time.Now())
		if !ok {
			break
		}
		if !d.isTaken(attempt.item.RecordKey) {
			d.start(attempt)
		}
	}
	return nil
}

// expireTimers marks the sources as stale if polling is due or a deferral has ended.
func (d *dispatcher) expireTimers(now time.Time) {
	if d.isOutageEnded.Swap(false) {
		d.breaker.reset()
	}
	if !now.Before(d.nextRescan) {
		d.nextRescan = now.Add(rescanInterval)
		for _, source := range d.sources {
			source.startTime = 0
		}
	}
	isPollDue := !now.Before(d.nextPoll)
	for key, deferred := range d.deferred {
		if !now.Before(deferred.until) {
			delete(d.deferred, key)
			d.markStale()
		}
	}
	if isPollDue {
		d.nextPoll = now.Add(d.scheduler.PollInterval())
		d.invalidateSources()
	}
}

func (d *dispatcher) markStale() {
	for _, source := range d.sources {
		source.isStale.Store(true)
	}
}

func (d *dispatcher) invalidateSources() {
	d.hasArrivals.Store(true)
	for _, source := range d.sources {
		source.invalidate()
	}
}

func (d *dispatcher) isTaken(recordKey string) bool {
	_, isRunning := d.running[recordKey]
	_, isDeferred := d.deferred[recordKey]
	return isRunning || isDeferred
}

// isBufferProvisional reports whether s is read again before its buffer is empty, so that operations that have
// failed repeatedly, and wait for a probe, do not hide one that becomes due later.
func (d *dispatcher) isBufferProvisional(s *source) bool {
	return s.isRetry() && d.breaker.hasRepeatedFailure
}

// selectAttempt takes the next item that may start now, if there is one.
func (d *dispatcher) selectAttempt(now time.Time) (startedAttempt, bool) {
	if d.rateLimiter.computeDelay(now) > 0 || !d.hasActiveCaller() {
		return startedAttempt{}, false
	}
	for range d.sources {
		source := d.sources[d.nextSource]
		d.nextSource = (d.nextSource + 1) % len(d.sources)
		attempt := startedAttempt{isRetry: source.isRetry()}
		if index := d.breaker.findUnrestricted(source); index >= 0 {
			attempt.item = source.take(index)
			return attempt, true
		}
		if len(source.buffer) > 0 && !d.breaker.isProbing && d.breaker.computeProbeDelay(attempt.isRetry, now) == 0 {
			attempt.item = source.take(d.breaker.selectProbe(source))
			attempt.isProbe = true
			attempt.precedesFirstAttempt = slices.ContainsFunc(d.sources, hasFirstAttempt)
			return attempt, true
		}
	}
	return startedAttempt{}, false
}

func (d *dispatcher) start(attempt startedAttempt) {
	d.running[attempt.item.RecordKey] = struct{}{}
	d.breaker.isProbing = d.breaker.isProbing || attempt.isProbe
	d.rateLimiter.recordStart(time.Now())
	d.pool.submit(attempt)
}

// finishAll calls finish for first and for the other attempts that have already ended.
func (d *dispatcher) finishAll(first finishedAttempt) error {
	err := d.finish(first)
	for err == nil && len(d.pool.finished) > 0 {
		err = d.finish(<-d.pool.finished)
	}
	return err
}

// finish handles the end of an attempt, and returns an error if that is fatal.
func (d *dispatcher) finish(attempt finishedAttempt) error {
	now, key, report := time.Now(), attempt.item.RecordKey, attempt.report
	delete(d.running, key)
	d.pool.acknowledge(attempt)
	if attempt.isProbe {
		d.breaker.isProbing = false
	}
	if report.Result == outboxcore.Completed {
		d.breaker.reset()
		d.storePause = 0
		return nil
	}

	d.markStale() // a read may have omitted the item's new position, because the item was running
	if report.Err != nil {
		d.mu.Lock()
		d.lastErr = report.Err
		d.mu.Unlock()
	}
	if !report.HasRun {
		d.rateLimiter.undoStart()
	}
	switch report.Result {
	case outboxcore.Failed:
		d.breaker.recordFailure(attempt.startedAttempt, report.MinDelay, now)
		d.storePause = 0
	case outboxcore.Ignored:
		d.deferred[key] = deferral{until: now.Add(rescanInterval), isIgnored: true}
	case outboxcore.Busy:
		d.deferred[key] = deferral{until: now.Add(busyInterval)}
		if report.Err != nil && d.handlerCtx.Err() == nil {
			return d.handleStoreError(report.Err)
		}
	}
	return nil
}

// handleStoreError returns err if it is fatal. Otherwise it logs err and pauses the dispatcher.
func (d *dispatcher) handleStoreError(err error) error {
	if errors.Is(err, idem.ErrClosed) || errors.Is(err, driver.ErrPermanent) {
		return err
	}
	if now := time.Now(); !now.Before(d.pausedUntil) {
		d.storePause = min(max(2*d.storePause, minStorePause), maxStorePause)
		d.pausedUntil = now.Add(d.storePause)
		slog.WarnContext(d.handlerCtx, "outbox: the store failed", "error", err, "retry_in", d.storePause)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lastErr = err
	return nil
}

// computeSleep returns how long nothing can become possible without a notification.
func (d *dispatcher) computeSleep() time.Duration {
	now := time.Now()
	if now.Before(d.pausedUntil) {
		return d.pausedUntil.Sub(now)
	}
	if d.hasArrivals.Load() {
		return 0
	}
	sleep := d.nextPoll.Sub(now)
	for _, deferred := range d.deferred {
		sleep = min(sleep, deferred.until.Sub(now))
	}
	if !d.pool.hasFreeWorker() || !d.hasActiveCaller() {
		return sleep
	}
	startDelay := d.rateLimiter.computeDelay(now)
	for _, source := range d.sources {
		if source.nextDue != 0 && (len(source.buffer) == 0 || d.isBufferProvisional(source)) {
			sleep = min(sleep, time.Duration(source.nextDue-d.scheduler.Now()))
		}
		switch {
		case len(source.buffer) == 0 && source.isStale.Load():
			return 0
		case d.breaker.findUnrestricted(source) >= 0:
			sleep = min(sleep, startDelay)
		case len(source.buffer) > 0 && !d.breaker.isProbing:
			sleep = min(sleep, max(startDelay, d.breaker.computeProbeDelay(source.isRetry(), now)))
		}
	}
	return sleep
}
