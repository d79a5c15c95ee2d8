package idem_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestCloseWaitsForCallsAndTheirSteps(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		scope := db.Scope("s", time.Hour)
		startStep := make(chan struct{})
		waitForFlow := startCall(func() (int, error) {
			return runFlow(t.Context(), scope.Key("k"), nil, func(run flowRun) (int, error) {
				<-startStep
				return run.doStep("late", returnValue(7))
			})
		})
		closed := false
		waitForClose := startCall(func() (int, error) {
			err := db.Close()
			closed = true
			return 0, err
		})
		assertFailsWithoutRunning(t, scope.Key("new"), idem.ErrClosed)
		assertErrorIs(t, extractError(db.Purge(t.Context())), idem.ErrClosed)
		assert.Equal(t, closed, false)

		close(startStep)
		assert.Equal(t, assert.Must(waitForFlow()), 7)
		assertErrorIs(t, extractError(waitForClose()), nil)
	})
}

func measureHeapBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The second collection empties sync.Pools.
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestExpiredKeysLeakNoMemoryOrGoroutines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		scope := idem.New(idem.NewMemoryStore()).Scope("s", time.Second)
		initialHeapBytes := measureHeapBytes()
		initialGoroutines := runtime.NumGoroutine()
		for i := range 100_000 {
			assert.Must(idem.Do(t.Context(), scope.Key(fmt.Sprint(i)), nil, returnValue(i)))
			time.Sleep(time.Second)
		}
		heapGrowth := measureHeapBytes() - initialHeapBytes
		if heapGrowth > 200_000 || runtime.NumGoroutine() > initialGoroutines {
			t.Errorf("the heap grew by %d bytes, and the goroutine count from %d to %d",
				heapGrowth, initialGoroutines, runtime.NumGoroutine())
		}
		runtime.KeepAlive(scope)
	})
}

func TestShutdownReturnsAtDeadlineAndFinishesWhenCallReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newTempPath(t)
		db := assert.Must(idem.Open(path))
		scope := db.Scope("s", time.Hour)
		finish, waitForResult := startBlockedCall(t, scope.Key("k"))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assertErrorIs(t, db.Shutdown(ctx), context.DeadlineExceeded)
		assertFailsWithoutRunning(t, scope.Key("other"), idem.ErrClosed)

		finish <- func() (int, error) { return 7, nil }
		assert.Must(waitForResult())
		reopened := assert.Must(idem.Open(path))
		defer reopened.Close()
		assertReplays(t, reopened.Scope("s", time.Hour).Key("k"), 7)
	})
}
