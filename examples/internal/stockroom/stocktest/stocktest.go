// Package stocktest runs a stock example in child processes, for the example's tests.
package stocktest

import (
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/examples/internal/processtest"
	"github.com/idem/idem/examples/internal/stockroom"
	"github.com/idem/idem/internal/testsupport/assert"
)

// Three barcodes, in the form that the programs print.
const (
	Pen     = "4006381333931"
	Tissues = "0036000291452"
	Book    = "9783161484100"
)

// A Fixture is a [processtest.Fixture] that can also send scans and check the stock.
type Fixture struct {
	processtest.Fixture
	t *testing.T
}

// NewFixture returns a Fixture with an empty directory, and marks t as parallel.
func NewFixture(t *testing.T) Fixture {
	t.Parallel()
	return Fixture{Fixture: processtest.NewFixture(t), t: t}
}

// SendScan sends a new scan to a running "apply", and checks the count that it prints.
func (f Fixture) SendScan(process processtest.Process, barcode string, change, expectedCount int64) {
	f.t.Helper()
	_, err := fmt.Fprint(process.Input, stockroom.Scan{ID: idem.NewID(), Barcode: barcode, Change: change}, "\r")
	assert.NoError(f.t, err)
	process.Output.Scan()
	if line := process.Output.Text(); !strings.HasSuffix(line, fmt.Sprint("now ", expectedCount)) {
		f.t.Fatalf("got %q, expected count %d", line, expectedCount)
	}
}

// GenerateScans returns scanCount lines of a scan file, and the output of "list" once they are applied.
func GenerateScans(rng *rand.Rand, scanCount int) (lines []string, expectedList string) {
	barcodes := []string{Pen, Tissues, Book}
	counts := map[string]int64{}
	for range scanCount {
		// Every change is positive, so that two duplicated or two lost scans cannot cancel out.
		scan := stockroom.Scan{ID: idem.NewID(), Barcode: barcodes[rng.IntN(3)], Change: 1 + rng.Int64N(1000)}
		counts[scan.Barcode] += scan.Change
		lines = append(lines, scan.String()+"\n")
	}
	var list strings.Builder
	for _, barcode := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintln(&list, barcode, counts[barcode])
	}
	return lines, list.String()
}

// ScansPerKill is the number of new scans that [Fixture.ApplyWithKills] sends to each process.
const ScansPerKill = 10

// ApplyWithKills repeatedly starts "apply" and kills it at a random time. Each process receives
// its new scans and those of the two previous processes, duplicated and shuffled. The result is
// the number of processes that were killed after printing some of their new scans, but not all.
func (f Fixture) ApplyWithKills(rng *rand.Rand, scans []string) (interruptedCount int) {
	f.t.Helper()
	for end := ScansPerKill; end <= len(scans); end += ScansPerKill {
		batch := slices.Repeat(scans[max(0, end-3*ScansPerKill):end], 2)
		rng.Shuffle(len(batch), func(i, j int) { batch[i], batch[j] = batch[j], batch[i] })
		printedCount := f.applyUntilKilled(rng, batch)
		if 0 < printedCount && printedCount < ScansPerKill {
			interruptedCount++
		}
	}
	return interruptedCount
}

// applyUntilKilled sends batch to a new process, and kills it during start-up or after a few scans.
func (f Fixture) applyUntilKilled(rng *rand.Rand, batch []string) (printedCount int) {
	process := f.StartCommand("apply")
	_, err := io.WriteString(process.Input, strings.Join(batch, ""))
	assert.NoError(f.t, err)
	readLine := func() bool {
		if !process.Output.Scan() {
			return false
		}
		if !strings.Contains(process.Output.Text(), ", now ") {
			f.t.Fatalf("apply printed %q, expected a count", process.Output.Text())
		}
		return true
	}

	killDelay := time.Duration(rng.Int64N(int64(10 * time.Millisecond)))
	printedCount = rng.IntN(ScansPerKill / 2)
	if printedCount > 0 {
		killDelay /= 10
	}
	for range printedCount {
		readLine()
	}
	time.Sleep(killDelay) // randomizes the crash point
	assert.NoError(f.t, process.Process.Kill())
	for readLine() {
		printedCount++
	}
	if process.Wait() == nil {
		f.t.Fatal("apply exited before it was killed")
	}
	return printedCount
}

// AssertAllKeysDone checks that db contains expectedCount keys, and that all of them are Done.
func (f Fixture) AssertAllKeysDone(db *idem.DB, expectedCount int) {
	f.t.Helper()
	stateCounts := map[idem.State]int{}
	for record, err := range db.List(f.t.Context()) {
		assert.NoError(f.t, err)
		stateCounts[record.State]++
	}
	assert.DeepEqual(f.t, stateCounts, map[idem.State]int{idem.Done: expectedCount})
}

// AssertList checks the output of "list".
func (f Fixture) AssertList(expected string) {
	f.t.Helper()
	assert.Equal(f.t, f.RunCommand("list", "", 0), expected)
}
