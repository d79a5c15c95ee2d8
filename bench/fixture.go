package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
)

// A system is one implementation of running an operation once per key: idem's or a peer's.
type system struct {
	name string
	open func(*fixture) callFunc
}

// A callFunc makes one request with key. Unless that is a replay, it runs the fixture's operation.
type callFunc func(key string) (receipt, error)

// maxReplayBytes limits the total size of the results that a replay workload stores.
const maxReplayBytes = 32 << 20

// A fixture is the state of one open system.
type fixture struct {
	*runner
	workload
	order    order   // the request of every call
	receipt  receipt // the result of every call
	call     callFunc
	cleanups []func() error

	executionCount atomic.Int64 // of the operation
	statementCount atomic.Int64 // sent to PostgreSQL

	// A system's open function may change these fields.
	path              string // of its database
	isShared          bool   // the database is prefilled, and outlives the fixture
	executionsPerKey  int
	unitsPerCall      int      // what one call adds to a rate: 1, its steps, or its MiB
	replayKeyCount    int      // the number of keys that replays choose from
	hasReplayKeys     bool     // those keys are already stored
	backlog           *backlog // of a queue; nil for other systems
	countBytesWritten func() int64
	countBytesOnDisk  func() int64 // zero for the memory store
}

func (r *runner) newFixture(load workload) *fixture {
	path := filepath.Join(r.tempDirectory, fmt.Sprintf("db%x", rand.Uint64()))
	f := &fixture{
		runner:            r,
		workload:          load,
		order:             newOrder(load.requestBytes),
		receipt:           newReceipt(load.resultBytes),
		path:              path,
		executionsPerKey:  1,
		unitsPerCall:      1,
		replayKeyCount:    min(r.scaleForSmoke(2000, 20), maxReplayBytes/max(load.resultBytes, 1)),
		countBytesWritten: countProcessBytesWritten,
	}
	f.countBytesOnDisk = f.countFileBytes
	f.addCleanup(func() error { return os.RemoveAll(path) })
	return f
}

// runOperation is the operation that every system protects. It only counts its executions, so that a
// benchmark measures the system's overhead.
func (f *fixture) runOperation(context.Context) (receipt, error) {
	f.executionCount.Add(1)
	return f.receipt, nil
}

// callAndVerify makes a call with the key at keyIndex, and checks its result.
func (f *fixture) callAndVerify(call callFunc, keyIndex uint64) error {
	actual, err := call(generateKey(keyIndex))
	if err == nil && actual != f.receipt {
		return errors.New("a call returned a wrong result")
	}
	return err
}

// countFileBytes returns the size of the database file, including SQLite's write-ahead log.
func (f *fixture) countFileBytes() int64 {
	var total int64
	for _, path := range []string{f.path, f.path + "-wal"} {
		if info, err := os.Stat(path); err == nil {
			total += info.Size()
		}
	}
	return total
}

func (f *fixture) addCleanup(cleanup func() error) { f.cleanups = append(f.cleanups, cleanup) }

// close runs the cleanups in reverse order. They are deferred so that all of them run even if one aborts.
func (f *fixture) close() {
	for _, cleanup := range f.cleanups {
		defer func() { mustSucceed(cleanup()) }()
	}
}

// countProcessBytesWritten returns the bytes that this process has written to storage, as Linux reports
// them. On other systems it returns notMeasured.
func countProcessBytesWritten() int64 {
	content, _ := os.ReadFile("/proc/self/io")
	_, valueText, _ := strings.Cut(string(content), "\nwrite_bytes:")
	var byteCount int64
	if _, err := fmt.Sscan(valueText, &byteCount); err != nil {
		return notMeasured
	}
	return byteCount
}
