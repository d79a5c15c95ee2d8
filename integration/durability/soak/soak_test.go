// Package soak tests that the file size, the heap and the goroutine count are stable under steady
// traffic.
package soak

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/integration/durability/workload"
	"github.com/idem/idem/internal/boltstore"
	"github.com/idem/idem/internal/testsupport/assert"
)

const (
	callerCount   = 8
	batchInterval = 100 * time.Millisecond
	jobsPerBatch  = 2 * workload.JobKindCount
	sampleCount   = 10
)

func TestResourceUsageIsStableUnderSteadyLoad(t *testing.T) {
	if useRealTime := workload.SelectSize(false, true); useRealTime {
		runSoakTest(t, 10*time.Minute, 20*time.Second)
		return
	}
	synctest.Test(t, func(t *testing.T) { runSoakTest(t, 15*time.Second, time.Second) })
}

type resourceUsage struct{ fileBytes, heapBytes, goroutineCount int }

func computePeakUsage(samples []resourceUsage) resourceUsage {
	var peak resourceUsage
	for _, sample := range samples {
		peak.fileBytes = max(peak.fileBytes, sample.fileBytes)
		peak.heapBytes = max(peak.heapBytes, sample.heapBytes)
		peak.goroutineCount = max(peak.goroutineCount, sample.goroutineCount)
	}
	return peak
}

func runSoakTest(t *testing.T, duration, retention time.Duration) {
	path := filepath.Join(t.TempDir(), "idem.db")
	db, err := idem.Open(path)
	assert.NoError(t, err)
	defer db.Close()

	var samples [sampleCount]resourceUsage
	jobCount := 0
	start := time.Now()
	for i := range samples {
		for time.Since(start) < duration/sampleCount*time.Duration(i+1) {
			nextBatch := time.After(batchInterval)
			ledger := workload.NewLedger()
			load := workload.Load{DB: db, Retention: retention, OnEvent: ledger.Record, NoPurge: true}
			assert.NoError(t, load.RunJobs(t.Context(), callerCount, jobCount, jobCount+jobsPerBatch))
			assert.NoError(t, ledger.Err())
			assert.NoError(t, load.DeleteEffects(t.Context()))
			jobCount += jobsPerBatch
			resolveKeysInDoubt(t, db)
			<-nextBatch
		}
		samples[i] = measureUsage(t, path)
		t.Logf("after %v and %d jobs: %+v", time.Since(start).Round(time.Second/10), jobCount, samples[i])
	}

	// The file grows by an eighth at a time, so one such step is allowed. Without sweeps it would double.
	early := computePeakUsage(samples[:sampleCount/2])
	late := computePeakUsage(samples[sampleCount/2:])
	if late.fileBytes > early.fileBytes+early.fileBytes/4 ||
		late.heapBytes > early.heapBytes+early.heapBytes/4+256<<10 ||
		late.goroutineCount > early.goroutineCount+1 {
		t.Errorf("peak usage grew from %+v in the first half to %+v in the second", early, late)
	}
	assert.NoError(t, db.Close())
	_, err = boltstore.Check(path, 0, boltstore.CheckCallbacks{})
	assert.NoError(t, err)
}

// resolveKeysInDoubt acts as the operator, since keys in doubt never expire.
func resolveKeysInDoubt(t *testing.T, db *idem.DB) {
	for record, err := range db.List(t.Context(), idem.InDoubt) {
		assert.NoError(t, err)
		assert.NoError(t, idem.Resolve(t.Context(), record, "", idem.Final("lost", errors.New("abandoned"))))
	}
}

func measureUsage(t *testing.T, path string) resourceUsage {
	info, err := os.Stat(path)
	assert.NoError(t, err)
	runtime.GC()
	runtime.GC() // The second collection empties sync.Pools.
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return resourceUsage{int(info.Size()), int(memory.HeapAlloc), runtime.NumGoroutine()}
}
