package outbox_test

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/integration/internal/harness"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/outbox"
)

const crashingOperation = 0

// A crashingWorker drains an outbox whose handler kills its own process at crashingOperation. It sends the parent
// the number of each operation that it starts.
type crashingWorker struct {
	Database      harness.Database
	UsesReconcile bool // instead of Repeatable
}

func (w *crashingWorker) newOutbox(db *idem.DB) *outbox.Outbox[int, bool] {
	option := idem.Repeatable(idem.Forever)
	if w.UsesReconcile {
		option = idem.Reconcile(10*time.Millisecond, func(context.Context) (bool, error) {
			return false, idem.NotDone(errors.New("not found"))
		})
	}
	return assert.Must(outbox.New(openScope(db), outbox.Config[int, bool]{
		Handler: func(_ context.Context, operation int) (bool, error) {
			harness.SendEvent(operation)
			if operation == crashingOperation {
				_ = assert.Must(os.FindProcess(os.Getpid())).Kill()
				select {}
			}
			return true, nil
		},
		Options: func(int) []idem.Option { return []idem.Option{option} },
		Retry:   idem.RetryPolicy{InitialDelay: time.Millisecond, MaxDelay: 10 * time.Millisecond},
		Workers: 1,
	}))
}

func (w *crashingWorker) run() error {
	db, closeDB := w.Database.Open()
	defer closeDB()
	return w.newOutbox(db).Drain(context.Background())
}

func TestHandlerThatKillsItsProcessNeedsAttentionAfterTenAttempts(t *testing.T) {
	const maxAttempts = 10
	for name, usesReconcile := range map[string]bool{"Repeatable": false, "Reconcile": true} {
		t.Run(name, func(t *testing.T) {
			worker := &crashingWorker{Database: harness.CreateDatabase(t, harness.Bolt), UsesReconcile: usesReconcile}
			db, closeDB := worker.Database.Open()
			assert.NoError(t, worker.newOutbox(db).EnqueueAll(t.Context(), generateOperations(db, 0, 3, 1)))
			closeDB()

			startCounts := make(map[int]int)
			countStart := func(operation int) { startCounts[operation]++ }
			for range maxAttempts {
				assert.Equal(t, harness.StartChild(t, program{CrashingWorker: worker}, countStart).Wait(), true)
			}
			assert.Equal(t, harness.StartChild(t, program{CrashingWorker: worker}, countStart).Wait(), false)
			assert.DeepEqual(t, startCounts, map[int]int{crashingOperation: maxAttempts, 1: 1, 2: 1})

			db, closeDB = worker.Database.Open()
			defer closeDB()
			box := worker.newOutbox(db)
			assert.Equal(t, assert.Must(box.Stats(t.Context())), outbox.Stats{NeedsAttention: 1})
			_, err := box.Wait(t.Context(), buildKey(db, crashingOperation))
			assert.ErrorIs(t, err, outbox.ErrNeedsAttention)
			assert.ErrorContains(t, err, "10 attempts in a row")
		})
	}
}
