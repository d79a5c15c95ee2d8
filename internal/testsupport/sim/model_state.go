package sim

import (
	"context"
	"strings"
	"time"

	"github.com/idem/idem/driver"
)

// An opaqueID is a token or the ID of an outcome. Only its equality with other IDs matters.
type opaqueID string

// A keyGeneration is one use of a key, from its first claim until it is released or expires.
type keyGeneration struct {
	key    string
	token  string
	isFlow bool

	// These fields are set when fn is first entered.
	fingerprint  int
	isRepeatable bool
	firstRunAt   time.Time

	runCount            int // entries of fn
	heldRunCount        int // runs of fn in progress whose claim is held
	heldLookupCount     int // lookups in progress whose claim is held
	lapsedAttemptCount  int // runs and lookups in progress whose claim has lapsed
	possibleEffectCount int // runs of fn that may have had their effect
	releaseCount        int // calls of Resolve with NotDone that may have been committed

	request         *providerRequest // the first request that the provider accepted, or nil
	pendingResolves []string         // IDs of the Resolve calls in progress that have seen the latest run

	proposedOutcomes map[string]bool // IDs of the outcomes that attempts and Resolve calls tried to store
	firstProposedAt  time.Time
	outcome          string // ID of the outcome that has been returned to a caller, or ""
	firstReturnedAt  time.Time

	// hasLateOwner means that a run of fn can store its outcome after its hold has ended, because its lease
	// lapsed or its write is repeated in the background. That write may replace the claim of a lookup.
	hasLateOwner bool

	isReplaced bool // a later generation of the key has begun
	hadExpired bool // this one may have expired by then
}

func (g *keyGeneration) isStep() bool { return strings.Contains(g.key, "/") }

// mayHaveExpired is never true for a step: once that has expired, its flow has another token.
func (g *keyGeneration) mayHaveExpired() bool {
	return len(g.proposedOutcomes) > 0 && !g.isStep() && time.Since(g.firstProposedAt) >= retention
}

// isClaimed reports whether a run or a lookup is certain to have a claim that is held.
func (g *keyGeneration) isClaimed() bool {
	return g.heldRunCount > 0 || g.heldLookupCount > 0 && !g.hasLateOwner
}

func (g *keyGeneration) proposeOutcome(id string) {
	if len(g.proposedOutcomes) == 0 {
		g.firstProposedAt = time.Now()
	}
	g.proposedOutcomes[id] = true
}

// allowsRepeat reports whether Repeatable lets call run fn again now.
func (g *keyGeneration) allowsRepeat(call *callState) bool {
	return call.repeatable && g.isRepeatable && time.Since(g.firstRunAt) < repeatWindow
}

// An attempt is one execution of fn or of lookup.
type attempt struct {
	call       *callState
	generation *keyGeneration
	id         string // unique in the simulation
	number     int    // generation.runCount when it began
	isLookup   bool

	ending  move // "" while it runs
	isSaved bool // the store has acknowledged a write of the call since the attempt began

	releaseHold func() // nil for DoTx, which has no hold
	hasLapsed   bool
	lapsedAt    time.Time
}

// addToHeldCount adds delta to the generation's count of held claims of this kind.
func (a *attempt) addToHeldCount(delta int) {
	if a.isLookup {
		a.generation.heldLookupCount += delta
	} else {
		a.generation.heldRunCount += delta
	}
}

// mayBeDisplaced reports whether a is a lookup whose claim a late owner may have replaced. Its result is then
// discarded, and its call reads the key again.
func (a *attempt) mayBeDisplaced() bool { return a.isLookup && a.generation.hasLateOwner }

// A callState is what the model knows about one call.
type callState struct {
	callSpec
	ctx     context.Context
	process *process
	parent  *callState // for a step, its flow

	startedAt        time.Time
	completedAtStart *keyGeneration // the key's generation, if it had returned an outcome before the call
	attempt          *attempt       // the latest, or nil

	heldVersion       driver.Version // of the latest hold
	releaseLatestHold func()
	hadStoreFailure   bool
	hadLostFlow       bool // at the call's latest write, its flow was superseded
}

// isSuperseded reports whether a later run or an outcome has taken over the flow c or one that encloses it.
// c may be nil.
func (c *callState) isSuperseded() bool {
	if c == nil || c.attempt == nil {
		return false
	}
	generation := c.attempt.generation
	return generation.isReplaced || generation.runCount > c.attempt.number || generation.outcome != "" ||
		c.parent.isSuperseded()
}

// hadFault reports whether a store failure, a lapse or a cancellation has affected c or a flow that
// encloses it. c may be nil.
func (c *callState) hadFault() bool {
	if c == nil {
		return false
	}
	mayHaveLostClaim := c.attempt != nil && (c.attempt.hasLapsed || c.attempt.mayBeDisplaced())
	return c.hadStoreFailure || mayHaveLostClaim || c.ctx.Err() != nil || c.parent.hadFault()
}
