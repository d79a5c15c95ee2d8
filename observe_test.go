package idem_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestObserveReportsOutcomeAndDurationsOfEachCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		var events []string
		recordEvent := func(_ context.Context, event idem.Event) {
			events = append(events, fmt.Sprintf("%s %s replayed=%v waited=%v ran=%v total=%v",
				event.Scope, event.Outcome, event.Replayed, event.Waited, event.Ran, event.Total))
		}
		scope := idem.New(idem.NewMemoryStore(), idem.Observe(recordEvent)).Scope("s", time.Hour)

		finish, waitForResult := startBlockedCall(t, scope.Key("k"))
		time.Sleep(time.Second)
		assertFailsWithoutRunning(t, scope.Key("k"), idem.ErrInProgress, idem.MaxWait(2*time.Second))
		finish <- func() (int, error) { return 0, idem.Final("c", errInjected) }
		_, _ = waitForResult()
		_, _ = idem.Do(ctx, scope.Key("k"), nil, failIfCalled(t))

		finish, waitForResult = startBlockedCall(t, scope.Key("panics"))
		finish <- func() (int, error) { panic(errInjected) }
		_, _ = waitForResult()

		_, _ = runFlow(ctx, scope.Key("flow"), nil, func(run flowRun) (int, error) {
			return assert.Must(run.doStep("a", returnValue(1))), errInjected
		})
		assert.DeepEqual(t, events, []string{
			"s in_progress replayed=false waited=2s ran=0s total=2s",
			"s failed replayed=false waited=0s ran=3s total=3s",
			"s failed replayed=true waited=0s ran=0s total=0s",
			"s in_doubt replayed=false waited=0s ran=0s total=0s",
			"s done replayed=false waited=0s ran=0s total=0s",
			"s unfinished replayed=false waited=0s ran=0s total=0s",
		})
	})
}
