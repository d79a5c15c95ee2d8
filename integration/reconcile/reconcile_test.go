// Package reconcile tests Retry and Reconcile against a local HTTP provider, in processes that receive SIGKILL.
package reconcile

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/integration/durability/workload"
	"github.com/idem/idem/integration/internal/harness"
	"github.com/idem/idem/internal/testsupport/assert"
)

const (
	callerCount = 64
	killCount   = 2
)

func TestMain(m *testing.M) { harness.RunMain[sender](m) }

// A sender makes the call of every operation. It keeps no state, so after a kill it starts from the first again.
type sender struct {
	Database       harness.Database
	Client         harness.Client
	OperationCount int
}

// send is all that the application does about failures.
func (s sender) send(ctx context.Context, db *idem.DB, operation int) (harness.Receipt, error) {
	key := db.Scope("mail", 24*time.Hour).Key(strconv.Itoa(operation))
	fn := func(ctx context.Context) (harness.Receipt, error) { return s.Client.Send(ctx, operation) }
	return idem.Do(ctx, key, operation, fn,
		idem.Retry(idem.RetryPolicy{}), idem.Reconcile(s.Client.MinAge, s.Client.Find))
}

// Run sends the parent a [harness.Effect] for each call that returns a receipt.
func (s sender) Run() error {
	db, closeDB := s.Database.Open()
	defer closeDB()
	errs := make([]error, s.OperationCount)
	semaphore := make(chan struct{}, callerCount)
	var callers sync.WaitGroup
	for operation := range s.OperationCount {
		semaphore <- struct{}{}
		callers.Go(func() {
			defer func() { <-semaphore }()
			receipt, err := s.send(context.Background(), db, operation)
			if err == nil {
				harness.SendEvent(harness.Effect{Operation: operation, Receipt: receipt})
			}
			errs[operation] = err
		})
	}
	callers.Wait()
	return errors.Join(errs...)
}

func TestKilledSenderHasEachEffectOnceAndLeavesNoKeyInDoubt(t *testing.T) {
	operationCount := workload.SelectSize(300, 2000)
	searchLag := workload.SelectSize(time.Second, 2*time.Second)
	harness.ForEachStore(t, func(t *testing.T, database harness.Database) {
		provider := harness.StartProvider(t, searchLag)
		program := sender{Database: database, Client: provider.Client, OperationCount: operationCount}
		var returned []harness.Effect
		recordResult := func(result harness.Effect) { returned = append(returned, result) }
		for kill := range killCount {
			child := harness.StartChild(t, program, recordResult)
			child.WaitFor(provider.SignalAt((kill + 1) * operationCount / (killCount + 1)))
			child.Kill()
		}
		assert.Equal(t, harness.StartChild(t, program, recordResult).Wait(), false)

		assert.NoError(t, provider.CheckEachEffectOnce(operationCount))
		receipts := make(map[int]harness.Receipt)
		for _, effect := range provider.Effects() {
			receipts[effect.Operation] = effect.Receipt
		}
		for _, result := range returned {
			assert.Equal(t, result.Receipt, receipts[result.Operation])
		}
		stateCounts := countStates(t, database)
		assert.DeepEqual(t, stateCounts, map[idem.State]int{idem.Done: operationCount})

		counts := provider.Counts()
		t.Logf("%d effects through %d kills; keys by state: %v; %+v", len(receipts), killCount, stateCounts, counts)
		if counts.SearchesDuringLag == 0 || counts.SearchHits < counts.LostResponses {
			t.Error("expected a search during the lag, and a search hit for each lost response")
		}
	})
}

func countStates(t *testing.T, database harness.Database) map[idem.State]int {
	db, closeDB := database.Open()
	defer closeDB()
	counts := make(map[idem.State]int)
	for record, err := range db.List(t.Context()) {
		assert.NoError(t, err)
		counts[record.State]++
	}
	return counts
}
