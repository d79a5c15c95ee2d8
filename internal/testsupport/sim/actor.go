package sim

import (
	"context"
	"slices"
	"sync"
)

// A move is one way in which a suspended goroutine can resume.
type move string

const (
	// Moves of a store operation. A failure before a write prevents it. After it, the reply is lost.
	proceed         move = "proceed"
	fail            move = "fail"
	failUnavailable move = "fail with ErrUnavailable"

	// Moves that end an fn.
	returnValue      move = "return a value"
	returnFinal      move = "return Final"
	returnNotDone    move = "return NotDone"
	returnError      move = "return an error"
	raisePanic       move = "panic"
	returnUnstorable move = "return an unstorable value"

	// Moves that involve the provider.
	sendRequest    move = "send the request"
	reportFound    move = "report the request as found"
	reportNotFound move = "report the request as not found"
)

// allEndings are the ways in which an fn can end.
var allEndings = []move{returnValue, returnFinal, returnNotDone, returnError, raisePanic, returnUnstorable}

func (m move) isStoreFailure() bool { return m == fail || m == failUnavailable }

// canCauseDoubt reports whether the move can leave a key in doubt.
func (m move) canCauseDoubt() bool {
	return m.isStoreFailure() || m == returnError || m == raisePanic || m == returnUnstorable
}

// A point is a location in the code where a goroutine is suspended.
type point string

const (
	beforeGet         point = "before Get"
	beforeList        point = "before List"
	beforeWrite       point = "before a write"
	afterWrite        point = "after a write"
	afterFailedWrite  point = "after a failed write"
	inWait            point = "in Wait"
	inFn              point = "in fn"
	beforeDoTx        point = "before DoTx"
	inDoTx            point = "in DoTx"
	beforeRequest     point = "before the request"
	beforeResponse    point = "before the response"
	inLookup          point = "in lookup"
	beforeBranch      point = "before a parallel step"
	beforeJoin        point = "before the join"
	beforeBodyReturns point = "at the end of the body"
)

// An actor is a goroutine that makes one call, including its sequential steps, together with the
// goroutines that idem starts for that call.
type actor struct {
	name    string
	process *process
	cancel  context.CancelFunc

	currentCall *callState // the innermost call in progress
	hasReturned bool

	mu          sync.Mutex
	suspensions []*suspension // several, if the call has abandoned a write
	history     []any         // everything that the actor has observed, for the search's state hash
}

// A suspension is a goroutine that is blocked until the scheduler chooses one of its moves.
type suspension struct {
	actor     *actor
	point     point
	moves     []move      // moves[0] injects no fault
	condition func() bool // if not nil, it must be true before the goroutine can resume
	resume    chan move
}

type actorContextKey struct{}

// findActor returns the actor of ctx, or nil.
func findActor(ctx context.Context) *actor {
	a, _ := ctx.Value(actorContextKey{}).(*actor)
	return a
}

// withActor returns a context whose goroutines are scheduled as a, or not scheduled if a is nil.
func withActor(ctx context.Context, a *actor) context.Context {
	return context.WithValue(ctx, actorContextKey{}, a)
}

// suspend blocks until the scheduler chooses one of moves, and returns it. In a crashed process it
// returns fail at once, and outside an actor it returns moves[0].
func suspend(ctx context.Context, at point, moves ...move) move {
	return suspendUntil(ctx, at, nil, moves...)
}

// suspendUntil is suspend for a goroutine that cannot resume until condition is true.
func suspendUntil(ctx context.Context, at point, condition func() bool, moves ...move) move {
	a := findActor(ctx)
	if a == nil {
		return moves[0]
	}
	a.process.synchronizeAfterTimer()
	if a.process.hasCrashed {
		return fail
	}
	s := &suspension{actor: a, point: at, moves: moves, condition: condition, resume: make(chan move)}
	a.mu.Lock()
	a.suspensions = append(a.suspensions, s)
	a.mu.Unlock()
	a.process.running.done()

	chosen := <-s.resume
	if call := findCall(ctx); call != nil && chosen.isStoreFailure() {
		call.hadStoreFailure = true
	}
	return chosen
}

func (s *suspension) isReady() bool {
	return s.condition == nil || s.actor.process.hasCrashed || s.condition()
}

// isLive reports whether the actor has a goroutine that has not finished.
func (a *actor) isLive() bool { return !a.hasReturned || len(a.suspensions) > 0 }

// findReadySuspension returns the actor's first suspension that can resume, or nil. a may be nil.
func (a *actor) findReadySuspension() *suspension {
	if a == nil {
		return nil
	}
	if index := slices.IndexFunc(a.suspensions, (*suspension).isReady); index >= 0 {
		return a.suspensions[index]
	}
	return nil
}

func (a *actor) isSuspendedAt(points ...point) bool {
	return slices.ContainsFunc(a.suspensions, func(s *suspension) bool { return slices.Contains(points, s.point) })
}

// appendHistory records what the actor has observed. a may be nil.
func (a *actor) appendHistory(observations ...any) {
	if a != nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.history = append(a.history, observations...)
	}
}

// A runningCounter counts the goroutines that have resumed and are neither suspended nor finished.
// It is nil in a synctest bubble, where synctest.Wait does that job.
type runningCounter struct{ group sync.WaitGroup }

func (c *runningCounter) add() {
	if c != nil {
		c.group.Add(1)
	}
}

func (c *runningCounter) done() {
	if c != nil {
		c.group.Done()
	}
}
