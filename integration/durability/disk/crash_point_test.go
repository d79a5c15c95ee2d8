//go:build linux && (amd64 || arm64)

package disk

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"

	"github.com/idem/idem"
	"github.com/idem/idem/integration/durability/workload"
	"github.com/idem/idem/internal/boltstore"
)

// A crashPoint is the state of the disk just before a sync returns, or at the end of the log.
type crashPoint struct {
	logIndex      int
	isEndOfLog    bool
	failureCount  int         // of the system calls so far
	isRenamed     bool        // the file has its final name
	isPathDurable bool        // every directory on the file's path has been synced
	durable       []byte      // the file as of the last sync
	pending       []operation // since the last sync: resizes, and writes of at most one page
	ledger        *workload.Ledger
}

// crashPoints replays the log, and yields the state at each crash point. The file must be closed.
func (d *disk) crashPoints() iter.Seq[*crashPoint] {
	return func(yield func(*crashPoint) bool) {
		point := &crashPoint{ledger: workload.NewLedger()}
		var pageCache []byte // the file as a process reads it
		unsyncedDirectories := map[string]bool{
			d.root:                             true,
			filepath.Dir(filepath.Dir(d.path)): true,
			filepath.Dir(d.path):               true,
		}
		for index, op := range d.operations() {
			point.logIndex = index
			point.isRenamed = point.isRenamed || op.path == d.path
			if op.kind == syncOperation && !yield(point) {
				return
			}
			if op.errno != 0 {
				point.failureCount++
			}
			switch {
			case op.kind == eventOperation:
				point.ledger.Record(op.event)
			case op.kind == syncOperation && d.isFilePath(op.path):
				point.applySync(op.errno == 0)
			case op.kind == syncOperation && op.errno == 0:
				delete(unsyncedDirectories, op.path)
				point.isPathDurable = len(unsyncedDirectories) == 0
			case op.kind == resizeOperation && op.errno == 0:
				pageCache = op.applyTo(pageCache)
				point.pending = append(point.pending, op)
			case len(op.data) > 0:
				// The new size of a file can reach the disk without the data that extended it.
				if end := op.offset + len(op.data); end > len(pageCache) {
					point.pending = append(point.pending, operation{kind: resizeOperation, offset: end})
				}
				pageCache = op.applyTo(pageCache)
				point.pending = append(point.pending, op.splitAligned(pageSize)...)
			}
		}
		point.logIndex++
		point.isEndOfLog = true
		if !yield(point) {
			return
		}
		if file, err := os.ReadFile(d.path); !bytes.Equal(file, pageCache) {
			d.Fatalf("the replayed log differs from the file (read error: %v), so a write was not intercepted", err)
		}
	}
}

// applySync makes the pending operations durable. After a failed sync Linux marks the pages clean:
// processes still read them, but no later sync writes them.
func (p *crashPoint) applySync(succeeded bool) {
	for _, op := range p.pending {
		if succeeded || op.kind == resizeOperation {
			p.durable = op.applyTo(p.durable)
		}
	}
	p.pending = nil
}

// selectPersistedSubsets returns subsets of the pending operations that can reach the disk: all
// subsets if there are at most limit, and otherwise limit of them: none, all, and random ones, half
// of which have pages torn at sector boundaries.
func (p *crashPoint) selectPersistedSubsets(random *rand.Rand, limit int) [][]operation {
	if len(p.pending) < 30 && 1<<len(p.pending) <= limit {
		subsets := make([][]operation, 1<<len(p.pending))
		for mask := range subsets {
			for i, op := range p.pending {
				if mask>>i&1 == 1 {
					subsets[mask] = append(subsets[mask], op)
				}
			}
		}
		return subsets
	}
	subsets := [][]operation{nil, p.pending}
	for len(subsets) < limit {
		blockSize := []int{pageSize, sectorSize}[len(subsets)%2]
		var blocks []operation
		for _, op := range p.pending {
			blocks = append(blocks, op.splitAligned(blockSize)...)
		}
		probability := random.Float64()
		subsets = append(subsets, slices.DeleteFunc(blocks, func(operation) bool {
			return random.Float64() > probability
		}))
	}
	return subsets
}

// simulatePowerLoss verifies the file images that a power loss at point can leave, and returns their
// number. subsetLimit bounds the number of images in which the file exists.
func (d *disk) simulatePowerLoss(point *crashPoint, random *rand.Rand, subsetLimit int) (imageCount int) {
	d.Helper()
	path := filepath.Join(d.root, "image.db")
	if !point.isPathDurable {
		d.requireNoError(os.RemoveAll(path))
		d.verifyImage(point, path, "the directory entry was lost")
		imageCount++
	}
	if !point.isRenamed {
		return imageCount
	}
	for _, persisted := range point.selectPersistedSubsets(random, subsetLimit) {
		image := bytes.Clone(point.durable)
		for _, op := range persisted {
			image = op.applyTo(image)
		}
		d.requireNoError(os.RemoveAll(path)) // ext4 would flush a file that is truncated and rewritten.
		d.requireNoError(os.WriteFile(path, image, 0o600))
		description := fmt.Sprintf("%d blocks of %d pending operations persisted", len(persisted), len(point.pending))
		d.verifyImage(point, path, description)
		imageCount++
	}
	return imageCount
}

// verifyImage checks that the file at path opens, matches the ledger as of point, accepts new jobs,
// and then has no corruption.
func (d *disk) verifyImage(point *crashPoint, path, description string) {
	d.Helper()
	db, err := idem.Open(path)
	if err == nil {
		err = errors.Join(point.ledger.Verify(d.Context(), db), db.Close())
	}
	if err == nil {
		_, err = boltstore.Check(path, 0, boltstore.CheckCallbacks{})
	}
	if err != nil {
		d.Fatalf("power loss before log entry %d, after %s: %.2000v", point.logIndex, description, err)
	}
}
