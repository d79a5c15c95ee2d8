package sim

import (
	"slices"
	"time"

	"pgregory.net/rapid"
)

// RunRandomSchedule lets rapid generate a schedule of the given kinds of call, and fails t if the model
// detects a violation.
func RunRandomSchedule[Tx any](t *rapid.T, backend Backend[Tx], kinds ...Kind) {
	scheduler := newRandomScheduler(t, backend, kinds)
	defer scheduler.killProcess()
	scheduler.runActions(t)
	if err := scheduler.runFinalChecks(); err != nil {
		t.Fatal(err)
	}
}

// A randomScheduler generates the next action of a simulation. Single moves can form any schedule, but
// rarely a deep one, so some actions consist of several moves.
type randomScheduler[Tx any] struct {
	*simulation[Tx]
	kinds    []Kind
	baseCall callSpec // most calls are retries of it
}

func newRandomScheduler[Tx any](t *rapid.T, backend Backend[Tx], kinds []Kind) *randomScheduler[Tx] {
	baseCall := callSpec{
		kind:       rapid.SampledFrom(kinds).Draw(t, "kind"),
		key:        "x",
		repeatable: rapid.Bool().Draw(t, "repeatable"),
		reconcile:  rapid.Bool().Draw(t, "reconcile"),
	}
	return &randomScheduler[Tx]{newSimulation(backend, drawOptions(t)), kinds, baseCall}
}

func drawOptions(t *rapid.T) options {
	return options{
		claimFirst:    rapid.Bool().Draw(t, "claim first"),
		separateDBs:   rapid.Bool().Draw(t, "separate DBs"),
		injectOutages: true,
	}
}

func (r *randomScheduler[Tx]) runActions(t *rapid.T) {
	actions := map[string]func(*rapid.T){
		"":              r.checkModel,
		"advance actor": r.advanceActor,
		"complete call": func(t *rapid.T) { r.completeActor(t, r.startRandomCall(t)) },
		"end fn":        func(t *rapid.T) { r.endFnRandomly(t, drawActor(t, r.listReadyActors())) },
		"fail write":    r.failWrite,
		"inject fault":  r.injectFault,
		"move":          func(t *rapid.T) { r.makeRandomMove(t, drawActor(t, r.listReadyActors())) },
		"race":          r.raceTwoCalls,
		"resolve":       r.resolveRandomKey,
		"start call":    func(t *rapid.T) { r.startRandomCall(t) },
		"take over":     r.takeOverLapsedClaim,
	}
	if r.baseCall.reconcile && r.baseCall.isDo() || r.baseCall.kind == Provider {
		actions["reconcile"] = r.reconcileAfterFailure
	}
	for range 1 + r.backend.extraRounds {
		t.Repeat(actions)
	}
}

func (r *randomScheduler[Tx]) checkModel(t *rapid.T) {
	if r.model.violation != nil {
		t.Fatal(r.model.violation)
	}
}

// drawActor returns one of actors, or nil if there is none. It does not skip the action in that case,
// because rapid would draw another, and such schedules shrink badly.
func drawActor(t *rapid.T, actors []*actor) *actor {
	if len(actors) == 0 {
		return nil
	}
	return actors[rapid.IntRange(0, 15).Draw(t, "actor")%len(actors)]
}

// callVariations lists how a call can differ from baseCall. The empty entries make an exact retry likely.
var callVariations = []string{
	"", "", "", "", "", "", "",
	"key", "fingerprint", "kind", "repeatable", "no wait", "reconcile", "retry", "retry", "",
}

func (r *randomScheduler[Tx]) startRandomCall(t *rapid.T) *actor {
	spec := r.baseCall
	switch rapid.SampledFrom(callVariations).Draw(t, "variation") {
	case "key":
		spec.key = "y"
	case "fingerprint":
		spec.fingerprint++
	case "kind":
		spec.kind = rapid.SampledFrom(r.kinds).Draw(t, "kind")
	case "repeatable":
		spec.repeatable = !spec.repeatable
	case "no wait":
		spec.noWait = true
	case "reconcile":
		spec.reconcile = !spec.reconcile
	case "retry":
		spec.retry = r.backend.hasFakeClock
	}
	spec.reconcile = spec.reconcile && spec.isDo()
	return r.startCall(spec)
}

func (r *randomScheduler[Tx]) logAndResume(t *rapid.T, suspended *suspension, chosen move) {
	t.Logf("%s, %s: %s", suspended.actor.name, suspended.point, chosen)
	r.resume(suspended, chosen)
}

// makeRandomMove resumes a with any of its moves, if it is ready.
func (r *randomScheduler[Tx]) makeRandomMove(t *rapid.T, a *actor) {
	if suspended := a.findReadySuspension(); suspended != nil {
		r.logAndResume(t, suspended, rapid.SampledFrom(suspended.moves).Draw(t, "move"))
	}
}

// advanceUntil resumes a without faults, and returns the first suspension that satisfies isTarget. It
// returns nil if a blocks or finishes first.
func (r *randomScheduler[Tx]) advanceUntil(t *rapid.T, a *actor, isTarget func(*suspension) bool) *suspension {
	for {
		suspended := a.findReadySuspension()
		if suspended == nil || isTarget(suspended) {
			return suspended
		}
		r.logAndResume(t, suspended, suspended.moves[0])
	}
}

func (r *randomScheduler[Tx]) advanceBy(t *rapid.T, a *actor, moveCount int) {
	r.advanceUntil(t, a, func(*suspension) bool {
		moveCount--
		return moveCount < 0
	})
}

func (r *randomScheduler[Tx]) advanceActor(t *rapid.T) {
	r.advanceBy(t, drawActor(t, r.listReadyActors()), rapid.IntRange(1, 8).Draw(t, "move count"))
}

// advanceIntoFn advances a until it can end an fn, a lookup or a flow's body.
func (r *randomScheduler[Tx]) advanceIntoFn(t *rapid.T, a *actor) {
	r.advanceUntil(t, a, func(suspended *suspension) bool { return slices.Contains(suspended.moves, returnError) })
}

func (r *randomScheduler[Tx]) endFnRandomly(t *rapid.T, a *actor) {
	r.advanceIntoFn(t, a)
	r.makeRandomMove(t, a)
}

// skipCompletedKey changes the key of baseCall if it has an outcome, since every call would only replay.
func (r *randomScheduler[Tx]) skipCompletedKey() {
	generation := r.model.currentGenerations[r.baseCall.key]
	if generation != nil && generation.outcome != "" && !generation.mayHaveExpired() {
		r.baseCall.key += "x"
	}
}

// raceTwoCalls lets one call read the key, and another overtake it before it continues.
func (r *randomScheduler[Tx]) raceTwoCalls(t *rapid.T) {
	r.skipCompletedKey()
	slow := r.startRandomCall(t)
	fast := r.startRandomCall(t)
	r.advanceBy(t, slow, rapid.IntRange(1, 2).Draw(t, "moves of the slow call"))
	r.advanceIntoFn(t, fast)
	r.advanceBy(t, fast, rapid.IntRange(0, 3).Draw(t, "moves of the fast call"))
	r.advanceIntoFn(t, slow)
}

// completeActor runs a until it blocks or returns, with a random ending of each fn.
func (r *randomScheduler[Tx]) completeActor(t *rapid.T, a *actor) {
	for a.findReadySuspension() != nil {
		r.endFnRandomly(t, a)
	}
}

// failWrite makes one write of a new call fail, before or after it is committed.
func (r *randomScheduler[Tx]) failWrite(t *rapid.T) {
	r.skipCompletedKey()
	a := r.startRandomCall(t)
	target := rapid.SampledFrom([]point{beforeWrite, afterWrite}).Draw(t, "point")
	if rapid.Bool().Draw(t, "after fn") {
		r.endFnRandomly(t, a)
	}
	if suspended := r.advanceUntil(t, a, func(s *suspension) bool { return s.point == target }); suspended != nil {
		r.logAndResume(t, suspended, rapid.SampledFrom(suspended.moves[1:]).Draw(t, "failure"))
		r.endFnRandomly(t, a)
	}
}

// takeOverLapsedClaim makes a claim lapse, and lets a retry or a Resolve find it.
func (r *randomScheduler[Tx]) takeOverLapsedClaim(t *rapid.T) {
	if len(r.listHeldAttempts()) == 0 {
		r.skipCompletedKey()
		r.advanceIntoFn(t, r.startRandomCall(t))
	}
	r.expireRandomLease(t)
	if rapid.Bool().Draw(t, "resolve") {
		r.resolveRandomKey(t)
	} else {
		r.advanceIntoFn(t, r.startRandomCall(t))
	}
}

// reconcileAfterFailure loses a request or its response, and then makes a call whose lookup finds nothing if
// the provider's state allows that.
func (r *randomScheduler[Tx]) reconcileAfterFailure(t *rapid.T) {
	r.skipCompletedKey()
	a := r.startRandomCall(t)
	target := rapid.SampledFrom([]point{beforeRequest, beforeResponse}).Draw(t, "point")
	r.advanceIntoFn(t, a)
	r.advanceClockRandomly(t)
	if suspended := r.advanceUntil(t, a, func(s *suspension) bool { return s.point == target }); suspended != nil {
		r.logAndResume(t, suspended, returnError)
		r.advanceUntil(t, a, func(*suspension) bool { return false })
	}
	r.advanceClockRandomly(t)
	a = r.startRandomCall(t)
	canMiss := func(s *suspension) bool { return slices.Contains(s.moves, reportNotFound) }
	if suspended := r.advanceUntil(t, a, canMiss); suspended != nil {
		r.logAndResume(t, suspended, reportNotFound)
		r.endFnRandomly(t, a)
	}
}

func (r *randomScheduler[Tx]) expireRandomLease(t *rapid.T) {
	if held := r.listHeldAttempts(); len(held) > 0 {
		chosen := held[rapid.IntRange(0, len(held)-1).Draw(t, "held attempt")]
		t.Logf("the claim of attempt %s lapses", chosen.id)
		r.expireLease(chosen)
	}
}

func (r *randomScheduler[Tx]) advanceClockRandomly(t *rapid.T) {
	if r.backend.hasFakeClock {
		r.advanceClock(time.Duration(rapid.IntRange(0, 3).Draw(t, "hours")) * time.Hour)
	}
}

func (r *randomScheduler[Tx]) resolveRandomKey(t *rapid.T) {
	const maxMoveCount = 8
	index := rapid.IntRange(0, 3).Draw(t, "record index")
	resolution := rapid.SampledFrom([]move{returnNotDone, returnValue, returnFinal}).Draw(t, "resolution")
	a := r.startResolve(index, resolution)
	r.advanceBy(t, a, maxMoveCount-rapid.IntRange(0, maxMoveCount).Draw(t, "omitted moves"))
}

func (r *randomScheduler[Tx]) injectFault(t *rapid.T) {
	switch rapid.SampledFrom([]string{"delay", "stall", "crash", "cancel", "lapse"}).Draw(t, "fault") {
	case "delay":
		r.advanceClockRandomly(t)
	case "stall":
		if r.backend.hasFakeClock && r.backend.WriteMarker != nil {
			r.toggleCommitStall()
		}
	case "crash":
		r.crashAndRestart()
	case "cancel":
		// A canceled call abandons its write after a timeout, which must not depend on the real clock.
		a := drawActor(t, r.listLiveActors())
		if a != nil && (r.backend.hasFakeClock || a.isSuspendedAt(inFn, inWait, beforeBodyReturns)) {
			r.cancelActor(a)
		}
	case "lapse":
		r.expireRandomLease(t)
	}
}
