package outbox_test

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/integration/durability/workload"
	"github.com/idem/idem/integration/internal/harness"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/outbox"
)

const maxHeapBytes = 48 << 20

// An ordering determines the ordering keys of a backlog.
type ordering string

const (
	noOrderingKeys       ordering = "no ordering keys"
	distinctOrderingKeys ordering = "distinct ordering keys"
	blockedOrderingKey   ordering = "one blocked ordering key"
)

// A backlogWorker opens a database with BacklogSize pending operations, and runs RunCount operations. With
// blockedOrderingKey, those are further operations with no ordering key, which were enqueued after the backlog.
type backlogWorker struct {
	Database              harness.Database
	Ordering              ordering
	BacklogSize, RunCount int
}

// A backlogReport is the measurement of a backlogWorker.
type backlogReport struct {
	OpenTime, FirstStartTime time.Duration
	PeakHeapBytes            uint64
}

func (w *backlogWorker) newOutbox(db *idem.DB, handle func(operation int) error) *outbox.Outbox[int, bool] {
	return assert.Must(outbox.New(openScope(db), outbox.Config[int, bool]{
		Handler: func(_ context.Context, operation int) (bool, error) { return true, handle(operation) },
		OrderingKey: func(operation int) string {
			switch {
			case w.Ordering == distinctOrderingKeys:
				return strconv.Itoa(operation)
			case w.Ordering == blockedOrderingKey && operation < w.BacklogSize:
				return "blocked"
			default:
				return ""
			}
		},
	}))
}

func (w *backlogWorker) enqueueBacklog(t *testing.T) {
	db, closeDB := w.Database.Open()
	defer closeDB()
	box := w.newOutbox(db, func(int) error { return errors.New("no response") })
	assert.NoError(t, box.EnqueueAll(t.Context(), generateOperations(db, 0, w.BacklogSize, 1)))
	if w.Ordering == blockedOrderingKey {
		assert.NoError(t, box.Drain(t.Context())) // leaves the first operation in doubt
		unblocked := generateOperations(db, w.BacklogSize, w.BacklogSize+w.RunCount, 1)
		assert.NoError(t, box.EnqueueAll(t.Context(), unblocked))
	}
}

// run sends the parent one backlogReport.
func (w *backlogWorker) run() error {
	var report backlogReport
	start := time.Now()
	db, closeDB := w.Database.Open()
	defer closeDB()
	report.OpenTime = time.Since(start)

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var startedCount atomic.Int64
	box := w.newOutbox(db, func(operation int) error {
		if w.Ordering == blockedOrderingKey && operation < w.BacklogSize {
			panic("a blocked operation has started")
		}
		switch startedCount.Add(1) {
		case 1:
			report.FirstStartTime = time.Since(start)
		case int64(w.RunCount):
			cancel()
		}
		return nil
	})
	start = time.Now()
	err := box.Run(ctx)

	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	report.PeakHeapBytes = stats.HeapSys // the largest size that the heap has had, garbage included
	harness.SendEvent(report)
	return err
}

// The time to the first start is only logged, because it depends on the machine's load.
func TestHeapDoesNotGrowWithBacklog(t *testing.T) {
	for _, ordering := range []ordering{noOrderingKeys, distinctOrderingKeys, blockedOrderingKey} {
		t.Run(string(ordering), func(t *testing.T) {
			harness.ForEachStore(t, func(t *testing.T, database harness.Database) {
				worker := &backlogWorker{
					Database:    database,
					Ordering:    ordering,
					BacklogSize: workload.SelectSize(300, 100_000),
					RunCount:    workload.SelectSize(50, 2000),
				}
				if database.Kind == harness.Bolt {
					worker.BacklogSize *= 10
				}
				start := time.Now()
				worker.enqueueBacklog(t)
				enqueueTime := time.Since(start)

				var report backlogReport
				storeReport := func(sent backlogReport) { report = sent }
				child := harness.StartChild(t, program{BacklogWorker: worker}, storeReport)
				assert.Equal(t, child.Wait(), false)
				t.Logf("%d operations enqueued in %v; opened in %v; first start %v after Run; peak heap %.1f MiB",
					worker.BacklogSize, enqueueTime, report.OpenTime, report.FirstStartTime,
					float64(report.PeakHeapBytes)/(1<<20))
				if report.PeakHeapBytes == 0 || report.PeakHeapBytes >= maxHeapBytes {
					t.Errorf("the peak heap is %d bytes, expected less than %d", report.PeakHeapBytes, maxHeapBytes)
				}
			})
		})
	}
}
