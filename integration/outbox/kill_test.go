package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/integration/durability/workload"
	"github.com/idem/idem/integration/internal/harness"
	"github.com/idem/idem/internal/boltstore"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/outbox"
)

// orderingKeyCount is a multiple of every service's Step, so that each ordering key has one producer.
const orderingKeyCount = 100

type receiptOutbox = outbox.Outbox[int, harness.Receipt]

// A service runs workers, and meanwhile enqueues the operations Next, Next+Step, ... that are below End. After
// each commit it sends the parent its new Next, so no later process enqueues an acknowledged operation again.
type service struct {
	Database        harness.Database
	Client          harness.Client
	Next, End, Step int
	ExitsWhenIdle   bool
}

func newReceiptOutbox(db *idem.DB, client harness.Client) *receiptOutbox {
	return assert.Must(outbox.New(openScope(db), outbox.Config[int, harness.Receipt]{
		Handler:     client.Send,
		Options:     func(int) []idem.Option { return []idem.Option{idem.Reconcile(client.MinAge, client.Find)} },
		OrderingKey: func(operation int) string { return strconv.Itoa(operation % orderingKeyCount) },
		Retry:       idem.RetryPolicy{InitialDelay: 50 * time.Millisecond, MaxDelay: time.Second},
	}))
}

func (s *service) run() error {
	db, closeDB := s.Database.Open()
	defer closeDB()
	box := newReceiptOutbox(db, s.Client)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	runError := make(chan error, 1)
	go func() { runError <- box.Run(ctx) }()
	for s.Next < s.End {
		count, err := s.enqueueNext(ctx, db, box)
		if err != nil {
			return err
		}
		s.Next += count * s.Step
		harness.SendEvent(s.Next)
	}
	var drainError error
	if s.ExitsWhenIdle {
		drainError = box.Drain(ctx)
		cancel()
	}
	return errors.Join(drainError, <-runError)
}

// enqueueNext enqueues one or more operations by a random method, and returns their number.
func (s *service) enqueueNext(ctx context.Context, db *idem.DB, box *receiptOutbox) (count int, err error) {
	switch method := rand.N(4); {
	case method == 0:
		count = min(10, (s.End-s.Next+s.Step-1)/s.Step)
		return count, box.EnqueueAll(ctx, generateOperations(db, s.Next, s.Next+count*s.Step, s.Step))
	case method == 1 && s.Database.Kind == harness.Bolt:
		return 1, enqueueInTx[*bolt.Tx](ctx, db, box, s.Next)
	case method == 1:
		return 1, enqueueInTx[*sql.Tx](ctx, db, box, s.Next)
	default:
		return 1, box.Enqueue(ctx, buildKey(db, s.Next), s.Next)
	}
}

func enqueueInTx[Tx any](ctx context.Context, db *idem.DB, box *receiptOutbox, operation int) error {
	key := db.Scope("transactions", 24*time.Hour).Key(strconv.Itoa(operation))
	_, err := idem.DoTx(ctx, key, nil, func(ctx context.Context, tx Tx) (bool, error) {
		return true, box.EnqueueTx(ctx, tx, buildKey(db, operation), operation)
	})
	return err
}

// On the SQL stores two services share the outbox, and they are killed in turn.
func TestKilledServicesCompleteEachOperationOnceAndInOrder(t *testing.T) {
	operationCount := workload.SelectSize(400, 10_000)
	killCount := workload.SelectSize(6, 100)
	effectsPerKill := operationCount / (killCount + 2)
	harness.ForEachStore(t, func(t *testing.T, database harness.Database) {
		provider := harness.StartProvider(t, 200*time.Millisecond)
		processCount := 2
		if database.Kind == harness.Bolt {
			processCount = 1
		}
		services := make([]service, processCount)
		children := make([]*harness.Child, processCount)
		// startService enqueues only a little ahead of the effects, so that every process has some to enqueue.
		startService := func(index, completedKillCount int) {
			started := &services[index]
			started.End = min((completedKillCount+4)*effectsPerKill, operationCount)
			if completedKillCount > killCount-processCount {
				started.End = operationCount
				started.ExitsWhenIdle = true
			}
			storeNext := func(next int) { started.Next = next }
			children[index] = harness.StartChild(t, program{Service: new(*started)}, storeNext)
		}
		for index := range services {
			services[index] = service{Database: database, Client: provider.Client, Next: index, Step: processCount}
			startService(index, 0)
		}
		for kill := range killCount {
			index := kill % processCount
			children[index].WaitFor(provider.SignalAt((kill + 1) * effectsPerKill))
			children[index].Kill()
			startService(index, kill+1)
		}
		for _, child := range children {
			assert.Equal(t, child.Wait(), false)
		}

		t.Logf("%d effects through %d kills; %+v", len(provider.Effects()), killCount, provider.Counts())
		assert.ErrorIs(t, provider.CheckEachEffectOnce(operationCount), nil)
		checkOrder(t, provider.Effects())
		checkStoredOutcomes(t, database, provider)
		assert.Equal(t, countPinnedEntries(t, database), 0)
	})
}

func checkOrder(t *testing.T, effects []harness.Effect) {
	var effectCounts [orderingKeyCount]int
	for _, effect := range effects {
		orderingKey := effect.Operation % orderingKeyCount
		if expected := orderingKey + effectCounts[orderingKey]*orderingKeyCount; effect.Operation != expected {
			t.Fatalf("the next effect of ordering key %d is %d, expected %d", orderingKey, effect.Operation, expected)
		}
		effectCounts[orderingKey]++
	}
}

// checkStoredOutcomes checks that no operation is unfinished, and that each has the receipt of its effect.
func checkStoredOutcomes(t *testing.T, database harness.Database, provider *harness.Provider) {
	db, closeDB := database.Open()
	defer closeDB()
	box := newReceiptOutbox(db, provider.Client)
	for item, err := range box.List(t.Context()) {
		t.Fatalf("an operation is unfinished: %+v, %v", item, err)
	}
	for _, effect := range provider.Effects() {
		receipt, err := box.Wait(t.Context(), buildKey(db, effect.Operation))
		assert.NoError(t, err)
		assert.Equal(t, receipt, effect.Receipt)
	}
}

// countPinnedEntries counts the first page of entries that never expire, which includes those of the queues.
func countPinnedEntries(t *testing.T, database harness.Database) int {
	var store driver.Store
	if database.Kind == harness.Bolt {
		file := assert.Must(boltstore.Open(database.Address, boltstore.Create, 0))
		defer file.Close()
		store = file.Store
	} else {
		sqlStore, pool := database.OpenSQLStore()
		defer pool.Close()
		store = sqlStore
	}
	entries, _, err := store.List(t.Context(), driver.Query{PinnedOnly: true})
	assert.NoError(t, err)
	return len(entries)
}
