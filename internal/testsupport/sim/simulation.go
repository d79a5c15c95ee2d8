// Package sim runs idem's real code under a schedule that the test chooses, and checks every event
// against a model of the guarantees in docs/guarantees.md.
//
// Every caller is an actor, which is suspended at each store operation and inside fn and lookup. The
// scheduler resumes one goroutine at a time, so a schedule is reproducible. model.go has the properties,
// and provider.go the external service that Reconcile queries. [RunRandomSchedule] generates schedules,
// and TestEverySchedule enumerates all small ones. The outbox_*_test.go files do the same for an outbox, with
// the same scheduler and a model of their own.
package sim

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
)

const (
	retention    = 3 * time.Hour
	repeatWindow = 2 * time.Hour
	minAge       = 90 * time.Minute
)

// options select how the simulated processes use the store.
type options struct {
	claimFirst    bool // calls claim their key before they read it
	separateDBs   bool // each call has its own DB, so duplicates do not share a wait queue
	injectOutages bool // a write that ends a claim can fail with driver.ErrUnavailable; needs the fake clock
}

// A simulation is one execution of a schedule: a series of processes, their actors, and the model.
type simulation[Tx any] struct {
	options
	backend Backend[Tx]
	model   *model
	process *process

	running       *runningCounter
	resumeCommits func() // not nil while commits are stalled

	hadInterruption bool // a store failure, a crash, a cancellation or a lapse may have cut an actor short

	mu     sync.Mutex
	actors []*actor
}

// A process is the application between two crashes.
type process struct {
	rawStore       driver.Store
	scheduledStore driver.Store
	dbs            []*idem.DB
	running        *runningCounter
	hasCrashed     bool
	clockAdvances  atomic.Int32

	backgroundActor *actor // stands for the goroutine that repeats a write after an outage
	outageActor     *actor // the actor whose write failed in an outage, or nil
}

// synchronizeAfterTimer orders the scheduler's earlier memory accesses before those of the calling goroutine,
// which a timer may have woken instead of the scheduler.
func (p *process) synchronizeAfterTimer() { p.clockAdvances.Load() }

// canHaveOutage reports whether a write of a may fail with driver.ErrUnavailable. A process has at most
// one pending write, because idem repeats several in a random order.
func (p *process) canHaveOutage(a *actor) bool { return p.outageActor == nil || a == p.backgroundActor }

func (p *process) recordOutage(a *actor) {
	if p.outageActor == nil {
		p.outageActor = a
	}
}

// newSimulation returns a simulation with an empty store. The caller must call killProcess.
func newSimulation[Tx any](backend Backend[Tx], opts options) *simulation[Tx] {
	s := &simulation[Tx]{options: opts, backend: backend, model: newModel()}
	if !backend.hasFakeClock {
		// Without synctest, the scheduler cannot detect a goroutine that blocks in a wait queue or on a timer.
		s.running = new(runningCounter)
		s.separateDBs = true
		s.injectOutages = false
	}
	s.process = s.startProcess()
	return s
}

func (s *simulation[Tx]) startProcess() *process {
	p := &process{rawStore: s.backend.OpenStore(), running: s.running}
	p.scheduledStore = &scheduledStore[Tx]{Store: p.rawStore, process: p, options: &s.options}
	p.backgroundActor = &actor{name: "background writer", process: p, cancel: func() {}, hasReturned: true}
	s.actors = append(s.actors, p.backgroundActor)
	return p
}

// openDB returns the DB for a new call in the current process.
func (s *simulation[Tx]) openDB() *idem.DB {
	p := s.process
	if s.separateDBs || len(p.dbs) == 0 {
		p.dbs = append(p.dbs, idem.New(p.scheduledStore))
	}
	return p.dbs[len(p.dbs)-1]
}

func (s *simulation[Tx]) openScope() *idem.Scope { return s.openDB().Scope("sim", retention) }

// startActor starts an actor in process p, which runs until its first suspension.
func (s *simulation[Tx]) startActor(ctx context.Context, p *process, name string, run func(context.Context)) *actor {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := &actor{name: fmt.Sprintf("#%d %s", len(s.actors), name), process: p}
	ctx, a.cancel = context.WithCancel(withActor(ctx, a))
	s.actors = append(s.actors, a)
	s.running.add()
	go func() {
		defer s.running.done()
		run(ctx)
		a.hasReturned = true
	}()
	return a
}

// waitUntilIdle blocks until every goroutine is suspended, blocked or finished.
func (s *simulation[Tx]) waitUntilIdle() {
	if s.backend.hasFakeClock {
		synctest.Wait()
		return
	}
	s.running.group.Wait()
	s.process.rawStore.Drain()
}

func (s *simulation[Tx]) listLiveActors() []*actor {
	return slices.DeleteFunc(slices.Clone(s.actors), func(a *actor) bool { return !a.isLive() })
}

func (s *simulation[Tx]) listReadyActors() []*actor {
	return slices.DeleteFunc(slices.Clone(s.actors), func(a *actor) bool { return a.findReadySuspension() == nil })
}

// resume continues a ready goroutine with one of its moves, and waits until the simulation is idle.
func (s *simulation[Tx]) resume(suspended *suspension, chosen move) {
	if chosen.canCauseDoubt() {
		s.model.hadFault = true
	}
	if chosen.isStoreFailure() {
		s.hadInterruption = true
	}
	a := suspended.actor
	a.suspensions = slices.DeleteFunc(a.suspensions, func(other *suspension) bool { return other == suspended })
	s.running.add()
	suspended.resume <- chosen
	s.waitUntilIdle()
}

// resumeAll resumes goroutines, with the moves that chooseMove returns, until none is ready.
func (s *simulation[Tx]) resumeAll(chooseMove func(*suspension) move) {
	if s.resumeCommits != nil {
		s.toggleCommitStall()
	}
	for ready := s.listReadyActors(); len(ready) > 0; ready = s.listReadyActors() {
		suspended := ready[0].findReadySuspension()
		s.resume(suspended, chooseMove(suspended))
	}
}

// cancelActor cancels the context of a.
func (s *simulation[Tx]) cancelActor(a *actor) {
	s.hadInterruption = true
	a.cancel()
	s.waitUntilIdle()
}

// listHeldAttempts returns the attempts of live actors whose claim has not lapsed.
func (s *simulation[Tx]) listHeldAttempts() []*attempt {
	var held []*attempt
	for _, a := range s.listLiveActors() {
		for call := a.currentCall; call != nil; call = call.parent {
			if call.isFlow() && !s.canCancelSteps() {
				continue
			}
			current := call.attempt
			if current != nil && current.releaseHold != nil && !current.hasLapsed && !slices.Contains(held, current) {
				held = append(held, current)
			}
		}
	}
	return held
}

// canCancelSteps reports whether a flow's context may end now, as it does when the flow's claim lapses. A step
// would abandon its suspended write after a timeout, which must not depend on the real clock.
func (s *simulation[Tx]) canCancelSteps() bool {
	return s.backend.hasFakeClock || !slices.ContainsFunc(s.listLiveActors(), func(a *actor) bool {
		return !a.isSuspendedAt(inFn, inWait, beforeBranch, beforeJoin, beforeBodyReturns)
	})
}

// expireLease ends the hold of an attempt that keeps running.
func (s *simulation[Tx]) expireLease(held *attempt) {
	s.model.recordLapse(held)
	held.releaseHold()
	s.waitUntilIdle()
}

// advanceClock needs the fake clock.
func (s *simulation[Tx]) advanceClock(duration time.Duration) {
	s.process.clockAdvances.Add(1)
	time.Sleep(duration)
	s.waitUntilIdle()
}

// toggleCommitStall blocks or unblocks all commits. The writes that queue up meanwhile share one commit.
// It needs the fake clock and a store with transactions.
func (s *simulation[Tx]) toggleCommitStall() {
	defer s.waitUntilIdle()
	if s.resumeCommits != nil {
		s.resumeCommits()
		s.resumeCommits = nil
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	s.resumeCommits = cancel
	store := s.process.rawStore.(driver.TxStore[Tx])
	checks := []driver.Write{{Key: "stall"}}
	go func() {
		_ = store.SwapTx(ctx, checks, func(Tx) driver.Commit {
			<-ctx.Done()
			return driver.Commit{}
		})
	}()
}

// crashAndRestart kills the process and starts another on the same data.
func (s *simulation[Tx]) crashAndRestart() {
	next := s.startProcess()
	s.killProcess()
	s.process = next
}

// killProcess makes every further store operation of the process fail, and ends its goroutines.
func (s *simulation[Tx]) killProcess() {
	s.process.hasCrashed = true
	s.model.recordCrash()
	failMove := func(*suspension) move { return fail }
	s.resumeAll(failMove)
	if s.backend.hasFakeClock {
		for _, a := range s.listLiveActors() { // These are in a delay of Retry.
			s.cancelActor(a)
		}
		s.resumeAll(failMove)
	}
	if len(s.listLiveActors()) == 0 {
		for _, db := range s.process.dbs {
			_ = db.Close() // The DB owns no file, so Close cannot fail.
		}
	}
}
