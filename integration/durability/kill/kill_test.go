// Package kill tests idem in processes that receive SIGKILL.
package kill

import (
	"context"
	"errors"
	"log"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/integration/durability/workload"
	"github.com/idem/idem/integration/internal/harness"
	"github.com/idem/idem/internal/boltstore"
	"github.com/idem/idem/internal/testsupport/assert"
)

const (
	callerCount  = 8
	killsPerFile = 20
)

func TestMain(m *testing.M) { harness.RunMain[worker](m) }

// A worker runs a load until its process is killed, and sends the parent each event. The first is an empty
// event, sent before it opens the file.
type worker struct {
	Path     string
	FirstJob int

	UsesOutbox     bool // instead of jobs
	NextOperations [workload.ProducerCount]int
	EarlierEffects map[int]string
}

func (w worker) Run() error {
	sendEvent := harness.SendEvent[workload.Event]
	sendEvent(workload.Event{})
	db := assert.Must(idem.Open(w.Path, idem.LockWait(0)))
	if w.UsesOutbox {
		load := workload.OutboxLoad{DB: db, OnEvent: sendEvent, EarlierEffects: w.EarlierEffects}
		return load.Run(context.Background(), w.NextOperations, math.MaxInt)
	}
	load := workload.Load{DB: db, Retention: idem.Forever, OnEvent: sendEvent}
	var runCount atomic.Int64
	var callers sync.WaitGroup
	for range callerCount {
		callers.Go(func() {
			for {
				jobNumber := w.FirstJob + int(runCount.Add(1)-1)/2 // every job runs twice
				if err := load.RunJob(context.Background(), jobNumber); err != nil {
					log.Fatal(err)
				}
			}
		})
	}
	callers.Wait()
	return nil
}

// Each file is used by a series of processes. Each process opens the file as the previous kill left
// it, and first retries the jobs that were in progress.
func TestKilledProcessesRepeatNoEffectAndLoseNoOutcome(t *testing.T) {
	fileCount := workload.SelectSize(2, 60)
	random := rand.New(rand.NewPCG(1, 2))
	var killsDuringOpen, effectCount, outcomeCount, orphanCount int
	for range fileCount {
		path := filepath.Join(t.TempDir(), "new", "idem.db")
		ledger := workload.NewLedger()
		lastJob := 0
		for kill := range killsPerFile {
			eventCount := 1 + random.IntN(500)
			if kill < 2 || kill%10 == 0 {
				eventCount = 1 // Kill the worker while it is in Open.
			}
			delay := time.Duration(random.IntN(1500)) * time.Microsecond
			program := worker{Path: path, FirstJob: max(lastJob-4*callerCount, 0)}
			events := runAndKillWorker(t, program, eventCount, delay)
			for _, event := range events {
				ledger.Record(event)
				lastJob = max(lastJob, event.Job)
			}
			if len(events) == 1 {
				killsDuringOpen++
			}
		}
		orphanCount += countOrphanedClaims(t, path)
		verifyFile(t, path, ledger)
		effectCount += ledger.EffectCount()
		outcomeCount += ledger.OutcomeCount()
	}
	t.Logf("%d kills on %d files, %d of them before Open returned; %d effects, %d outcomes, %d orphaned claims",
		fileCount*killsPerFile, fileCount, killsDuringOpen, effectCount, outcomeCount, orphanCount)
	if orphanCount == 0 {
		t.Error("no kill happened between a claim and its completion")
	}
}

// Each process resumes the operations that the previous kill left, and enqueues and cancels more.
func TestKilledProcessesLoseNoOperationOfOutboxAndKeepOrder(t *testing.T) {
	fileCount := workload.SelectSize(1, 30)
	random := rand.New(rand.NewPCG(1, 2))
	var effectCount, canceledCount, orphanCount int
	for range fileCount {
		path := filepath.Join(t.TempDir(), "idem.db")
		ledger := workload.NewLedger()
		for range killsPerFile {
			program := worker{
				Path: path, UsesOutbox: true,
				NextOperations: ledger.NextOperations(), EarlierEffects: ledger.OperationEffects(),
			}
			delay := time.Duration(random.IntN(1500)) * time.Microsecond
			for _, event := range runAndKillWorker(t, program, 2+random.IntN(100), delay) {
				ledger.Record(event)
			}
			orphanCount += countOrphanedClaims(t, path)
		}
		verifyFile(t, path, ledger)
		effectCount += len(ledger.OperationEffects())
		canceledCount += ledger.CanceledCount()
	}
	t.Logf("%d kills on %d files; %d effects, %d canceled operations, %d orphaned claims",
		fileCount*killsPerFile, fileCount, effectCount, canceledCount, orphanCount)
	if orphanCount == 0 || canceledCount == 0 {
		t.Error("expected a kill between a claim and its completion, and a canceled operation")
	}
}

// countOrphanedClaims returns the number of keys that a kill left in doubt. It opens a copy of the file at
// path, so that the next process finds the file as the kill left it.
func countOrphanedClaims(t *testing.T, path string) (orphanCount int) {
	copyPath := path + ".copy"
	assert.NoError(t, os.RemoveAll(copyPath))
	assert.NoError(t, os.WriteFile(copyPath, assert.Must(os.ReadFile(path)), 0o600))
	db, err := idem.Open(copyPath, idem.LockWait(0))
	assert.NoError(t, err)
	for record, err := range db.List(t.Context(), idem.Running, idem.InDoubt) {
		assert.NoError(t, err)
		assert.Equal(t, record.State, idem.InDoubt)
		if record.LastError != workload.ErrNoReply.Error() {
			orphanCount++
		}
	}
	assert.NoError(t, db.Close())
	return orphanCount
}

// verifyFile checks the file at path against ledger.
func verifyFile(t *testing.T, path string, ledger *workload.Ledger) {
	db, err := idem.Open(path, idem.LockWait(0))
	assert.NoError(t, err)
	verifyError := errors.Join(ledger.Verify(t.Context(), db), db.Close())
	_, checkError := boltstore.Check(path, 0, boltstore.CheckCallbacks{})
	if err := errors.Join(checkError, verifyError); err != nil {
		t.Fatalf("%.2000v", err)
	}
}

// runAndKillWorker starts a worker, kills it delay after it has sent eventCount events, and returns all
// events that it sent.
func runAndKillWorker(t *testing.T, program worker, eventCount int, delay time.Duration) (events []workload.Event) {
	killSignal := make(chan struct{})
	child := harness.StartChild(t, program, func(event workload.Event) {
		events = append(events, event)
		if len(events) == eventCount {
			time.AfterFunc(delay, func() { close(killSignal) })
		}
	})
	child.WaitFor(killSignal)
	child.Kill()
	return events
}
