//go:build unix

package sql_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

const (
	workerEnv   = "IDEM_TEST_WORKER"
	workerLease = 400 * time.Millisecond
)

// An event is a line of a worker's output. Its kind is one of the constants.
type event struct {
	Kind        string
	Key         int
	Call, Value string // each call of fn returns its own ID
	Start, At   int64
}

const (
	entered  = "entered" // outside a transaction, this line is the effect
	returned = "returned"
	inDoubt  = "in doubt"
	failed   = "failed"
	finished = "finished" // with its range of keys
)

func usesDoTx(key int) bool { return key%8 == 0 }

// A worker is a child process of this test binary. It reads ranges of keys, and calls each key until it has
// a result or is in doubt.
func init() {
	var d database
	if json.Unmarshal([]byte(os.Getenv(workerEnv)), &d) != nil {
		return
	}
	c := d.connectWorker(workerLease)
	report := func(e event) { assert.Must(os.Stdout.Write(assert.Must(json.Marshal(e)))) }
	for {
		var from, to int
		if _, err := fmt.Scan(&from, &to); err != nil {
			os.Exit(0)
		}
		var wg sync.WaitGroup
		for first := range 16 {
			wg.Go(func() {
				for key := from + first; key < to; key += 16 {
					for kind := failed; kind == failed; {
						kind = c.callKey(key, report)
					}
				}
			})
		}
		wg.Wait()
		report(event{Kind: finished})
	}
}

func (c client) callKey(key int, report func(event)) (kind string) {
	e := event{Key: key, Call: idem.NewID(), Start: time.Now().UnixNano()}
	reportKind := func(kind string) string {
		e.Kind = kind
		e.At = time.Now().UnixNano()
		report(e)
		return kind
	}
	var err error
	ctx := context.Background()
	k := c.Key(fmt.Sprint(key))
	if usesDoTx(key) {
		e.Value, err = c.callDoTx(ctx, k, func(tx transaction) (string, error) {
			reportKind(entered)
			return e.Call, insertEffect(tx, e.Call)
		})
	} else {
		e.Value, err = idem.Do(ctx, k, nil, func(context.Context) (string, error) {
			reportKind(entered)
			time.Sleep(rand.N(10 * time.Millisecond)) // time for a fault to occur
			return e.Call, nil
		})
	}
	switch {
	case err == nil:
		return reportKind(returned)
	case errors.Is(err, idem.ErrInDoubt):
		return reportKind(inDoubt)
	}
	return reportKind(failed)
}

type worker struct {
	*exec.Cmd
	stdin io.Writer
}

type workerOutput struct {
	event
	from *worker
}

// runWorkers makes four processes call the same keys, one range at a time, with one fault in each range. It
// returns the events that they reported.
func runWorkers(
	t *testing.T, databases []database, keyCount, rangeCount int, faults ...func(*worker),
) (history []event) {
	lines := make(chan workerOutput, 1024)
	running := make(map[*worker]database)
	start := func(d database) *worker {
		w := &worker{Cmd: exec.CommandContext(t.Context(), os.Args[0])}
		w.Env = append(os.Environ(), workerEnv+"="+string(assert.Must(json.Marshal(d))))
		w.Stderr = os.Stderr
		w.stdin = assert.Must(w.StdinPipe())
		output := json.NewDecoder(assert.Must(w.StdoutPipe()))
		panicOnError(w.Start())
		go func() {
			for e := (event{}); output.Decode(&e) == nil; {
				lines <- workerOutput{e, w}
			}
			_ = w.Wait()
			lines <- workerOutput{from: w}
		}()
		running[w] = d
		return w
	}
	for i := range 4 {
		start(databases[i%len(databases)])
	}
	for i := range rangeCount {
		// If the worker has exited, its replacement gets the range.
		sendRange := func(w *worker) { fmt.Fprintln(w.stdin, i*keyCount/rangeCount, (i+1)*keyCount/rangeCount) }
		for w := range running {
			sendRange(w)
		}
		var faultGroup sync.WaitGroup
		done := make(map[*worker]bool)
		entryCount := 0
		for len(done) < len(running) {
			l := <-lines
			history = append(history, l.event)
			switch l.Kind {
			case finished:
				done[l.from] = true
			case entered:
				entryCount++
				if entryCount == 20 {
					faultGroup.Go(func() { faults[i%len(faults)](l.from) })
				}
			case "":
				if l.from.ProcessState.Exited() {
					t.Fatalf("a worker exited without a signal: %v", l.from.ProcessState)
				}
				sendRange(start(running[l.from]))
				delete(running, l.from)
				delete(done, l.from)
			}
		}
		faultGroup.Wait()
	}
	return history
}

func killWorker(w *worker) { panicOnError(w.Process.Kill()) }

func suspendWorker(w *worker) {
	panicOnError(w.Process.Signal(syscall.SIGSTOP))
	time.Sleep(2 * workerLease)
	panicOnError(w.Process.Signal(syscall.SIGCONT))
}

func TestFourProcessesOnSQLiteAreLinearizable(t *testing.T) {
	t.Parallel()
	for name, setups := range map[string][2]setup{"wal": {moderncWAL, mattnWAL}, "journal": {modernc, mattn}} {
		t.Run(name, func(t *testing.T) {
			d := setups[0].createDatabase(t)
			c := d.openClient(t).createEffectsTable()
			keyCount := selectSize(600, 10_000)
			file, _, _ := strings.Cut(d.Address, "?")
			other := database{setups[1].driver, file}.withParams(setups[1].params)
			history := runWorkers(t, []database{d, other}, keyCount, selectSize(4, 40), killWorker, suspendWorker)
			checkHistory(t, c, keyCount, history)
		})
	}
}

func TestFourProcessesOnPostgresAreLinearizable(t *testing.T) {
	t.Parallel()
	server := startPrivateServer(t)
	direct := database{"pgx", server.URL}
	direct.openClient(t).createEffectsTable()
	d, p := direct.withParams("synchronous_commit=off").startProxy(t)
	var dropCount atomic.Int32
	p.rule.Store(new(func(request []byte) fault {
		isWrite := containsMarker(request, batchMarker) || containsMarker(request, claimMarker) ||
			containsMarker(request, commitMarker)
		if isWrite && rand.N(50) == 0 {
			dropCount.Add(1)
			return dropReply
		}
		return noFault
	}))
	crash := func(*worker) {
		panicOnError(server.Crash())
		panicOnError(server.Restart())
	}
	keyCount := selectSize(900, 10_000)
	databases := []database{d, {nativeDriver, d.Address}, {"postgres", d.Address}, {nativeDriver, d.Address}}
	history := runWorkers(t, databases, keyCount, selectSize(3, 30), killWorker, suspendWorker, crash)
	t.Logf("%d replies were dropped", dropCount.Load())
	checkHistory(t, direct.openClient(t), keyCount, history)
}

// A keyState is the model: which call has had the key's effect, and whether its result is stored.
type keyState struct {
	effect string
	done   bool
}

// saved is the unobserved step at which a call's result is stored.
const saved = "saved"

var model = porcupine.Model{
	Init: func() any { return keyState{} },
	Step: func(state, input, _ any) (bool, any) {
		s, e := state.(keyState), input.(event)
		switch {
		case e.Kind == entered:
			return s.effect == "", keyState{effect: e.Call}
		case e.Kind == saved && usesDoTx(e.Key) && !s.done:
			return true, keyState{e.Call, true}
		case e.Kind == saved:
			return true, keyState{s.effect, s.done || s.effect == e.Call}
		case e.Kind == returned:
			return s == keyState{e.Value, true}, s
		}
		return !s.done && !usesDoTx(e.Key), s // in doubt
	},
}

// checkHistory checks history, and the final contents of the database, against the model.
func checkHistory(t *testing.T, c client, keyCount int, history []event) {
	resultCount := 0
	for key := range keyCount {
		c.callKey(key, func(e event) {
			history = append(history, e)
			if e.Kind == returned {
				resultCount++
				if usesDoTx(key) {
					assert.Equal(t, c.countEffects(e.Value), 1)
				}
			} else if e.Kind != inDoubt {
				t.Fatalf("key %d is %q after the workers finished", key, e.Kind)
			}
		})
	}

	byKey := make(map[int][]porcupine.Operation)
	counts := make(map[string]int)
	for _, e := range history {
		counts[e.Kind]++
		if e.Kind == returned || e.Kind == inDoubt || e.Kind == entered && !usesDoTx(e.Key) {
			byKey[e.Key] = append(byKey[e.Key], porcupine.Operation{Input: e, Call: e.Start, Return: e.At})
		}
		if e.Kind == entered { // at any time from now on, which may be after every other step
			e.Kind = saved
			byKey[e.Key] = append(byKey[e.Key], porcupine.Operation{Input: e, Call: e.At, Return: math.MaxInt64})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		if !porcupine.CheckOperations(model, byKey[key]) {
			t.Fatalf("the history of key %d violates the at-most-once guarantee: %+v", key, byKey[key])
		}
	}
	var effectCount int
	panicOnError(c.pool.QueryRow(`SELECT count(*) FROM effects`).Scan(&effectCount))
	assert.Equal(t, effectCount, (keyCount+7)/8)
	t.Logf("%d of %d keys have a result; events: %v", resultCount, keyCount, counts)
	if resultCount < keyCount*3/4 {
		t.Error("too many keys are in doubt")
	}
}
