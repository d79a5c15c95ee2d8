package mutation_test

var (
	onMemory = detectingTest{".", "TestSchedules//memory"}
	onBolt   = detectingTest{".", "TestSchedules//bbolt"}
)

// core returns a test of the root package.
func core(pattern string) detectingTest { return detectingTest{".", pattern} }

// inScenario returns the exhaustive search of the scenarios whose name starts with prefix.
func inScenario(prefix string) detectingTest {
	return detectingTest{"internal/testsupport/sim", "TestEverySchedule/^" + prefix}
}

// basicCoreMutations break the two foundations of the guarantee: the claim is atomic, and a result is committed
// before it is returned.
var basicCoreMutations = []mutation{
	{
		"claim not atomic in the core", "claim.go",
		"write.Lapsed = cl.predecessor == nil\n",
		"latest, _ := cl.call.db.store.Get(context.Background(), write.Key); write.Old = latest.Version\n",
		onMemory,
	},
	{
		"result returned before the commit in the core", "claim.go",
		"err := db.swapRecord(ctx, key, operation, updated, write)",
		"var err error; go db.swapRecord(context.Background(), key, operation, updated, write)",
		onMemory,
	},
	{
		"result returned although the commit failed", "idem.go",
		"claim.complete(ctx, result); err != nil", "claim.complete(ctx, result); false",
		onMemory,
	},
}

var coreMutations = []mutation{
	// The protocol.
	{
		"version reused", "claim.go",
		"record: rec, version: newVersion()", "record: rec, version: driver.Version(rec.Attempts)",
		inScenario("two Repeatable callers"),
	},
	{
		"fn runs without a claim", "idem.go",
		"heldCtx, err := claim.acquire(ctx)\n\tif err != nil {",
		"heldCtx, err := claim.acquire(ctx)\nif heldCtx == nil {",
		onMemory,
	},
	{
		"fingerprint not compared", "transition.go",
		"req.fingerprint.Matches(current.Algorithm, current.Fingerprint)", "true",
		onMemory,
	},
	{
		"flow and call not distinguished", "transition.go",
		"current.Flow != req.isFlow", "false",
		onMemory,
	},
	{
		"lapsed claim treated as absent", "record.go",
		"s.State = record.InDoubt\n\tif s.Flow", "s.State = 0\nif s.Flow",
		onMemory,
	},
	{
		"unmarked error releases the key", "transition.go",
		"state, code := findMarker(err, steps)",
		"state, code := findMarker(err, steps); if state == InDoubt { state = absent }",
		onMemory,
	},
	{
		"panic releases the key", "idem.go",
		"classifyError(errPanicked, nil)", "classifyError(NotDone(errPanicked), nil)",
		onMemory,
	},
	{
		"unstorable value releases the key", "transition.go",
		"outcome{state: InDoubt, err: err, message: message, unstorable",
		"outcome{state: absent, err: err, message: message, unstorable",
		onMemory,
	},
	{
		"cancellation prevents the save", "claim.go",
		"cl.writeCompletion(context.WithoutCancel(ctx), result)", "cl.writeCompletion(ctx, result)",
		core("TestCancellationPreventsNewCallsButNotSave"),
	},
	{
		"canceled claim not reverted", "idem.go",
		"claim.revert(ctx)\n", "",
		inScenario("two Repeatable callers"),
	},
	{
		"reverted rerun releases the key", "transition.go",
		"reverted := previous.Record", "var reverted record.Record",
		inScenario("two Repeatable callers"),
	},
	{
		"NotDone from a rerun releases the key", "transition.go",
		"isRerun && result.state == absent", "false",
		onMemory,
	},
	{
		"only the retry is Repeatable", "transition.go",
		"min(req.repeatWindow, rec.Repeatable)", "req.repeatWindow",
		onMemory,
	},
	{
		"Repeatable window counted from the last attempt", "transition.go",
		"now - rec.Created", "now - rec.Updated",
		core("TestRepeatableRerunsOnlyInsideWindowOfBothCalls"),
	},
	{
		"late owner overwrites any record", "claim.go",
		" || !isSameOpenAttempt(&cl.record, &current)", " ",
		inScenario("Resolve against a lapsed owner"),
	},
	{
		"hold never released", "idem.go",
		"defer claim.release()\n", "",
		onMemory,
	},
	{
		"key in doubt expires", "transition.go",
		"!state.isTerminal() || key.isStep()", "state == Running || key.isStep()",
		onMemory,
	},
	{
		"expired outcome replayed", "record.go",
		"entry.Expires <= expiryTime", "false",
		onMemory,
	},
	{
		"DoTx commits its writes after Final", "tx.go",
		"Effect: result.state == Done", "Effect: true",
		inScenario("DoTx against Do"),
	},

	// Markers.
	{
		"inner final error completes the outer key", "marker.go",
		"steps != nil && steps.hasReturned(err)", "true",
		core("TestErrorMarkersSelectKeyState"),
	},
	{
		"marker leaks out of an inner call", "key_error.go",
		"func (e *keyError) Error(",
		"func (e *keyError) Unwrap() error { return e.cause }; func (e *keyError) Error(",
		core("TestErrorMarkersSelectKeyState"),
	},
	{
		"marker covers a joined error", "marker.go",
		"otherState != state", "otherState != state && false",
		core("TestErrorMarkersSelectKeyState"),
	},
	{
		"NotDone covers ErrInDoubt", "marker.go",
		"if err.isValid()", "if true",
		core("TestErrorMarkersSelectKeyState"),
	},

	// Flows.
	{
		"step expires early", "transition.go",
		"!state.isTerminal() || key.isStep()", "!state.isTerminal()",
		onMemory,
	},
	{
		"steps never expire", "transition.go",
		"if rec.Flow {", "if false {",
		onMemory,
	},
	{
		"step not fenced", "claim.go",
		"steps := cl.call.key.steps; steps != nil;", "steps := cl.call.key.steps; false;",
		inScenario("two owners of a flow"),
	},
	{
		"flow completes with a non-terminal step", "transition.go",
		`case steps.blocker != "":`, "case false:",
		onMemory,
	},
	{
		"flow with steps is released", "transition.go",
		"steps.hasRecords || body.unstorable", "body.unstorable",
		onMemory,
	},
	{
		"fallback without a stored outcome", "flow.go",
		`if c.blockingStepID != "" {`, "if false {",
		onMemory,
	},
	{
		"step name used twice", "steps.go",
		"state.running || state.terminal", "state.running",
		core("TestFlowBranchesOnlyOnStoredOutcomes"),
	},
	{
		"renamed step runs again", "flow.go",
		"return c.key.steps.renames.checkNewStep(ctx, c)", "return nil",
		core("TestResumedFlowRejectsStepThatLooksRenamed"),
	},
	{
		"optimistic claim for a step", "idem.go",
		" && c.key.steps == nil && !c.isTx", " && !c.isTx",
		core("TestBlockedStepReplaysWithOptimisticClaims"),
	},
	{
		"flow written with NoDependents", "claim.go",
		"NoDependents = !cl.call.isFlow", "NoDependents = true",
		core("TestFlowIsNotWrittenWithNoDependents"),
	},

	// Resolve.
	{
		"Resolve of a stale record", "transition.go",
		"current.version != seen || ", "",
		inScenario("Resolve against a retry"),
	},
	{
		"Resolve of a flow with a non-terminal step", "resolve.go",
		`summary.blocker != ""`, "false",
		inScenario("Resolve against a lapsed flow"),
	},
	{
		"Resolve does not fence a late flow", "resolve.go",
		"case !flow.lapsed:", "case true:",
		inScenario("Resolve against a lapsed flow"),
	},
	{
		"Resolve releases a flow", "transition.go",
		"state == Unfinished && result.state == absent", "false",
		onMemory,
	},
	{
		"Resolve changes an outcome", "transition.go",
		"state.isTerminal() && !isCorrection", "false && !isCorrection",
		core("TestResolveStoresOneValidOutcome"),
	},

	// Reconcile.
	{
		"minAge counted from the claim after a crash", "transition.go",
		"return current.readAt\n", "return current.Updated\n",
		inScenario("Reconcile and a crash"),
	},
	{
		"minAge counted from the first claim after an error", "transition.go",
		"}\n\treturn current.Updated\n", "}\nreturn current.Created\n",
		inScenario("Reconcile and a crash"),
	},
	{
		"minAge counted to the end of the lookup", "reconcile.go",
		"&claim.record, claim.startedAt)", "&claim.record, c.db.now())",
		inScenario("Reconcile and a crash"),
	},
	{
		"NotDone from a lookup trusted early", "reconcile.go",
		" && remaining <= 0", "",
		inScenario("Reconcile and a crash"),
	},
	{
		"lookup takes no claim", "idem.go",
		"heldCtx, err := claim.acquire(ctx)\n",
		"if claim.isLookup() {\n" +
			"claim.version = claim.previous.version\n" +
			"return c.finishLookup(ctx, claim, c.invoke(ctx, claim))\n" +
			"}\n" +
			"heldCtx, err := claim.acquire(ctx)\n",
		inScenario("concurrent lookups"),
	},
	{
		"failed lookup treated as NotDone", "reconcile.go",
		"found.state == absent && remaining", "!found.state.isTerminal() && remaining",
		inScenario("Reconcile and a crash"),
	},
	{
		"failed lookup restarts minAge", "transition.go",
		"case current.AttemptEnded != 0:", "case false:",
		core("TestNotDoneIsTrustedOnlyFromLookupThatBeganAfterMinAge"),
	},
	{
		"lookup trusted for an attempt without Reconcile", "reconcile.go",
		" && claim.record.Reconcilable {", " {",
		inScenario("Reconcile after an attempt without it"),
	},
	{
		"IsRerun true after a lookup", "reconcile.go",
		"enclosing.isRerun()", "enclosing.previous.state() == InDoubt",
		inScenario("Reconcile and a crash"),
	},
	{
		"reverted lapsed claim keeps its start time", "transition.go",
		"if previous.lapsed {\n", "if false {\n",
		core("TestRevertedLapsedClaimDoesNotDateAttemptEndFromClaim"),
	},

	// Retry, wait queues and background writes.
	{
		"Retry ignores RetryAfter", "retry.go",
		", findRetryAfter(latest))", ", 0)",
		core("TestRetryAfterSetsMinimumDelayAndKeepsMarker"),
	},
	{
		"Retry hides an unknown outcome", "retry.go",
		"case unknown != nil:", "case false:",
		core("TestRetryReportsDoubtWhateverFailedLater"),
	},
	{
		"wait queue keeps a leader that has returned", "idem.go",
		"defer c.waiter.leave()\n", "",
		inScenario("three callers and a crash"),
	},
	{
		"write not repeated after an outage", "background.go",
		"p.writes[&pendingWrite{id, apply}] = struct{}{}\n", "",
		core("TestOutcomeIsSavedAfterOutage"),
	},
	{
		"abandoned claim not reverted", "claim.go",
		"if mayBeCommitted(ctx, err) {\n", "if false {\n",
		inScenario("an abandoned claim"),
	},
}
