package sim

import "testing"

var (
	operationA = operationSpec{Name: "a", Group: "g"}
	operationB = operationSpec{Name: "b", Group: "g"}
	operationC = operationSpec{Name: "c", Group: "g"}
	otherInput = operationSpec{Name: "a", Group: "g", Revision: 1}
	delayed    = operationSpec{Name: "delayed", Group: "g", IsDelayed: true}
	unordered  = operationSpec{Name: "unordered"}

	scenarioOperations = []operationSpec{operationA, operationB, operationC, delayed, unordered}

	enqueueA        = task{taskEnqueue, operationA}
	enqueueB        = task{taskEnqueue, operationB}
	enqueueC        = task{taskEnqueue, operationC}
	enqueueTxA      = task{taskEnqueueTx, operationA}
	enqueueTxB      = task{taskEnqueueTx, operationB}
	attemptA        = task{taskAttempt, operationA}
	attemptB        = task{taskAttempt, operationB}
	callA           = task{taskCallDirectly, operationA}
	callB           = task{taskCallDirectly, operationB}
	cancelA         = task{taskCancel, operationA}
	cancelB         = task{taskCancel, operationB}
	retryA          = task{taskRetryNow, operationA}
	resolveDoneA    = task{taskResolveDone, operationA}
	resolveNotDoneA = task{taskResolveNotDone, operationA}
	linkArrivals    = task{taskLinkArrivals, operationA}

	afterEnqueueA       = []setupTask{{task: enqueueA}}
	afterEnqueueAB      = []setupTask{{task: enqueueA}, {task: enqueueB}}
	duringCallA         = []setupTask{{task: callA}}
	afterAttachmentToA  = []setupTask{{task: callA}, {task: enqueueA}}
	duringAttemptAtA    = []setupTask{{task: enqueueA}, {task: enqueueB}, {task: attemptA}}
	afterAttemptInDoubt = []setupTask{{task: enqueueA}, {task: enqueueB}, {attemptA, returnError}}

	onlyValue       = []move{returnValue}
	mainEndings     = []move{returnValue, returnNotDone, returnError}
	oneCrash        = faultBudget{crashes: 1}
	oneLapse        = faultBudget{lapses: 1}
	oneFailure      = faultBudget{storeFailures: 1}
	failureAndCrash = faultBudget{storeFailures: 1, crashes: 1}
)

var quickOutboxScenarios = []scenario{
	{
		name:    "two workers and a crash",
		setup:   afterEnqueueAB,
		tasks:   []task{attemptA, attemptA},
		endings: handlerEndings,
		faults:  oneCrash,
	},
	{
		name:    "Enqueue against the end of its predecessor",
		setup:   afterEnqueueA,
		tasks:   []task{attemptA, enqueueB},
		endings: onlyValue,
		faults:  oneFailure,
	},
	{
		name:    "Cancel against a worker",
		setup:   afterEnqueueAB,
		tasks:   []task{attemptA, cancelA},
		endings: mainEndings,
	},
	{
		name:    "Cancel against the end of its predecessor",
		setup:   []setupTask{{task: enqueueA}, {task: enqueueB}, {task: enqueueC}, {task: attemptA}},
		tasks:   []task{cancelB},
		endings: onlyValue,
		faults:  failureAndCrash,
	},
	{
		name:    "Enqueue against a direct call",
		tasks:   []task{callA, enqueueA},
		endings: mainEndings,
	},
	{
		name:    "an attachment against another input",
		setup:   afterAttachmentToA,
		tasks:   []task{{taskEnqueue, otherInput}},
		endings: mainEndings,
		faults:  oneCrash,
	},
	{
		name:    "an attached arrival against its adoption",
		setup:   []setupTask{{task: callA}, {task: enqueueTxA}},
		tasks:   []task{linkArrivals},
		endings: mainEndings,
	},
	{
		name:    "a late owner against its released attachment",
		setup:   []setupTask{{task: callA}, {task: enqueueA}, lapseInSetup, {task: resolveNotDoneA}, {task: attemptA}},
		tasks:   []task{retryA},
		endings: []move{returnValue, returnNotDone},
	},
	{
		name:    "EnqueueTx before Enqueue",
		setup:   []setupTask{{task: enqueueTxA}},
		tasks:   []task{enqueueB, linkArrivals},
		endings: onlyValue,
	},
	{
		name:    "a direct call behind a delayed operation",
		setup:   []setupTask{{task: task{taskEnqueue, delayed}}, {task: enqueueTxA}},
		tasks:   []task{callA, {taskCallDirectly, delayed}},
		endings: onlyValue,
	},
	{
		name:    "RetryNow against Resolve",
		setup:   afterAttemptInDoubt,
		tasks:   []task{retryA, resolveNotDoneA},
		endings: onlyValue,
	},
	{
		name:     "Resolve of a step against its flow",
		settings: outboxSettings{isFlow: true},
		setup:    duringAttemptAtA,
		tasks:    []task{resolveDoneA},
		endings:  []move{returnValue, returnError},
	},
}

var largeOutboxScenarios = []scenario{
	{
		name:    "Resolve against a lapsed worker",
		setup:   duringAttemptAtA,
		tasks:   []task{resolveNotDoneA},
		endings: mainEndings,
		faults:  oneLapse,
	},
	{
		name:    "two workers with faults",
		setup:   afterEnqueueAB,
		tasks:   []task{attemptA, attemptA, attemptB},
		endings: mainEndings,
		faults:  failureAndCrash,
	},
	{
		name:    "a producer, a worker and Cancel with faults",
		tasks:   []task{{taskEnqueue, unordered}, {taskAttempt, unordered}, {taskCancel, unordered}},
		endings: handlerEndings,
		faults:  failureAndCrash,
	},
	{
		name:    "two producers and a worker",
		setup:   afterEnqueueA,
		tasks:   []task{attemptA, enqueueB, enqueueC},
		endings: onlyValue,
	},
	{
		name:    "two cancellations and a worker",
		setup:   []setupTask{{task: enqueueA}, {task: enqueueB}, {task: enqueueC}},
		tasks:   []task{attemptA, cancelB, {taskCancel, operationC}},
		endings: onlyValue,
		faults:  oneCrash,
	},
	{
		name:    "Enqueue during a direct call, a worker and a crash",
		setup:   duringCallA,
		tasks:   []task{enqueueA, attemptA},
		endings: mainEndings,
		faults:  oneCrash,
	},
	{
		name:    "EnqueueTx during a direct call, and Cancel",
		setup:   duringCallA,
		tasks:   []task{enqueueTxA, cancelA},
		endings: mainEndings,
		faults:  failureAndCrash,
	},
	{
		name:    "two transactions and their linking, with faults",
		setup:   []setupTask{{task: enqueueTxA}},
		tasks:   []task{enqueueTxB, linkArrivals, cancelA},
		endings: onlyValue,
		faults:  oneCrash,
	},
	{
		name:    "direct calls against a worker",
		setup:   afterEnqueueAB,
		tasks:   []task{attemptA, callA, callB},
		endings: []move{returnValue, returnNotDone},
	},
	{
		name:    "Resolve and a second worker against a lapsed one",
		setup:   []setupTask{{task: enqueueA}, {task: attemptA}, lapseInSetup},
		tasks:   []task{resolveNotDoneA, attemptA},
		endings: []move{returnNotDone},
	},
	{
		name:     "RetryNow and Repeatable workers",
		settings: outboxSettings{recovery: recoverByRepeating, maxAttempts: 2},
		setup:    afterAttemptInDoubt,
		tasks:    []task{retryA, attemptA, attemptA},
		endings:  []move{returnValue, returnError},
	},
	{
		name:     "two workers with Reconcile",
		settings: outboxSettings{recovery: recoverByLookup},
		setup:    afterAttemptInDoubt,
		tasks:    []task{attemptA, attemptA},
		endings:  onlyValue,
		faults:   faultBudget{clockAdvances: 1},
		delay:    outboxMinAge,
	},
	{
		name:     "two workers of a flow and a lapsed claim",
		settings: outboxSettings{isFlow: true},
		setup:    []setupTask{{task: enqueueA}, {task: attemptA}, lapseInSetup},
		tasks:    []task{attemptA},
		endings:  mainEndings,
	},
	{
		name:     "Cancel against a flow with faults",
		settings: outboxSettings{isFlow: true},
		setup:    afterEnqueueAB,
		tasks:    []task{attemptA, cancelA},
		endings:  handlerEndings,
		faults:   failureAndCrash,
	},
}

// No interleaving of any scenario violates the model of the outbox.
func TestEveryOutboxSchedule(t *testing.T) {
	searchScenarios(t, quickOutboxScenarios, largeOutboxScenarios)
}
