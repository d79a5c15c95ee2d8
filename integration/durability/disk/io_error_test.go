//go:build linux && (amd64 || arm64)

package disk

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/idem/idem"
	"github.com/idem/idem/integration/durability/workload"
)

const ioErrorCallerCount = 4

// forEachFailingCall runs trial with failAt = 1, 2, ..., until the workload makes fewer than failAt
// system calls. A quick run uses the first ten values, which cover the creation of the file, and
// then the multiples of stride.
func forEachFailingCall(t *testing.T, stride int, trial func(d *disk, failAt int64) (imageCount int)) {
	requireInterception(t)
	var trialCount, totalImageCount int
	for failAt := 1; !t.Failed(); failAt++ {
		if failAt > 10 && failAt%workload.SelectSize(stride, 1) != 0 {
			continue
		}
		imageCount := 0
		t.Run(fmt.Sprint("call ", failAt), func(t *testing.T) { imageCount = trial(newDisk(t), int64(failAt)) })
		if imageCount == 0 {
			break
		}
		trialCount++
		totalImageCount += imageCount
	}
	t.Logf("%d system calls failed, and %d power-loss images were checked after them", trialCount, totalImageCount)
	if trialCount < 10 {
		t.Errorf("got %d trials, expected at least 10", trialCount)
	}
}

// runJobsUntilFailure runs batches with one job of each kind, until callCount reaches failAt or
// enough jobs have run to merge the index and truncate the journal.
func (d *disk) runJobsUntilFailure(db *idem.DB, callCount *atomic.Int64, failAt int64) (jobCount int, err error) {
	for err == nil && callCount.Load() < failAt && jobCount < 5*workload.JobKindCount {
		err = d.newLoad(db).RunJobs(d.Context(), ioErrorCallerCount, jobCount, jobCount+workload.JobKindCount)
		jobCount += workload.JobKindCount
	}
	return jobCount, err
}

// resumeJobs retries the last batch of jobs, and runs one new batch.
func (d *disk) resumeJobs(db *idem.DB, jobCount int) error {
	first := max(jobCount-workload.JobKindCount, 0)
	return d.newLoad(db).RunJobs(d.Context(), ioErrorCallerCount, first, jobCount+workload.JobKindCount)
}

// simulatePowerLossAfterFailure checks the first syncCount crash points after the first failed
// system call, and the end of the log.
func (d *disk) simulatePowerLossAfterFailure(seed int64, syncCount int) (imageCount int) {
	d.Helper()
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	for point := range d.crashPoints() {
		if point.failureCount > 0 && (syncCount > 0 || point.isEndOfLog) {
			syncCount--
			imageCount += d.simulatePowerLoss(point, random, 2)
		}
	}
	return imageCount
}

// requireNilOrErrno stops the test unless err is nil or reports errno. It compares the text, because
// bbolt does not always wrap the error.
func (d *disk) requireNilOrErrno(err error, errno unix.Errno) {
	d.Helper()
	if err != nil && (!strings.Contains(err.Error(), errno.Error()) || errors.Is(err, idem.ErrCorrupt)) {
		d.Fatalf("got error %v, expected %q and not ErrCorrupt", err, errno)
	}
}

// Write number failAt fails, possibly after a partial write, and in some trials so do all later
// writes. Once there is space again, the same DB must work.
func TestDBRecoversFromFullDisk(t *testing.T) {
	forEachFailingCall(t, 41, func(d *disk, failAt int64) int {
		var writeCount atomic.Int64
		d.setHook(func(op *operation) {
			if op.kind == syncOperation {
				return
			}
			number := writeCount.Add(1)
			switch {
			case number == failAt && failAt%2 == 0:
				op.errno = unix.ENOSPC
				op.data = op.data[:len(op.data)/2/sectorSize*sectorSize]
			case number == failAt, number > failAt && failAt%3 != 0:
				op.errno = unix.ENOSPC
				op.data = nil
			}
		})
		jobCount := 0
		db, err := idem.Open(d.path)
		if err == nil {
			jobCount, err = d.runJobsUntilFailure(db, &writeCount, failAt)
		}
		d.requireNilOrErrno(err, unix.ENOSPC)
		d.setHook(nil)

		if db == nil {
			db = d.openDB()
		}
		if err := d.resumeJobs(db, jobCount); err != nil {
			d.requireTornMetaPage(err)
			d.requireNoError(db.Close())
			db = d.openDB()
			d.requireNoError(d.resumeJobs(db, jobCount))
		}
		d.requireNoError(errors.Join(d.ledger.Err(), db.Close()))
		return d.simulatePowerLossAfterFailure(failAt, 1)
	})
}

// requireTornMetaPage accepts resumeError only if a meta page was partially written. The store then
// cannot tell whether that transaction was committed or rolled back.
func (d *disk) requireTornMetaPage(resumeError error) {
	d.Helper()
	for _, op := range d.operations() {
		if op.errno != 0 && len(op.data) > 0 && op.isMetaPageWrite() {
			d.requireNilOrErrno(resumeError, unix.ENOSPC)
			return
		}
	}
	d.Fatalf("a call failed although the disk has space again: %v", resumeError)
}

// Sync number failAt fails, and its pages never reach the disk.
func TestDBRejectsCallsAfterFailedSyncUntilReopened(t *testing.T) {
	forEachFailingCall(t, 13, func(d *disk, failAt int64) int {
		var syncCount atomic.Int64
		d.setHook(func(op *operation) {
			if op.kind == syncOperation && syncCount.Add(1) == failAt {
				op.errno = unix.EIO
			}
		})
		jobCount := 0
		db, err := idem.Open(d.path)
		if err == nil {
			jobCount, err = d.runJobsUntilFailure(db, &syncCount, failAt)
			if syncCount.Load() >= failAt && d.newLoad(db).RunJob(d.Context(), 0) == nil {
				d.Error("a call succeeded after a failed sync")
			}
			d.requireNoError(db.Close())
		}
		d.requireNilOrErrno(err, unix.EIO)
		d.setHook(nil)

		db = d.openDB()
		d.requireNoError(d.resumeJobs(db, jobCount))
		d.requireNoError(errors.Join(d.ledger.Err(), db.Close()))
		return d.simulatePowerLossAfterFailure(failAt, 3)
	})
}
