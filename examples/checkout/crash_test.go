package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/examples/internal/processtest"
	"github.com/idem/idem/internal/testsupport/assert"
)

// acknowledgement is what a child process prints when Enqueue has returned.
const acknowledgement = "enqueued\n"

// A job tells a child process which order to finish, and where to crash. Crash point 1 is just
// before the first write to the store, 2 is just after it, and so on. With 0 it does not crash.
type job struct {
	DBPath     string
	Client     client
	OrderID    string
	NewOrder   *Order // nil once the order is acknowledged, because the client never retries after that
	CrashPoint int
}

// runJob runs in the child process, and prints the outcome of the order.
func runJob(encodedJob string) {
	var job job
	if err := json.Unmarshal([]byte(encodedJob), &job); err != nil {
		panic(err)
	}
	ctx := context.Background()
	store := assert.Must(idem.NewBoltStore(assert.Must(bolt.Open(job.DBPath, 0o600, nil))))
	s := assert.Must(newDemoShop(idem.New(&crashingStore{TxStore: store, crashPoint: job.CrashPoint}), job.Client))
	key := s.scope.Key(job.OrderID)
	if job.NewOrder != nil {
		if err := s.orders.Enqueue(ctx, key, *job.NewOrder); err != nil {
			panic(err)
		}
		fmt.Print(acknowledgement)
	}
	if err := s.orders.Drain(ctx); err != nil {
		panic(err)
	}
	fmt.Print(s.orders.Wait(ctx, key))
}

// runChildProcess runs job, and clears job.NewOrder if the process has acknowledged it.
func runChildProcess(t *testing.T, f processtest.Fixture, job *job) (output string, crashed bool) {
	t.Helper()
	f.Env = []string{"CHECKOUT_JOB=" + string(assert.Must(json.Marshal(job)))}
	cmd := f.BuildCommand("")
	printed, err := cmd.CombinedOutput()
	crashed = cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL
	if err != nil && !crashed {
		t.Fatalf("%s: %v\n%s", f.Env, err, printed)
	}
	output, isAcknowledged := strings.CutPrefix(string(printed), acknowledgement)
	if isAcknowledged {
		job.NewOrder = nil
	}
	return output, crashed
}

// A crashingStore sends SIGKILL to its own process just before or just after one write.
type crashingStore struct {
	driver.TxStore[*bolt.Tx]
	crashPoint   int
	passedPoints atomic.Int64
}

func (s *crashingStore) passCrashPoint() {
	if s.passedPoints.Add(1) == int64(s.crashPoint) {
		if err := assert.Must(os.FindProcess(os.Getpid())).Kill(); err != nil {
			panic(err)
		}
		select {} // until the signal is delivered
	}
}

func (s *crashingStore) Swap(ctx context.Context, writes ...driver.Write) error {
	s.passCrashPoint()
	defer s.passCrashPoint()
	return s.TxStore.Swap(ctx, writes...)
}

func (s *crashingStore) SwapTx(ctx context.Context, checks []driver.Write, effect func(*bolt.Tx) driver.Commit) error {
	defer s.passCrashPoint()
	return s.TxStore.SwapTx(ctx, checks, func(tx *bolt.Tx) driver.Commit {
		defer s.passCrashPoint() // the stock is decremented, but not committed
		return effect(tx)
	})
}

type crashScenario struct {
	name, customer              string
	initialStock, expectedStock int
	expectedOutput              string
	expectedEffects             []string
	minWriteCount               int
}

var crashScenarios = []crashScenario{
	{"bought", customer, 5, 4, "{T1 P3} <nil>", purchaseEffects, 11},
	{"sold out", customer, 0, 0, "{ } sold out", refundEffects, 11},
	{
		"undeliverable", unknownAddress, 5, 5, "{ } the courier rejected the address",
		listOrderEffects(refundEffects, unknownAddress), 11,
	},
	{"declined", emptyAccount, 5, 5, "{ } the payment was declined", nil, 4},
}

// runWithCrashes runs one process for each of crashPoints and then one that does not crash, and checks
// the final state. It reports whether the last of crashPoints was reached.
func (s crashScenario) runWithCrashes(t *testing.T, crashPoints ...int) (reached bool) {
	defer func() {
		if t.Failed() {
			t.Fatalf("crash points: %v", crashPoints)
		}
	}()
	services := startTestServices(t)
	defer services.close()
	f := processtest.NewFixture(t)
	order := newTeapotOrder(s.customer)
	job := job{
		DBPath: filepath.Join(f.Dir, "shop.db"), Client: services.newClient(), OrderID: order.ID, NewOrder: &order,
	}
	assert.NoError(t, createStockFile(t, job.DBPath, s.initialStock).Close())

	for _, crashPoint := range append(crashPoints, 0) {
		job.CrashPoint = crashPoint
		output, crashed := runChildProcess(t, f, &job)
		if crashPoint != 0 {
			reached = crashed
		}
		if !crashed {
			assert.Equal(t, output, s.expectedOutput)
		}
	}
	assert.DeepEqual(t, services.listEffects(), s.expectedEffects)
	s.assertFinalFile(t, job.DBPath)
	return reached
}

// assertFinalFile checks the stock in the file at dbPath, and that all of its keys are terminal.
func (s crashScenario) assertFinalFile(t *testing.T, dbPath string) {
	file := assert.Must(bolt.Open(dbPath, 0o600, nil))
	defer file.Close()
	assert.NoError(t, file.View(func(tx *bolt.Tx) error {
		count, err := readStock(tx, "teapot")
		assert.Equal(t, count, s.expectedStock)
		return err
	}))
	db := idem.New(assert.Must(idem.NewBoltStore(file)))
	defer db.Close()
	for record, err := range db.List(t.Context(), idem.Pending, idem.Running, idem.InDoubt, idem.Unfinished) {
		t.Errorf("%s is still %s (error %v)", record.Key, record.State, err)
	}
}

// With IDEM_FULL set, the process that resumes the order also crashes at every point.
func TestCheckoutHasEachEffectOnceAfterCrashAtAnyWrite(t *testing.T) {
	full := os.Getenv("IDEM_FULL") != ""
	for _, scenario := range crashScenarios {
		t.Run(scenario.name, func(t *testing.T) {
			t.Parallel()
			var pointCount, pairCount int
			for scenario.runWithCrashes(t, pointCount+1) {
				pointCount++
				for secondPoint := 1; full && scenario.runWithCrashes(t, pointCount, secondPoint); secondPoint++ {
					pairCount++
				}
			}
			t.Logf("crashed at %d points, and at %d pairs of points", pointCount, pairCount)
			if pointCount < 2*scenario.minWriteCount {
				t.Errorf("found %d crash points, expected at least %d", pointCount, 2*scenario.minWriteCount)
			}
		})
	}
}
