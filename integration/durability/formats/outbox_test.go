package formats

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/boltstore"
	"github.com/idem/idem/internal/queue"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/internal/testsupport/jsontypes"
	"github.com/idem/idem/outbox"
)

// This file defines the samples with version 2 of the record and of the fingerprint: an outbox with an entry of
// every kind, and direct calls. Their keys, inputs and options must not change: the stored samples contain them.

const outboxSamplePrefix = "outbox-"

// A task is the input of an operation, and its Name is the key.
type task struct {
	Name, Group string
	AddedField  string `json:",omitempty"`
}

// An olderTask cannot hold a task that has AddedField.
type olderTask struct {
	Name, Group string
}

// An outboxSample is the outbox of a sample, with a handler that succeeds and records its input.
type outboxSample struct {
	*testing.T
	*outbox.Outbox[task, string]
	scope   *idem.Scope
	started []string
}

func openOutboxSample(t *testing.T, db *idem.DB) *outboxSample {
	s := &outboxSample{T: t, scope: db.Scope("outbox", retention)}
	s.Outbox = assert.Must(outbox.New(s.scope, outbox.Config[task, string]{
		Handler: func(_ context.Context, input task) (string, error) {
			s.started = append(s.started, input.Name+input.AddedField)
			return "performed", nil
		},
		Options:     func(input task) []idem.Option { return buildTaskOptions(input.Name, "found", nil) },
		OrderingKey: func(input task) string { return input.Group },
		Workers:     1,
	}))
	return s
}

// buildTaskOptions returns the options of a task, with a lookup that returns found and lookupError.
func buildTaskOptions(name, found string, lookupError error) []idem.Option {
	if !strings.HasPrefix(name, "reconciled") {
		return nil
	}
	lookup := func(context.Context) (string, error) { return found, lookupError }
	return []idem.Option{idem.Reconcile(time.Millisecond, lookup)}
}

func (s *outboxSample) enqueue(input task, opts ...outbox.EnqueueOption) {
	s.Helper()
	assert.NoError(s, s.Enqueue(s.Context(), s.scope.Key(input.Name), input, opts...))
}

// doDirectly makes a direct call whose fn returns what performEffect returns.
func (s *outboxSample) doDirectly(
	name string, fingerprint any, performEffect func() error, opts ...idem.Option,
) (string, error) {
	return idem.Do(s.Context(), s.scope.Key(name), fingerprint, func(context.Context) (string, error) {
		return "direct", performEffect()
	}, opts...)
}

// listQueueKinds returns the distinct kinds of the queue entries in store, sorted.
func listQueueKinds(t *testing.T, store idem.Store) string {
	const kindOffset = 17
	entries, _, err := store.List(t.Context(), driver.Query{PinnedOnly: true})
	assert.NoError(t, err)
	kinds := make(map[byte]bool)
	for _, entry := range entries {
		if queue.IsInternalKey(entry.Key) {
			kinds[entry.Key[kindOffset]] = true
		}
	}
	return string(slices.Sorted(maps.Keys(kinds)))
}

// writeAttemptedOperations stores the operations that a worker has made one attempt at.
func (s *outboxSample) writeAttemptedOperations(store idem.Store) {
	for _, input := range []task{
		{Name: "done"}, {Name: "undecodable", AddedField: " field"}, {Name: "reconciled"},
		{Name: "backoff", Group: "delayed"}, {Name: "after backoff", Group: "delayed"},
		{Name: "attention", Group: "blocked"}, {Name: "after attention", Group: "blocked"},
	} {
		s.enqueue(input)
	}
	handlerErrors := map[string]error{
		"reconciled": idem.RetryAfter(retention, errNoReply),
		"backoff":    idem.RetryAfter(retention, idem.NotDone(errors.New("offline"))),
		"attention":  errNoReply,
	}
	older := assert.Must(outbox.New(s.scope, outbox.Config[olderTask, string]{
		Handler: func(_ context.Context, input olderTask) (string, error) {
			return "stored", handlerErrors[input.Name]
		},
		Options: func(input olderTask) []idem.Option { return buildTaskOptions(input.Name, "", errNoReply) },
	}))
	ctx, cancel := context.WithCancel(s.Context())
	var worker sync.WaitGroup
	worker.Go(func() { assert.ErrorIs(s, older.Run(ctx), nil) })
	assert.WaitUntil(s, func() bool { return listQueueKinds(s.T, store) == "ablu" })
	cancel()
	worker.Wait()
}

// writeOutboxSample writes the sample. transact runs its argument in a transaction of the application, and commits.
func writeOutboxSample[Tx any](t *testing.T, store idem.Store, transact func(func(Tx) error) error) {
	writer := &sampleWriterStore{Store: store}
	db := idem.New(writer)
	s := openOutboxSample(t, db)
	s.writeAttemptedOperations(store)

	s.enqueue(task{Name: "ready"})
	s.enqueue(task{Name: "canceled"})
	assert.NoError(t, s.Cancel(t.Context(), s.scope.Key("canceled")))
	s.enqueue(task{Name: "scheduled"}, outbox.RunAt(time.Unix(1, 0)))
	s.enqueue(task{Name: "future"}, outbox.RunAt(time.Now().Add(retention)))
	s.enqueue(task{Name: "ordered 1", Group: "ordered"})
	s.enqueue(task{Name: "ordered 2", Group: "ordered"})
	enqueueInTx := func(name string) {
		assert.NoError(t, transact(func(tx Tx) error {
			return s.EnqueueTx(t.Context(), tx, s.scope.Key(name), task{Name: name, Group: "ordered"})
		}))
	}
	enqueueInTx("ordered 3")

	assert.Must(s.doDirectly("fingerprint 2", jsontypes.Money{Cents: 100}, func() error { return nil }))
	_, err := s.doDirectly("reconciled call", nil, func() error { return errNoReply },
		buildTaskOptions("reconciled", "", errNoReply)...)
	assert.ErrorIs(t, err, idem.ErrInDoubt)
	attached := task{Name: "reconciled attachment"}
	_, err = s.doDirectly(attached.Name, attached, func() error {
		s.enqueue(attached)
		writer.failNextSwap = true
		return nil
	}, buildTaskOptions(attached.Name, "", errNoReply)...)
	assert.ErrorIs(t, err, idem.ErrNotSaved)

	enqueueInTx("ordered 4") // on bbolt, the last write stays in the staging log
	assert.NoError(t, db.Close())
}

func writeSQLOutboxSample(t *testing.T, store idem.Store, pool *sql.DB) {
	writeOutboxSample(t, store, func(write func(*sql.Tx) error) error {
		tx := assert.Must(pool.Begin())
		return errors.Join(write(tx), tx.Commit())
	})
}

// drain drains the outbox, and checks which operations have run.
func (s *outboxSample) drain(expected ...string) {
	s.Helper()
	s.started = nil
	ctx, cancel := context.WithTimeout(s.Context(), time.Minute)
	defer cancel()
	assert.NoError(s, s.Drain(ctx))
	assert.DeepEqual(s, slices.Sorted(slices.Values(s.started)), slices.Sorted(slices.Values(expected)))
}

func (s *outboxSample) checkStartOrder(names ...string) {
	s.Helper()
	assert.DeepEqual(s, slices.DeleteFunc(slices.Clone(s.started), func(name string) bool {
		return !slices.Contains(names, name)
	}), names)
}

func replayOutboxSample(t *testing.T, store idem.Store) {
	assert.Equal(t, listQueueKinds(t, store), "ablnrstu")
	db := idem.New(store)
	s := openOutboxSample(t, db)
	s.checkDirectCalls()
	s.enqueue(task{Name: "done"})
	s.enqueue(task{Name: "ordered 5", Group: "ordered"})
	assert.ErrorIs(t, s.Enqueue(t.Context(), s.scope.Key("ready"), task{Name: "another"}), idem.ErrMismatch)

	backoff := assert.Must(s.scope.Key("backoff").Lookup(t.Context()))
	assert.Equal(t, backoff.LastError, "offline")
	assert.Equal(t, backoff.NextRun.After(time.Now()), true)
	assert.NoError(t, s.RetryNow(t.Context(), s.scope.Key("backoff"), s.scope.Key("reconciled")))
	ordered := []string{"ordered 1", "ordered 2", "ordered 3", "ordered 4", "ordered 5"}
	s.drain(append(ordered, "ready", "scheduled", "undecodable field", "backoff", "after backoff")...)
	s.checkStartOrder(ordered...)
	s.checkStartOrder("backoff", "after backoff")
	assert.Equal(t, assert.Must(s.Stats(t.Context())), outbox.Stats{Pending: 2, NeedsAttention: 1})

	_, err := s.Wait(t.Context(), s.scope.Key("attention"))
	assert.ErrorIs(t, err, outbox.ErrNeedsAttention)
	assert.ErrorIs(t, err, idem.ErrInDoubt)
	inDoubt := assert.Must(s.scope.Key("attention").Lookup(t.Context()))
	assert.NoError(t, idem.Resolve(t.Context(), inDoubt, "resolved", nil))
	assert.NoError(t, s.Cancel(t.Context(), s.scope.Key("future")))
	s.drain("after attention")

	for name, expected := range map[string]string{
		"done": "stored", "reconciled": "found", "reconciled attachment": "found", "ready": "performed",
	} {
		assert.Equal(t, assert.Must(s.Wait(t.Context(), s.scope.Key(name))), expected)
	}
	_, err = s.Wait(t.Context(), s.scope.Key("canceled"))
	assert.ErrorIs(t, err, outbox.ErrCanceled)
	assert.Equal(t, listQueueKinds(t, store), "")
	assert.NoError(t, db.Close())
}

func (s *outboxSample) checkDirectCalls() {
	failIfCalled := func() error {
		s.Error("fn ran again")
		return nil
	}
	assert.Equal(s, assert.Must(s.doDirectly("fingerprint 2", jsontypes.Money{Cents: 100}, failIfCalled)), "direct")
	_, err := s.doDirectly("fingerprint 2", jsontypes.Money{Cents: 900}, failIfCalled)
	assert.ErrorIs(s, err, idem.ErrMismatch)

	// A lookup that finds nothing lets fn run only if the record states that its attempt had Reconcile.
	opts := append(buildTaskOptions("reconciled", "", idem.NotDone(errors.New("not found"))),
		idem.Retry(idem.RetryPolicy{MaxAttempts: 3}))
	assert.Equal(s, assert.Must(s.doDirectly("reconciled call", nil, func() error { return nil }, opts...)), "direct")
}

func TestBoltOutboxSamplesDrain(t *testing.T) {
	openStore := func(path string) (*bolt.DB, *idem.BoltStore) {
		file := assert.Must(bolt.Open(path, 0o600, nil))
		return file, assert.Must(idem.NewBoltStore(file))
	}
	forEachSample(t, outboxSamplePrefix+"bbolt.db", func() []byte {
		path := newTempPath(t)
		file, store := openStore(path)
		writeOutboxSample(t, store, file.Update)
		assert.NoError(t, file.Close())
		return readFile(t, path)
	}, func(t *testing.T, sample []byte) {
		path := writeTempFile(t, sample)
		assert.Must(boltstore.Check(path, 0, boltstore.CheckCallbacks{}))
		file, store := openStore(path)
		assert.NoError(t, file.View(func(tx *bolt.Tx) error {
			assert.Equal(t, tx.Bucket([]byte("idem.staged")) != nil, true)
			return nil
		}))
		replayOutboxSample(t, store)
		assert.NoError(t, file.Close())
		assert.Must(boltstore.Check(path, 0, boltstore.CheckCallbacks{}))
	})
}
