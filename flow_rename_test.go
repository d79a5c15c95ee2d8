package idem_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

// chargeStep runs a step whose fingerprint is amount, and counts its executions in *charges.
func chargeStep(run flowRun, charges *int, amount int, name string, opts ...idem.Option) (int, error) {
	return idem.Do(run.ctx, run.steps.Key(strings.Split(name, "/")...), amount, func(context.Context) (int, error) {
		*charges++
		return amount, nil
	}, opts...)
}

func TestResumedFlowRejectsStepThatLooksRenamed(t *testing.T) {
	var charges int
	charge := func(amount int, name string, opts ...idem.Option) flowBody {
		return func(run flowRun) (int, error) { return chargeStep(run, &charges, amount, name, opts...) }
	}
	nest := func(name string, body flowBody) flowBody {
		return func(run flowRun) (int, error) { return runFlow(run.ctx, run.steps.Key(name), name, body) }
	}
	sequence := func(first, second flowBody) flowBody {
		return func(run flowRun) (int, error) {
			if _, err := first(run); err != nil {
				return 0, err
			}
			return second(run)
		}
	}
	parallel := func(first, delayed flowBody) flowBody {
		return func(run flowRun) (int, error) {
			var branch sync.WaitGroup
			defer branch.Wait()
			branch.Go(func() {
				time.Sleep(900 * time.Millisecond)
				assert.Must(delayed(run))
			})
			return first(run)
		}
	}
	fail := func(flowRun) (int, error) { return 0, errInjected }
	original := charge(100, "charge")

	for name, test := range map[string]struct {
		before, after flowBody
		isRejected    bool
	}{
		"renamed":                       {original, charge(100, "pay"), true},
		"moved into a nested flow":      {original, nest("payment", original), true},
		"moved out of a nested flow":    {nest("payment", sequence(original, fail)), original, true},
		"nested flow renamed":           {nest("payment", original), nest("billing", original), true},
		"declared distinct":             {original, charge(100, "pay", idem.DistinctStep()), false},
		"added with other fingerprint":  {original, charge(200, "pay"), false},
		"added after the original":      {original, sequence(original, charge(100, "pay")), false},
		"added after its nested flow":   {nest("a", nest("b", original)), sequence(nest("a", fail), original), false},
		"added beside a slow branch":    {original, parallel(charge(100, "pay"), original), false},
		"another iteration of one loop": {charge(100, "charge/1"), charge(100, "charge/2"), false},
	} {
		t.Run(name, func(t *testing.T) {
			forEachStore(t, func(t *testing.T, db *idem.DB) {
				charges = 0
				key := db.Scope("s", time.Hour).Key("k")
				assertErrorIs(t, extractError(runFlow(t.Context(), key, nil, sequence(test.before, fail))), errInjected)
				_, err := runFlow(t.Context(), key, nil, test.after)
				if !test.isRejected {
					assert.NoError(t, err)
					assert.Equal(t, charges, 2)
					return
				}
				assert.Equal(t, charges, 1)
				assertErrorIs(t, err, idem.ErrMismatch)
				assert.ErrorContains(t, err, `step "charge"`)
				assert.ErrorContains(t, err, "DistinctStep")
				assertUnfinished(t, key, err)
			})
		})
	}
}
