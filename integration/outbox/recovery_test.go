package outbox_test

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/integration/internal/harness"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/outbox"
)

// recoveryTimeout is below the default lease, so on SQLite only the detection of the owner's exit meets it.
const recoveryTimeout = 20 * time.Second

const (
	pausedResult    = "from the paused worker"
	recoveredResult = "from the other worker"
)

func newRepeatableOutbox(scope *idem.Scope, handle func() string) *outbox.Outbox[int, string] {
	return assert.Must(outbox.New(scope, outbox.Config[int, string]{
		Handler: func(context.Context, int) (string, error) { return handle(), nil },
		Options: func(int) []idem.Option { return []idem.Option{idem.Repeatable(idem.Forever)} },
	}))
}

// A pausingWorker enqueues and drains operation 0. Its handler sends the parent an event and stops the process.
type pausingWorker struct{ Database harness.Database }

func (w *pausingWorker) run() error {
	db, closeDB := w.Database.Open()
	defer closeDB()
	box := newRepeatableOutbox(openScope(db), func() string {
		continued := make(chan os.Signal, 1)
		signal.Notify(continued, syscall.SIGCONT)
		harness.SendEvent(true)
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
		<-continued
		return pausedResult
	})
	if err := box.Enqueue(context.Background(), buildKey(db, 0), 0); err != nil {
		return err
	}
	return box.Drain(context.Background())
}

// startPausedAndRunningWorkers returns a process that is paused in the handler of operation 0, and a function that
// waits for the result of that operation. Another worker runs in this process until the test ends.
func startPausedAndRunningWorkers(t *testing.T, kind harness.StoreKind) (*harness.Child, func() string) {
	database := harness.CreateDatabase(t, kind)
	isInHandler := make(chan struct{})
	child := harness.StartChild(t, program{PausingWorker: &pausingWorker{database}}, func(bool) { close(isInHandler) })
	child.WaitFor(isInHandler)

	db, closeDB := database.Open()
	t.Cleanup(closeDB)
	box := newRepeatableOutbox(openScope(db), func() string { return recoveredResult })
	var worker sync.WaitGroup
	worker.Go(func() { assert.ErrorIs(t, box.Run(t.Context()), nil) })
	t.Cleanup(worker.Wait)
	waitForResult := func(operation int) string {
		ctx, cancel := context.WithTimeout(t.Context(), recoveryTimeout)
		defer cancel()
		result, err := box.Wait(ctx, buildKey(db, operation))
		assert.NoError(t, err)
		return result
	}
	assert.NoError(t, box.Enqueue(t.Context(), buildKey(db, 1), 1))
	waitForResult(1) // so the worker is past its start-up
	return child, func() string { return waitForResult(0) }
}

func TestRunningWorkerResumesOperationOfKilledProcess(t *testing.T) {
	for _, kind := range []harness.StoreKind{harness.SQLite, harness.Postgres} {
		t.Run(string(kind), func(t *testing.T) {
			child, waitForResult := startPausedAndRunningWorkers(t, kind)
			child.Kill()
			killedAt := time.Now()
			assert.Equal(t, waitForResult(), recoveredResult)
			t.Logf("completed %v after the kill", time.Since(killedAt))
		})
	}
}

func TestWorkerWithLapsedLeaseDoesNotOverwriteResult(t *testing.T) {
	child, waitForResult := startPausedAndRunningWorkers(t, harness.Postgres)
	assert.Equal(t, waitForResult(), recoveredResult)
	child.Signal(syscall.SIGCONT)
	assert.Equal(t, child.Wait(), false)
	assert.Equal(t, waitForResult(), recoveredResult)
}

func TestProcessWithoutHandlerLeavesOperationPending(t *testing.T) {
	harness.ForEachStore(t, func(t *testing.T, database harness.Database) {
		db, closeDB := database.Open()
		box := newRepeatableOutbox(openScope(db), func() string { return "from the producer" })
		assert.NoError(t, box.Enqueue(t.Context(), buildKey(db, 0), 0))
		closeDB()

		db, closeDB = database.Open()
		defer closeDB()
		unrelated := newRepeatableOutbox(db.Scope("unrelated", time.Hour), func() string { return "unrelated" })
		assert.NoError(t, unrelated.Drain(t.Context()))
		assert.Must(db.Purge(t.Context()))
		box = newRepeatableOutbox(openScope(db), func() string { return recoveredResult })
		assert.Equal(t, assert.Must(box.Stats(t.Context())), outbox.Stats{Pending: 1})
		assert.NoError(t, box.Drain(t.Context()))
		assert.Equal(t, assert.Must(box.Wait(t.Context(), buildKey(db, 0))), recoveredResult)
	})
}
