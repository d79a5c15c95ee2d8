package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/outbox"
)

var (
	errTimeout = errors.New("timeout")
	errOffline = idem.NotDone(errors.New("offline"))
)

// A job is the input of the tests' operations. Its Name is its key.
type job struct{ Name, Group string }

type config = outbox.Config[job, string]

// A fixture is an outbox whose handler records its attempts and then calls respond.
type fixture struct {
	*outbox.Outbox[job, string]
	t     *testing.T
	scope *idem.Scope

	mu       sync.Mutex
	attempts []string // names of jobs
	respond  func(context.Context, job) error
}

// forEachStore runs test in a synctest bubble, once with a new DB on each embedded store.
func forEachStore(t *testing.T, test func(*testing.T, *idem.DB)) {
	for _, storeName := range []string{"memory", "bbolt"} {
		t.Run(storeName, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				db := idem.New(idem.NewMemoryStore())
				if storeName == "bbolt" {
					db = assert.Must(idem.Open(filepath.Join(t.TempDir(), "idem.db")))
				}
				defer db.Close()
				test(t, db)
			})
		})
	}
}

func newFixture(t *testing.T, db *idem.DB, settings config) *fixture {
	f := &fixture{t: t, scope: db.Scope("jobs", time.Hour)}
	settings.OrderingKey = func(input job) string { return input.Group }
	if settings.Flow == nil {
		settings.Handler = f.handle
	}
	f.Outbox = assert.Must(outbox.New(f.scope, settings))
	return f
}

func (f *fixture) handle(ctx context.Context, input job) (string, error) {
	f.mu.Lock()
	f.attempts = append(f.attempts, input.Name)
	respond := f.respond
	f.mu.Unlock()
	if respond == nil {
		return "did " + input.Name, nil
	}
	return "did " + input.Name, respond(ctx, input)
}

func (f *fixture) setResponse(respond func(context.Context, job) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.respond = respond
}

// failWith makes the jobs with these names, or all jobs if there is none, fail with err.
func (f *fixture) failWith(err error, names ...string) {
	f.setResponse(func(_ context.Context, input job) error {
		if len(names) == 0 || slices.Contains(names, input.Name) {
			return err
		}
		return nil
	})
}

func (f *fixture) listAttempts() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.attempts)
}

func (f *fixture) enqueue(group string, names ...string) {
	f.t.Helper()
	for _, name := range names {
		assert.NoError(f.t, f.Enqueue(f.t.Context(), f.scope.Key(name), job{name, group}))
	}
}

// enqueueMany enqueues count jobs, whose names are prefix and a number.
func (f *fixture) enqueueMany(group, prefix string, count int) {
	f.t.Helper()
	assert.NoError(f.t, f.EnqueueAll(f.t.Context(), func(yield func(idem.Key, job) bool) {
		for index := range count {
			name := fmt.Sprint(prefix, index)
			if !yield(f.scope.Key(name), job{name, group}) {
				return
			}
		}
	}))
}

func (f *fixture) drain() {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), 24*time.Hour)
	defer cancel()
	assert.NoError(f.t, f.Drain(ctx))
}

// start calls Run, and returns once the workers are blocked. stop ends Run and waits for it.
func (f *fixture) start() (stop func()) {
	ctx, cancel := context.WithCancel(f.t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.ErrorIs(f.t, f.Run(ctx), nil) })
	synctest.Wait()
	return func() {
		cancel()
		running.Wait()
	}
}

func (f *fixture) lookUp(name string) idem.Record {
	return assert.Must(f.scope.Key(name).Lookup(f.t.Context()))
}

func (f *fixture) waitForError(name string) error {
	_, err := f.Wait(f.t.Context(), f.scope.Key(name))
	return err
}

// doDirectly makes a direct call for a job.
func (f *fixture) doDirectly(input job, fn func(context.Context) (string, error), opts ...idem.Option) (string, error) {
	return idem.Do(f.t.Context(), f.scope.Key(input.Name), input, fn, opts...)
}

func (f *fixture) assertStats(expected outbox.Stats) {
	f.t.Helper()
	assert.Equal(f.t, assert.Must(f.Stats(f.t.Context())), expected)
}

func (f *fixture) assertAttempts(expected ...string) {
	f.t.Helper()
	assert.DeepEqual(f.t, f.listAttempts(), expected)
}

func returnResult(result string, err error) func(context.Context) (string, error) {
	return func(context.Context) (string, error) { return result, err }
}
