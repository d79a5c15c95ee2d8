package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/outbox"
)

func TestEnqueueRejectsOtherInputAndForeignKey(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		f := newFixture(t, db, config{})
		f.enqueue("", "a", "a")
		assert.ErrorIs(t, f.Enqueue(t.Context(), f.scope.Key("a"), job{Name: "other"}), idem.ErrMismatch)
		for _, key := range []idem.Key{{}, f.scope.Key(""), db.Scope("other", time.Hour).Key("a")} {
			assert.ErrorIs(t, f.Enqueue(t.Context(), key, job{}), idem.ErrInvalid)
		}
		f.assertStats(outbox.Stats{Pending: 1})
	})
}

func enqueueValue[In any](t *testing.T, input In) (received In, err error) {
	scope := idem.New(idem.NewMemoryStore()).Scope("jobs", time.Hour)
	box, err := outbox.New(scope, outbox.Config[In, int]{Handler: func(_ context.Context, input In) (int, error) {
		received = input
		return 0, nil
	}})
	if err != nil {
		return received, err
	}
	err = errors.Join(box.Enqueue(t.Context(), scope.Key("a"), input), box.Drain(t.Context()))
	return received, err
}

func TestEnqueueRejectsInputThatWouldNotComeBackWhole(t *testing.T) {
	type credentials struct {
		User     string
		Password string `json:"-"`
	}
	assert.Equal(t, assert.Must(enqueueValue(t, credentials{User: "ada"})), credentials{User: "ada"})
	assert.Equal(t, assert.Must(enqueueValue(t, "not UTF-8: \xff")), "not UTF-8: \xff")
	assert.Equal(t, len(assert.Must(enqueueValue(t, make([]byte, 64<<20)))), 64<<20)

	_, err := enqueueValue(t, map[string][]any{"list": {&credentials{Password: "secret"}}})
	assert.ErrorIs(t, err, idem.ErrInvalid)
	assert.ErrorContains(t, err, "Password")
	_, err = enqueueValue(t, struct{ hidden int }{1})
	assert.ErrorIs(t, err, idem.ErrInvalid)
	_, err = enqueueValue(t, make([]byte, 64<<20+1))
	assert.ErrorIs(t, err, idem.ErrInvalid)
}

func TestEnqueueAllStoresPrefixBeforeError(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		f := newFixture(t, db, config{})
		jobs := []job{{"a", "group"}, {"a", "group"}, {"b", "group"}, {"a", "other"}, {"c", "group"}}
		assert.ErrorIs(t, f.EnqueueAll(t.Context(), func(yield func(idem.Key, job) bool) {
			for _, input := range jobs {
				if !yield(f.scope.Key(input.Name), input) {
					return
				}
			}
		}), idem.ErrMismatch)
		f.drain()
		f.assertAttempts("a", "b")
	})
}

func TestEnqueueAttachesInputToKeyInDoubt(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		repeatable := idem.Repeatable(time.Hour)
		f := newFixture(t, db, config{Options: func(job) []idem.Option { return []idem.Option{repeatable} }})
		_, _ = f.doDirectly(job{Name: "a"}, returnResult("", errTimeout), repeatable)
		_, _ = f.doDirectly(job{Name: "b"}, returnResult("", errTimeout))
		f.enqueue("", "a", "b")
		f.assertStats(outbox.Stats{Pending: 1, NeedsAttention: 1})
		f.drain()
		f.assertAttempts("a")
	})
}

func TestEnqueueAttachesInputToRunningCall(t *testing.T) {
	for name, test := range map[string]struct {
		err      error
		attempts []string
		stats    outbox.Stats
	}{
		"value":    {nil, []string{"b"}, outbox.Stats{}},
		"NotDone":  {errOffline, []string{"a", "b"}, outbox.Stats{}},
		"in doubt": {errTimeout, nil, outbox.Stats{Pending: 1, NeedsAttention: 1}},
	} {
		for _, ownerHasOutbox := range []bool{true, false} {
			t.Run(fmt.Sprint(name, ", owner has an outbox: ", ownerHasOutbox), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					store := idem.NewMemoryStore()
					f := newFixture(t, idem.New(store), config{})
					key := f.scope.Key("a")
					if !ownerHasOutbox {
						key = idem.New(store).Scope("jobs", time.Hour).Key("a")
					}
					var token string
					_, _ = idem.Do(t.Context(), key, job{"a", "group"}, func(ctx context.Context) (string, error) {
						token = idem.Token(ctx)
						f.enqueue("group", "a", "a", "b")
						f.assertStats(outbox.Stats{Pending: 1, Running: 1})
						f.start()()
						return "direct", test.err
					})
					if ownerHasOutbox {
						assert.Equal(t, f.lookUp("a").IsEnqueued, test.err != nil)
					}
					f.drain()
					f.assertAttempts(test.attempts...)
					f.assertStats(test.stats)
					assert.Equal(t, f.lookUp("a").Token, token)
				})
			})
		}
	}
}

func TestConcurrentProducersAndWorkersKeepOrder(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		const producerCount, jobCount = 6, 40
		f := newFixture(t, db, config{})
		var runningByGroup [2]atomic.Int32
		f.setResponse(func(_ context.Context, input job) error {
			running := &runningByGroup[input.Group[0]-'0']
			assert.Equal(t, running.Add(1), 1)
			runtime.Gosched()
			running.Add(-1)
			return nil
		})
		second := assert.Must(outbox.New(f.scope, config{Handler: f.handle}))
		defer f.start()()
		var producers sync.WaitGroup
		for producer := range producerCount {
			producers.Go(func() {
				for index := range jobCount {
					f.enqueue(fmt.Sprint(producer%2), fmt.Sprintf("%d-%02d", producer, index))
					if index%10 == 0 {
						assert.ErrorIs(t, second.Drain(t.Context()), nil)
					}
				}
			})
		}
		producers.Wait()
		f.drain()
		for producer := range producerCount {
			names := slices.DeleteFunc(f.listAttempts(), func(name string) bool { return int(name[0]-'0') != producer })
			assert.Equal(t, len(names), jobCount)
			assert.Equal(t, slices.IsSorted(names), true)
		}
	})
}
