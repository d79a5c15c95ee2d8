// Package corruption tests idem on bbolt files with flipped bits or zeroed pages, and on truncated ones.
package corruption

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
	"github.com/idem/idem/integration/durability/workload"
	"github.com/idem/idem/internal/boltstore"
	"github.com/idem/idem/internal/testsupport/assert"
)

const jobCount = 20 * workload.JobKindCount

const largeFileSize = 6 << 20

func TestCorruptionOfClosedSmallFileIsDetectedOrHarmless(t *testing.T) {
	runTrials(t, 0, false, workload.SelectSize(5, 300))
}

func TestCorruptionOfClosedLargeFileIsDetectedOrHarmless(t *testing.T) {
	runTrials(t, largeFileSize, false, workload.SelectSize(3, 150))
}

func TestCorruptionOfOpenFileCausesNoRepeatedEffectOrWrongResult(t *testing.T) {
	runTrials(t, largeFileSize, true, workload.SelectSize(1, 50))
}

func isAllowed(change corruption, outcome string) bool {
	// Open has not validated a page that changes afterward, and bbolt follows its pointers during writes.
	if change.WhileOpen && change.Target != metaPage && change.Target != truncation {
		return outcome != repeatedEffect && outcome != wrongResult
	}
	return outcome == unaffected || outcome == detected
}

// runTrials corrupts each target trialCount times. `idem check` must find every corruption that has an effect.
func runTrials(t *testing.T, paddingSize int, whileOpen bool, trialCount int) {
	directory := newScratchDirectory(t)
	plan := createFixture(t, filepath.Join(directory, "fixture.db"), paddingSize)
	file := assert.Must(os.ReadFile(plan.FixturePath))
	layout := parsePageLayout(file)
	random := rand.New(rand.NewPCG(1, 2))
	for _, target := range targets {
		for range trialCount {
			change := layout.drawCorruption(random, target)
			change.WhileOpen = whileOpen
			plan.Corruptions = append(plan.Corruptions, change)
		}
	}
	counts := map[[2]string]int{}
	for i, result := range runChildren(t, directory, plan) {
		change := plan.Corruptions[i]
		counts[[2]string{change.Target, result.Outcome}]++
		description := fmt.Sprintf("%s in page %d at offset %d: %s: %s",
			change.Target, change.Offset/pageSize, change.Offset%pageSize, result.Outcome, result.Detail)
		if !isAllowed(change, result.Outcome) {
			t.Error(description)
		} else if result.Outcome != unaffected && result.Outcome != detected {
			t.Logf("%.160q", description)
		}
		if result.Outcome == unaffected {
			continue
		}
		path := filepath.Join(directory, "checked.db")
		assert.NoError(t, errors.Join(os.RemoveAll(path), os.WriteFile(path, file, 0o600), change.apply(path)))
		if _, err := boltstore.Check(path, 0, boltstore.CheckCallbacks{}); !errors.Is(err, idem.ErrCorrupt) {
			t.Errorf("Check returned %v, expected ErrCorrupt, for %s", err, description)
		}
	}
	t.Logf("%d corrupt files of %d pages\n%s", len(plan.Corruptions), len(file)/pageSize, formatCounts(counts))
}

// newScratchDirectory returns a directory, in memory if possible, since syncs are irrelevant here.
func newScratchDirectory(t *testing.T) string {
	directory, err := os.MkdirTemp("/dev/shm", "idem-corruption")
	if err != nil {
		return t.TempDir()
	}
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(directory)) })
	return directory
}

// createFixture creates a file with paddingSize bytes of application data and records of every kind. A
// backup that is blocked during the final calls leaves many stale pages in it.
func createFixture(t *testing.T, path string, paddingSize int) (plan trialPlan) {
	plan.FixturePath = path
	db, err := idem.Open(path)
	assert.NoError(t, err)
	key := db.Scope("padding", idem.Forever).Key("padding")
	_, err = idem.DoTx(t.Context(), key, nil, func(_ context.Context, tx *bolt.Tx) (bool, error) {
		b, err := tx.CreateBucket([]byte("padding"))
		if err != nil {
			return false, err
		}
		return true, b.Put([]byte("padding"), make([]byte, paddingSize))
	})
	assert.NoError(t, err)
	var mu sync.Mutex
	load := workload.Load{DB: db, Retention: idem.Forever, OnEvent: func(event workload.Event) {
		mu.Lock()
		defer mu.Unlock()
		plan.Events = append(plan.Events, event)
	}}
	const last = jobCount - 3*workload.JobKindCount
	assert.NoError(t, load.RunJobs(t.Context(), 1, 0, last))
	r, w := io.Pipe()
	go func() { w.CloseWithError(db.Backup(t.Context(), w)) }()
	_, err = r.Read(make([]byte, 1))
	assert.NoError(t, errors.Join(err, load.RunJobs(t.Context(), 8, last, jobCount), r.Close(), db.Close()))
	return plan
}

// runChildren returns the result of each corruption, and starts a new child after each crash.
func runChildren(t *testing.T, directory string, plan trialPlan) (results []trialResult) {
	for all := plan.Corruptions; len(results) < len(all); {
		plan.Corruptions = all[len(results):]
		input, err := json.Marshal(plan)
		assert.NoError(t, err)
		var stderr bytes.Buffer
		child := exec.CommandContext(t.Context(), os.Args[0])
		child.Env = append(os.Environ(), childDirectoryVariable+"="+directory)
		child.Stdin = bytes.NewReader(input)
		child.Stderr = &stderr
		output, exitErr := child.Output()
		for line := range bytes.Lines(output) {
			var result trialResult
			assert.NoError(t, json.Unmarshal(line, &result))
			results = append(results, result)
		}
		if exitErr != nil {
			if len(results) == len(all) || child.ProcessState == nil {
				t.Fatalf("%v: %s", exitErr, &stderr)
			}
			results = append(results, trialResult{crashedOrHung, fmt.Sprintf("%.300s", &stderr)})
		}
	}
	return results
}

func formatCounts(counts map[[2]string]int) string {
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintf(w, "\t%s\t\n", strings.Join(outcomes, "\t"))
	for _, target := range targets {
		fmt.Fprint(w, target)
		for _, outcome := range outcomes {
			fmt.Fprintf(w, "\t%d", counts[[2]string{target, outcome}])
		}
		fmt.Fprint(w, "\t\n")
	}
	w.Flush()
	return b.String()
}
