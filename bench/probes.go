package main

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idem/idem"
)

// A probe measures something other than a rate of calls, and returns cells for the report.
type probe struct {
	name string
	run  func(*fixture) []cell
}

func measureDuration(fn func()) time.Duration {
	start := time.Now()
	fn()
	return time.Since(start)
}

// measureHeap returns the size of the live heap, in bytes.
func measureHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the objects in a sync.Pool survive one collection
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// openProbe measures the duration of Open and the heap that it retains, for a file with each of keyCounts.
func openProbe(keyCounts ...int) probe {
	return probe{"Open on bbolt", func(f *fixture) []cell {
		var cells []cell
		for _, keyCount := range keyCounts {
			path := f.preparePrefilledFile(boltStore, keyCount)
			var retainedBytes int
			openTime := measureMedian(func() time.Duration {
				var db *idem.DB
				heapBefore := measureHeap()
				elapsed := measureDuration(func() { db = must(idem.Open(path)) })
				retainedBytes = measureHeap() - heapBefore
				mustSucceed(db.Close())
				return elapsed
			})
			column := formatCount(keyCount) + " keys"
			cells = append(cells,
				cell{openTitle, "duration of `Open`", column, formatDuration(openTime)},
				cell{openTitle, "heap after `Open`", column, formatSize(retainedBytes)})
		}
		return cells
	}}
}

// listProbe measures List, and the size on disk, for s with keyCount keys.
func listProbe(s store, keyCount int) probe {
	prefilled := prefilledStore(s, keyCount)
	return probe{"List on " + prefilled.name, func(f *fixture) []cell {
		db := prefilled.open(f)
		inDoubtTime := measureMedian(func() time.Duration {
			return measureDuration(func() {
				mustEqual("keys in doubt", countRecords(ordersScope(db).List(f.ctx, idem.InDoubt)), inDoubtKeyCount)
			})
		})

		var listedCount, retainedBytes int
		var heapMeasurementTime time.Duration
		heapBefore := measureHeap()
		elapsed := measureDuration(func() {
			for _, err := range db.List(f.ctx) {
				mustSucceed(err)
				listedCount++
				if listedCount == keyCount*9/10 {
					heapMeasurementTime = measureDuration(func() { retainedBytes = max(0, measureHeap()-heapBefore) })
				}
			}
		})
		mustEqual("all keys were listed", listedCount >= keyCount+inDoubtKeyCount, true)

		listRate := float64(listedCount) / (elapsed - heapMeasurementTime).Seconds()
		inDoubtRow := fmt.Sprintf("`List` of %d keys in doubt among %s", inDoubtKeyCount, formatCount(keyCount))
		cells := []cell{
			{storesTitle, inDoubtRow, s.name, formatDuration(inDoubtTime)},
			{storesTitle, "`List` of all keys: records per second", s.name, formatNumber(listRate)},
			{storesTitle, "`List` of all keys: heap in use", s.name, formatSize(retainedBytes)},
		}
		if diskBytes := f.countBytesOnDisk(); diskBytes > 0 {
			bytesPerRecord := float64(diskBytes) / float64(listedCount)
			cells = append(cells, cell{storesTitle, "bytes on disk per record", s.name, formatNumber(bytesPerRecord)})
		}
		return cells
	}}
}

// replayProbe counts the bytes that one caller's replays write and, on PostgreSQL, their statements.
func replayProbe(s store) probe {
	return probe{"Replay on " + s.name, func(f *fixture) []cell {
		call := doSystem(s).open(f)
		callCount := f.replayKeyCount
		f.storeKeys(call, 64, 0, callCount)
		var statementCount int64
		bytesWritten := measureMedian(func() int64 {
			bytesBefore := f.countBytesWritten()
			statementsBefore := f.statementCount.Load()
			f.runCallers(1, noTimeLimit, callCount, func(index uint64) error { return f.callAndVerify(call, index) })
			statementCount = f.statementCount.Load() - statementsBefore
			return f.countBytesWritten() - bytesBefore
		})
		mustEqual("executions", f.executionCount.Load(), int64(callCount))

		formatPerCall := func(total int64) string { return formatNumber(float64(total) / float64(callCount)) }
		var cells []cell
		if f.countBytesWritten() != notMeasured {
			cells = append(cells, cell{storesTitle, "bytes written per replay", s.name, formatPerCall(bytesWritten)})
		}
		if f.statementCount.Load() > 0 {
			cells = append(cells, cell{storesTitle, "statements per replay", s.name, formatPerCall(statementCount)})
		}
		return cells
	}}
}

// purgeProbe measures Purge. Its records all expire at the same time, after the last one is stored, so that
// no call sweeps any of them first.
func purgeProbe(s store) probe {
	return probe{"Purge on " + s.name, func(f *fixture) []cell {
		const margin = 500 * time.Millisecond
		db := s.open(f)
		expiry := time.Now().Add(f.duration + margin)
		f.runCallers(256, f.duration, noCallLimit, func(index uint64) error {
			retention := time.Until(expiry).Round(time.Millisecond) // below 1s, Scope requires whole milliseconds
			return f.callAndVerify(f.newDoCall(db.Scope(scopeName, retention)), index)
		})
		time.Sleep(time.Until(expiry) + margin)
		var removedCount int
		elapsed := measureDuration(func() { removedCount = must(db.Purge(f.ctx)) })
		mustEqual("records removed", int64(removedCount), f.executionCount.Load())
		rate := float64(removedCount) / elapsed.Seconds()
		return []cell{{storesTitle, "`Purge`: records per second", s.name, formatNumber(rate)}}
	}}
}

// waitProbe measures how soon a waiting duplicate in another process gets the result. It runs keyCount
// operations, each with a duplicate in a second store that has its own connections.
func waitProbe(s store, keyCount int) probe {
	label := formatCount(keyCount) + " duplicates waiting in another store"
	return probe{label + " on " + s.name, func(f *fixture) []cell {
		ownerScope := ordersScope(s.open(f))
		duplicateCall := f.newDoCall(ordersScope(s.open(f)))
		var waitingStatements, completedCount atomic.Int64
		var allClaimed sync.WaitGroup
		allClaimed.Add(keyCount)
		countWaitingStatements := sync.OnceFunc(func() { // blocks every operation until it has finished
			allClaimed.Wait()
			time.Sleep(f.duration / 2)
			before := f.statementCount.Load()
			time.Sleep(f.duration)
			waitingStatements.Store(f.statementCount.Load() - before)
		})
		delays := make([]time.Duration, keyCount)
		f.runCallers(keyCount, noTimeLimit, keyCount, func(index uint64) error {
			duplicateErr := make(chan error, 1)
			markClaimed := sync.OnceFunc(allClaimed.Done)
			defer markClaimed()
			key := ownerScope.Key(generateKey(index))
			_, err := idem.Do(f.ctx, key, f.order, func(ctx context.Context) (receipt, error) {
				go func() { duplicateErr <- f.callAndVerify(duplicateCall, index) }()
				markClaimed()
				countWaitingStatements()
				// Spread the completions over time, so that they occur in every phase of the polling interval.
				time.Sleep(f.duration * time.Duration(completedCount.Add(1)) / time.Duration(keyCount))
				return f.runOperation(ctx)
			})
			if err == nil {
				delays[index] = measureDuration(func() { err = <-duplicateErr })
			}
			return err
		})
		mustEqual("executions", f.executionCount.Load(), int64(keyCount))

		cells := []cell{{storesTitle, label + ": maximum delay", s.name, formatDuration(slices.Max(delays))}}
		if f.statementCount.Load() > 0 {
			rate := float64(waitingStatements.Load()) / f.duration.Seconds()
			cells = append(cells, cell{storesTitle, label + ": statements per second", s.name, formatNumber(rate)})
		}
		return cells
	}}
}

// commandProbe builds cmd/idem, and times each of its commands once on a copy of a file with keyCount keys.
func commandProbe(keyCount int) probe {
	return probe{"The command on " + prefilledStore(boltStore, keyCount).name, func(f *fixture) []cell {
		program := filepath.Join(f.tempDirectory, "idem.exe")
		f.runProgram("go", "build", "-o", program, "github.com/idem/idem/cmd/idem")
		copyFile(f.path, f.preparePrefilledFile(boltStore, keyCount))
		column := formatCount(keyCount) + " keys"
		var cells []cell
		for _, commandLine := range []string{
			"list -state in-doubt", "show orders/lost/0", "resolve orders/lost/0 -not-done",
			"list -json", "stats", "purge", "check", "compact",
		} {
			args := slices.Insert(strings.Fields(commandLine), 1, f.path)
			elapsed := measureDuration(func() { f.runProgram(program, args...) })
			cells = append(cells, cell{commandTitle, "`idem " + commandLine + "`", column, formatDuration(elapsed)})
		}
		return cells
	}}
}

func (r *runner) runProgram(name string, args ...string) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(r.ctx, name, args...)
	cmd.Stderr = &stderr
	if err := cmd.Run(); err != nil {
		mustSucceed(fmt.Errorf("%s: %w: %s", cmd, err, &stderr))
	}
}
