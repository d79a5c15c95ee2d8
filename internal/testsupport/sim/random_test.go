package sim

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// A random schedule tests little unless it gets past the first call.
func TestRandomSchedulesReachDeepStates(t *testing.T) {
	commonStates := []string{"a replay", "a takeover", "a Resolve", "a Resolve over a lapsed claim"}
	for name, test := range map[string]struct {
		kinds  []Kind
		states []string
	}{
		"calls": {[]Kind{Do}, []string{
			"a Repeatable rerun", "a key reused after expiry", "a run after a lookup",
			"a lookup that finds the request", "a search that misses an accepted request",
		}},
		"flows": {[]Kind{Sequence, Fallback, Parallel, Nested}, []string{"a resumed flow", "a replayed step"}},
	} {
		t.Run(name, func(t *testing.T) {
			scheduleCount := 0
			reachedCounts := make(map[string]int)
			checkRandomly(t, func(t *rapid.T) {
				scheduler := newRandomScheduler(t, NewMemoryBackend(), test.kinds)
				defer scheduler.killProcess()
				scheduler.runActions(t)
				scheduleCount++
				for state := range scheduler.model.reachedStates {
					reachedCounts[state]++
				}
			})
			requireDeepStates(t, reachedCounts, scheduleCount, slices.Concat(commonStates, test.states)...)
		})
	}
}

// requireDeepStates fails the test unless some schedule has reached each of states. With IDEM_FULL=1, the sample is
// large enough to require 5% of the schedules.
func requireDeepStates(t *testing.T, reachedCounts map[string]int, scheduleCount int, states ...string) {
	minCount := 1
	if isFullRun {
		minCount = scheduleCount / 20
	}
	for _, state := range states {
		t.Logf("%d of %d schedules reach %s", reachedCounts[state], scheduleCount, state)
		if reachedCounts[state] < minCount {
			t.Errorf("fewer than %d schedules reach %s", minCount, state)
		}
	}
}

// checkRandomly runs property in a synctest bubble, once for each check of rapid, or 20 times with IDEM_FULL=1.
func checkRandomly(t *testing.T, property func(*rapid.T)) {
	repeatCount := 1
	if isFullRun {
		repeatCount = 20
	}
	rapid.Check(t, func(t *rapid.T) {
		for range repeatCount {
			rapid.SyncTest(t, property)
		}
	})
}
