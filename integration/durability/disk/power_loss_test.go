//go:build linux && (amd64 || arm64)

package disk

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
	"github.com/idem/idem/integration/durability/workload"
)

func TestPowerLossRepeatsNoEffectAndLosesNoOutcome(t *testing.T) {
	const callerCount = 8
	var (
		runCount    = workload.SelectSize(1, 4)
		jobCount    = workload.SelectSize(180, 450)
		stride      = workload.SelectSize(9, 1)
		subsetLimit = workload.SelectSize(4, 8)
	)
	var syncCount, imageCount int
	for seed := range uint64(runCount) {
		d := newDisk(t)
		d.runInTwoHalves(func(db *idem.DB, half int) error {
			return d.newLoad(db).RunJobs(t.Context(), callerCount, half*jobCount/2, (half+1)*jobCount/2)
		})
		d.checkMaintenanceCoverage(jobCount)
		syncs, images := d.simulatePowerLosses(seed, stride, subsetLimit)
		syncCount += syncs
		imageCount += images
	}
	t.Logf("%d images at %d syncs, in %d runs of %d jobs on %d goroutines",
		imageCount, syncCount, runCount, jobCount, callerCount)
	if minImageCount := workload.SelectSize(100, 10_000); imageCount < minImageCount {
		t.Errorf("got %d images, expected at least %d", imageCount, minImageCount)
	}
}

// Every image must have the acknowledged operations, and must drain with each effect once and in order.
func TestPowerLossLosesNoOperationOfOutboxAndKeepsOrder(t *testing.T) {
	operationCount := workload.SelectSize(80, 200)
	d := newDisk(t)
	d.runInTwoHalves(func(db *idem.DB, half int) error {
		load := workload.OutboxLoad{DB: db, OnEvent: d.recordEvent}
		return load.Run(t.Context(), d.ledger.NextOperations(), (half+1)*operationCount/2)
	})
	syncCount, imageCount := d.simulatePowerLosses(0, workload.SelectSize(13, 1), workload.SelectSize(3, 8))
	t.Logf("%d images at %d syncs; %d operations, %d of them canceled",
		imageCount, syncCount, operationCount, d.ledger.CanceledCount())
	if minImageCount := workload.SelectSize(40, 1000); imageCount < minImageCount || d.ledger.CanceledCount() == 0 {
		t.Errorf("expected at least %d images and a canceled operation", minImageCount)
	}
}

// runInTwoHalves opens the file, calls runHalf and closes the file, with half 0 and then with half 1.
func (d *disk) runInTwoHalves(runHalf func(db *idem.DB, half int) error) {
	d.Helper()
	d.setHook(func(op *operation) {
		if op.kind == syncOperation {
			// With slow syncs, a result that is returned too early appears in the log before its sync.
			time.Sleep(200 * time.Microsecond)
		}
	})
	for half := range 2 {
		db := d.openDB()
		d.requireNoError(runHalf(db, half))
		d.requireNoError(db.Close())
	}
	d.requireNoError(d.ledger.Err())
	d.setHook(nil)
}

// simulatePowerLosses calls simulatePowerLoss at the syncs that create the file, at each sync whose
// number is a multiple of stride, and at the end of the log.
func (d *disk) simulatePowerLosses(seed uint64, stride, subsetLimit int) (syncCount, imageCount int) {
	d.Helper()
	const creationSyncCount = 12
	random := rand.New(rand.NewPCG(seed, 0))
	pointNumber := 0
	for point := range d.crashPoints() {
		pointNumber++
		if pointNumber <= creationSyncCount || pointNumber%stride == 0 || point.isEndOfLog {
			syncCount++
			imageCount += d.simulatePowerLoss(point, random, subsetLimit)
		}
	}
	return syncCount, imageCount
}

// checkMaintenanceCoverage fails the test unless the workload triggered every maintenance operation
// of the store.
func (d *disk) checkMaintenanceCoverage(jobCount int) {
	d.Helper()
	db, err := bolt.Open(d.path, 0, &bolt.Options{ReadOnly: true})
	d.requireNoError(err)
	defer db.Close()
	resizeCount := 0
	for _, op := range d.operations() {
		if op.kind == resizeOperation {
			resizeCount++
		}
	}
	d.requireNoError(db.View(func(tx *bolt.Tx) error {
		countKeys := func(bucket string) int { return tx.Bucket([]byte(bucket)).Stats().KeyN }
		firstSegment, _ := tx.Bucket([]byte("idem.journal")).Cursor().First()
		for description, happened := range map[string]bool{
			"grew the file again":   resizeCount > 2,
			"split an index block":  countKeys("idem.index") > 1,
			"truncated the journal": firstSegment == nil || binary.BigEndian.Uint64(firstSegment) > 0,
			"swept expired records": countKeys("idem.dated") < d.ledger.OutcomeCount()+jobCount/workload.JobKindCount,
			"stored a large result": countKeys("idem.large") > 0,
		} {
			if !happened {
				d.Errorf("the workload never %s", description)
			}
		}
		return nil
	}))
}
