package corruption

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime/debug"
	"runtime/metrics"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/integration/durability/workload"
)

// The trials run in a child process, which uses one corrupt file after another until one crashes it.
const childDirectoryVariable = "IDEM_TEST_CHILD_DIRECTORY"

// A trialPlan is the child's standard input.
type trialPlan struct {
	FixturePath string // the path of the intact file
	Events      []workload.Event
	Corruptions []corruption
}

// The outcomes, from the best to the worst.
const (
	unaffected      = "unaffected"
	detected        = "ErrCorrupt"
	otherError      = "other error"
	omittedFromList = "omitted from List"
	crashedOrHung   = "crash or hang"
	repeatedEffect  = "repeated effect"
	wrongResult     = "incorrect result"
)

var outcomes = []string{unaffected, detected, otherError, omittedFromList, crashedOrHung, repeatedEffect, wrongResult}

// A trialResult is a line of the child's standard output.
type trialResult struct{ Outcome, Detail string }

func TestMain(m *testing.M) {
	directory := os.Getenv(childDirectoryVariable)
	if directory == "" {
		os.Exit(m.Run())
	}
	log.SetFlags(0)
	debug.SetMaxStack(16 << 20) // endless recursion is fatal at any limit
	var plan trialPlan
	if err := json.NewDecoder(os.Stdin).Decode(&plan); err != nil {
		log.Fatal(err)
	}
	file, err := os.ReadFile(plan.FixturePath)
	if err != nil {
		log.Fatal(err)
	}
	ledger := workload.NewLedger()
	for _, event := range plan.Events {
		ledger.Record(event)
	}
	go enforceMemoryLimit()
	for _, change := range plan.Corruptions {
		timeout := time.AfterFunc(time.Minute, func() { log.Fatal("timed out after 1m") })
		err := runOnCorruptFile(filepath.Join(directory, "corrupt.db"), file, change, ledger.Clone())
		timeout.Stop()
		result := trialResult{classifyOutcome(err), fmt.Sprintf("%.300v", err)}
		if err := json.NewEncoder(os.Stdout).Encode(result); err != nil {
			log.Fatal(err)
		}
	}
}

// enforceMemoryLimit ends a child that would exhaust the machine's memory. It tolerates the 2 GiB that
// bbolt can allocate briefly after one flipped bit in a length.
func enforceMemoryLimit() {
	debug.SetMemoryLimit(512 << 20) // so that garbage does not count
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for range time.Tick(50 * time.Millisecond) {
		if metrics.Read(sample); sample[0].Value.Uint64() > 3<<30 {
			log.Fatal("more than 3 GiB in use")
		}
	}
}

var errModified = errors.New("a rejected file was modified")

// runOnCorruptFile lists the records, retries every job, runs new ones, reopens the file and retries again.
func runOnCorruptFile(path string, file []byte, change corruption, ledger *workload.Ledger) error {
	ctx := context.Background()
	if err := errors.Join(os.RemoveAll(path), os.WriteFile(path, file, 0o600)); err != nil {
		log.Fatal(err)
	}
	applyCorruption := func() {
		if err := change.apply(path); err != nil {
			log.Fatal(err)
		}
	}
	if !change.WhileOpen {
		applyCorruption()
		file, _ = os.ReadFile(path)
	}
	db, err := idem.Open(path)
	if err != nil {
		if after, _ := os.ReadFile(path); !bytes.Equal(after, file) {
			return errModified
		}
		return err
	}
	if change.WhileOpen {
		applyCorruption()
	}
	errs := []error{
		ledger.VerifyList(ctx, db),
		ledger.RetryJobs(ctx, db),
		ledger.RunNewJobs(ctx, db, jobCount, jobCount+4*workload.JobKindCount),
		db.Close(),
	}
	db, err = idem.Open(path)
	if err == nil {
		errs = append(errs, ledger.RetryJobs(ctx, db), db.Close())
	}
	return errors.Join(ledger.Err(), errors.Join(errs...), err)
}

func classifyOutcome(err error) string {
	switch {
	case err == nil:
		return unaffected
	case errors.Is(err, workload.ErrRepeated):
		return repeatedEffect
	case errors.Is(err, workload.ErrChanged), errors.Is(err, workload.ErrLost), errors.Is(err, errModified):
		return wrongResult
	case errors.Is(err, workload.ErrUnlisted):
		return omittedFromList
	case errors.Is(err, idem.ErrCorrupt):
		return detected
	}
	return otherError
}
