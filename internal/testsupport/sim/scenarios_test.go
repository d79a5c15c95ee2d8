package sim

import (
	"math/big"
	"runtime/debug"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

var (
	plainCall                 = callSpec{key: "x"}
	repeatableCall            = callSpec{key: "x", repeatable: true}
	mismatchedCall            = callSpec{key: "x", fingerprint: 1}
	noWaitCall                = callSpec{key: "x", noWait: true}
	reconcilingCall           = callSpec{key: "x", reconcile: true}
	retryingCall              = callSpec{key: "x", reconcile: true, retry: true}
	repeatableReconcilingCall = callSpec{key: "x", reconcile: true, repeatable: true}
	txCall                    = callSpec{key: "x", kind: DoTx}
	sequentialFlow            = callSpec{key: "x", kind: Sequence}
	fallbackFlow              = callSpec{key: "x", kind: Fallback}
	mixedFlow                 = callSpec{key: "x", kind: Mixed}
	nestedFlow                = callSpec{key: "x", kind: Nested}
	providerFlow              = callSpec{key: "x", kind: Provider}

	oneOfEachFault = faultBudget{storeFailures: 1, cancellations: 1, crashes: 1}
)

var quickScenarios = []scenario{
	{
		name:    "three callers and a crash",
		calls:   []callSpec{plainCall, plainCall, plainCall},
		endings: allEndings,
		faults:  faultBudget{crashes: 1},
	},
	{
		name:    "two Repeatable callers with faults",
		calls:   []callSpec{repeatableCall, repeatableCall},
		endings: allEndings,
		faults:  oneOfEachFault,
	},
	{
		name:    "DoTx against Do",
		calls:   []callSpec{txCall, plainCall},
		endings: allEndings,
		faults:  faultBudget{storeFailures: 1, crashes: 1},
	},
	{
		name:        "Resolve against a lapsed owner",
		calls:       []callSpec{plainCall},
		resolutions: []move{returnNotDone, returnValue},
		endings:     allEndings,
		faults:      faultBudget{lapses: 1},
	},
	{
		name:        "Resolve against a retry",
		calls:       []callSpec{repeatableCall, repeatableCall},
		resolutions: []move{returnNotDone},
		endings:     []move{returnValue, returnError},
	},
	{
		name:        "Resolve against a lapsed flow",
		calls:       []callSpec{sequentialFlow},
		resolutions: []move{returnValue},
		endings:     []move{returnValue, returnError},
		faults:      faultBudget{lapses: 1},
	},
	{
		name:    "two owners of a flow",
		calls:   []callSpec{sequentialFlow, sequentialFlow},
		endings: []move{returnValue},
		faults:  faultBudget{lapses: 1},
	},
	{
		name:    "an abandoned claim",
		calls:   []callSpec{plainCall, plainCall},
		endings: []move{returnValue},
		faults:  faultBudget{cancellations: 1, clockAdvances: 1},
		delay:   time.Second,
	},
	{
		name:    "Reconcile and a crash",
		calls:   []callSpec{reconcilingCall, reconcilingCall},
		endings: []move{returnValue, returnError},
		faults:  faultBudget{crashes: 1, clockAdvances: 1},
	},
	{
		name:    "Reconcile against a lapsed owner",
		calls:   []callSpec{reconcilingCall, reconcilingCall},
		endings: []move{returnValue},
		faults:  faultBudget{lapses: 1},
	},
	{
		name:    "concurrent lookups",
		calls:   []callSpec{reconcilingCall, reconcilingCall, reconcilingCall},
		endings: []move{returnError},
	},
	{
		name:    "Reconcile after an attempt without it",
		calls:   []callSpec{plainCall, reconcilingCall},
		endings: []move{returnValue, returnError},
		faults:  faultBudget{clockAdvances: 1},
	},
}

var largeScenarios = []scenario{
	{
		name:    "the end of the Repeatable window",
		calls:   []callSpec{repeatableCall, repeatableCall},
		endings: []move{returnValue, returnError},
		faults:  faultBudget{clockAdvances: 2},
	},
	{
		name:    "a fallback and a crash",
		calls:   []callSpec{fallbackFlow, fallbackFlow},
		endings: []move{returnValue, returnFinal, returnNotDone},
		faults:  faultBudget{crashes: 1},
	},
	{
		name:    "a write repeated in the background",
		calls:   []callSpec{plainCall, plainCall},
		endings: []move{returnValue, returnNotDone},
		faults:  faultBudget{storeFailures: 1, clockAdvances: 1},
		options: options{injectOutages: true},
		delay:   time.Second,
	},
	{
		name:    "Retry with Reconcile and a failing store",
		calls:   []callSpec{retryingCall},
		endings: []move{returnValue, returnNotDone, returnError},
		faults:  faultBudget{storeFailures: 1, crashes: 1, clockAdvances: 2},
	},
	{
		name:    "three callers with faults",
		calls:   []callSpec{plainCall, plainCall, plainCall},
		endings: allEndings,
		faults:  oneOfEachFault,
	},
	{
		name:    "three callers on separate DBs with faults",
		calls:   []callSpec{plainCall, plainCall, plainCall},
		endings: allEndings,
		faults:  faultBudget{storeFailures: 1, crashes: 1},
		options: options{separateDBs: true},
	},
	{
		name:    "three Repeatable callers with faults",
		calls:   []callSpec{repeatableCall, repeatableCall, repeatableCall},
		endings: []move{returnValue, returnNotDone, returnError},
		faults:  oneOfEachFault,
	},
	{
		name:    "three different callers",
		calls:   []callSpec{repeatableCall, noWaitCall, mismatchedCall},
		endings: allEndings,
		faults:  faultBudget{storeFailures: 1},
	},
	{
		name:    "two callers and a failing store",
		calls:   []callSpec{repeatableCall, repeatableCall},
		endings: allEndings,
		faults:  faultBudget{storeFailures: 3, cancellations: 1},
	},
	{
		name:    "two DoTx against Do",
		calls:   []callSpec{txCall, txCall, plainCall},
		endings: allEndings,
		faults:  faultBudget{storeFailures: 1, crashes: 1},
	},
	{
		name:        "three Resolves against a lapsed owner",
		calls:       []callSpec{plainCall},
		resolutions: []move{returnNotDone, returnValue, returnFinal},
		endings:     allEndings,
		faults:      faultBudget{lapses: 1},
	},
	{
		name:        "Resolve against a lapsed owner and a retry",
		calls:       []callSpec{repeatableCall, repeatableCall},
		resolutions: []move{returnNotDone},
		endings:     allEndings,
		faults:      faultBudget{lapses: 1, storeFailures: 1},
	},
	{
		name:        "Resolve against a lapsed flow and its lapsed step",
		calls:       []callSpec{sequentialFlow},
		resolutions: []move{returnValue},
		endings:     []move{returnValue, returnError},
		faults:      faultBudget{lapses: 2},
	},
	{
		name:        "Resolve against a lapsed nested flow",
		calls:       []callSpec{nestedFlow},
		resolutions: []move{returnValue},
		endings:     []move{returnValue},
		faults:      faultBudget{lapses: 1},
	},
	{
		name:    "two owners of a flow that can fail",
		calls:   []callSpec{sequentialFlow, sequentialFlow},
		endings: []move{returnValue, returnFinal, returnNotDone, returnError},
		faults:  faultBudget{lapses: 1},
	},
	{
		name:    "two owners of a flow with faults",
		calls:   []callSpec{sequentialFlow, sequentialFlow},
		endings: []move{returnValue},
		faults:  faultBudget{lapses: 1, storeFailures: 1},
	},
	{
		name:    "a flow with DoTx and a crash",
		calls:   []callSpec{mixedFlow, mixedFlow},
		endings: allEndings,
		faults:  faultBudget{crashes: 1},
	},
	{
		name:    "a fallback and a failing store",
		calls:   []callSpec{fallbackFlow, fallbackFlow},
		endings: []move{returnValue, returnFinal, returnNotDone, returnError},
		faults:  faultBudget{storeFailures: 1},
	},
	{
		name:        "a background write against Resolve and a retry",
		calls:       []callSpec{repeatableCall, repeatableCall},
		resolutions: []move{returnNotDone},
		endings:     []move{returnValue, returnNotDone},
		faults:      faultBudget{storeFailures: 1, clockAdvances: 1},
		options:     options{injectOutages: true},
		delay:       time.Second,
	},
	{
		name:    "three callers with Reconcile",
		calls:   []callSpec{reconcilingCall, reconcilingCall, reconcilingCall},
		endings: []move{returnError},
		faults:  faultBudget{clockAdvances: 1},
		options: options{separateDBs: true},
	},
	{
		name:    "Reconcile with every ending and a crash",
		calls:   []callSpec{reconcilingCall, reconcilingCall},
		endings: allEndings,
		faults:  faultBudget{crashes: 1, clockAdvances: 2},
	},
	{
		name:    "Reconcile and a failing store",
		calls:   []callSpec{reconcilingCall, reconcilingCall},
		endings: []move{returnValue, returnNotDone, returnError},
		faults:  faultBudget{storeFailures: 1, cancellations: 1, clockAdvances: 1},
	},
	{
		name:    "Reconcile against a background write",
		calls:   []callSpec{reconcilingCall, reconcilingCall},
		endings: []move{returnValue, returnNotDone, returnError},
		faults:  faultBudget{storeFailures: 1, clockAdvances: 1},
		options: options{injectOutages: true},
	},
	{
		name:    "Retry with Reconcile against lapsed owners",
		calls:   []callSpec{reconcilingCall, retryingCall},
		endings: []move{returnValue},
		faults:  faultBudget{lapses: 2},
		options: options{separateDBs: true},
	},
	{
		name:        "Resolve against Reconcile",
		calls:       []callSpec{reconcilingCall, reconcilingCall},
		resolutions: []move{returnValue},
		endings:     []move{returnValue, returnError},
		faults:      faultBudget{clockAdvances: 1},
	},
	{
		name:    "Reconcile after a Repeatable window",
		calls:   []callSpec{repeatableCall, repeatableReconcilingCall, repeatableReconcilingCall},
		endings: []move{returnValue, returnError},
		faults:  faultBudget{clockAdvances: 1},
	},
	{
		name:    "a flow with Reconcile and a crash",
		calls:   []callSpec{providerFlow, providerFlow},
		endings: []move{returnValue, returnError},
		faults:  faultBudget{crashes: 1, clockAdvances: 1},
	},
	{
		name:    "Retry with Reconcile and two crashes",
		calls:   []callSpec{retryingCall, retryingCall},
		endings: []move{returnValue, returnError},
		faults:  faultBudget{crashes: 2, clockAdvances: 1},
	},
	{
		name:    "Reconcile against a lapsed owner, across minAge",
		calls:   []callSpec{reconcilingCall, reconcilingCall},
		endings: []move{returnValue, returnError},
		faults:  faultBudget{lapses: 1, clockAdvances: 1},
	},
}

// No interleaving of any scenario violates the model. IDEM_FULL=1 adds the large scenarios, and -v prints the
// counts.
func TestEverySchedule(t *testing.T) { searchScenarios(t, quickScenarios, largeScenarios) }

func searchScenarios(t *testing.T, quick, large []scenario) {
	scenarios := quick
	if isFullRun {
		scenarios = slices.Concat(quick, large)
	} else if isRaceDetectorEnabled() {
		scenarios = quick[:1] // The detector is slow, and finds little without parallelism.
	}
	totalSchedules := new(big.Int)
	totalExecutions := 0
	for _, bounds := range scenarios {
		t.Run(bounds.name, func(t *testing.T) {
			s := &search{scenario: bounds}
			totalSchedules.Add(totalSchedules, runSearch(t, s))
			totalExecutions += s.executionCount
		})
	}
	t.Logf("in total, %v schedules in %d scenarios and %d executions", totalSchedules, len(scenarios), totalExecutions)
}

func isRaceDetectorEnabled() bool {
	build, _ := debug.ReadBuildInfo()
	return slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// memoizationScenarios are small enough to enumerate without memoization.
var memoizationScenarios = []scenario{
	{
		name:    "calls",
		calls:   []callSpec{repeatableCall, repeatableCall},
		endings: []move{returnValue, returnError},
		faults:  faultBudget{storeFailures: 1},
	},
	{
		name:        "Resolve",
		calls:       []callSpec{plainCall},
		resolutions: []move{returnNotDone},
		endings:     []move{returnValue, returnNotDone},
		faults:      faultBudget{lapses: 1},
	},
	{
		name:    "a flow",
		calls:   []callSpec{mixedFlow, mixedFlow},
		endings: []move{returnValue},
	},
	{
		name:    "Reconcile",
		calls:   []callSpec{reconcilingCall, reconcilingCall},
		endings: []move{returnError},
	},
	{
		name:    "an outbox",
		setup:   duringAttemptAtA,
		tasks:   []task{cancelB},
		endings: []move{returnNotDone, returnError},
	},
}

// If two different states had the same hash, the search would count the schedules of one for the other.
func TestMemoizationPreservesScheduleCount(t *testing.T) {
	for _, bounds := range memoizationScenarios {
		t.Run(bounds.name, func(t *testing.T) {
			plain := &search{scenario: bounds, disableMemoization: true}
			memoized := &search{scenario: bounds}
			expected := runSearch(t, plain)
			actual := runSearch(t, memoized)
			if actual.Cmp(expected) != 0 || memoized.executionCount >= plain.executionCount {
				t.Errorf("got %v schedules in %d executions, expected %v in fewer than %d",
					actual, memoized.executionCount, expected, plain.executionCount)
			}
		})
	}
}

// runSearch returns the number of schedules, and stops the test if one has a violation.
func runSearch(t *testing.T, s *search) *big.Int {
	var count *big.Int
	var err error
	synctest.Test(t, func(*testing.T) { count, err = s.countSchedules() })
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("%v schedules, %d states, %d executions", count, len(s.scheduleCounts), s.executionCount)
	return count
}
