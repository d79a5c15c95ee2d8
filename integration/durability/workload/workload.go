// Package workload generates the load that the durability tests put on a bbolt file, and verifies
// the file against the observed events. It uses only idem's public API.
package workload

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
)

// SelectSize returns quick, or full if IDEM_FULL is set.
func SelectSize[T any](quick, full T) T {
	if os.Getenv("IDEM_FULL") != "" {
		return full
	}
	return quick
}

// A Load runs numbered jobs. A job's number determines its keys and its kind, so running the same
// number again is a retry. Every execution of an fn returns a unique result.
type Load struct {
	DB        *idem.DB
	Retention time.Duration
	OnEvent   func(Event) // called before each effect and after each outcome
	NoPurge   bool        // never call Purge, so that only the store's sweep deletes records
}

// RunJob runs one job. It returns nil if the job ends with a value, a final error, [idem.ErrInDoubt]
// or [idem.ErrNotDone], unless corruption caused that.
func (l Load) RunJob(ctx context.Context, number int) error {
	l.OnEvent(Event{Kind: JobStarted, Job: number})
	err := jobKinds[number%JobKindCount](job{l, ctx, number, formatJobName(number)})
	_, isFinal := errors.AsType[*idem.FinalError](err)
	isExpected := isFinal || errors.Is(err, idem.ErrInDoubt) || errors.Is(err, idem.ErrNotDone)
	if isExpected && !errors.Is(err, idem.ErrCorrupt) {
		return nil
	}
	return err
}

// RunJobs runs the jobs numbered [first, end) on callerCount goroutines, and returns the first error
// of each goroutine. If callerCount is above 1, each job runs twice, at about the same time.
func (l Load) RunJobs(ctx context.Context, callerCount, first, end int) error {
	queue := make(chan int)
	firstErrors := make([]error, callerCount)
	var callers sync.WaitGroup
	for i := range callerCount {
		callers.Go(func() {
			for number := range queue {
				err := l.RunJob(ctx, number)
				if firstErrors[i] == nil {
					firstErrors[i] = err
				}
			}
		})
	}
	for number := first; number < end; number++ {
		for range min(callerCount, 2) {
			queue <- number
		}
	}
	close(queue)
	callers.Wait()
	return errors.Join(firstErrors...)
}

// DeleteEffects deletes what the jobs' transactions have written. That data is in the same file as
// the records, but belongs to the application and never expires.
func (l Load) DeleteEffects(ctx context.Context) error {
	key := l.DB.Scope("drops", l.Retention).Key(idem.NewID())
	_, err := idem.DoTx(ctx, key, nil, func(_ context.Context, tx *bolt.Tx) (bool, error) {
		return true, tx.DeleteBucket(effectsBucket)
	})
	return err
}
