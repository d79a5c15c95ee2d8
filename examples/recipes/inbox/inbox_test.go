package inbox

import (
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

// A fakeQueue records what the consumer does with each delivery.
type fakeQueue struct {
	err error // returned by every method

	mu      sync.Mutex
	actions []string
}

func (q *fakeQueue) Ack(Message) error               { return q.recordAction("ack") }
func (q *fakeQueue) Requeue(Message) error           { return q.recordAction("requeue") }
func (q *fakeQueue) DeadLetter(Message, error) error { return q.recordAction("dead") }

func (q *fakeQueue) recordAction(action string) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.actions = append(q.actions, action)
	return q.err
}

// A fixture is a consumer with a real bbolt file and a fakeQueue.
type fixture struct {
	t        *testing.T
	consumer Consumer
	queue    fakeQueue
	file     *bolt.DB
	bugFixed bool // while false, Apply fails on the bodies "error" and "panic"
}

func newFixture(t *testing.T) *fixture {
	file, err := bolt.Open(filepath.Join(t.TempDir(), "app.db"), 0o600, nil)
	assert.NoError(t, err)
	t.Cleanup(func() { file.Close() })
	store, err := idem.NewBoltStore(file)
	assert.NoError(t, err)
	db := idem.New(store)
	t.Cleanup(func() { db.Close() })
	f := &fixture{t: t, file: file}
	f.consumer = Consumer{Queue: &f.queue, Inbox: db.Scope("inbox", time.Hour), Apply: f.countMessage, MaxDeliveries: 2}
	return f
}

// countMessage writes before it fails, so that the tests detect a missing rollback.
func (f *fixture) countMessage(tx *bolt.Tx, body []byte) error {
	applied, err := tx.CreateBucketIfNotExists([]byte("applied"))
	if err != nil {
		return err
	}
	_, err = applied.NextSequence()
	switch text := string(body); {
	case text == "garbage":
		return idem.Final("malformed", errors.New("not an order"))
	case text == "error" && !f.bugFixed:
		return errors.New("customer does not exist yet")
	case text == "panic" && !f.bugFixed:
		panic("bug in Apply")
	}
	return err
}

func (f *fixture) deliverMessage(id, body string, deliveryCount int) {
	f.t.Helper()
	err := f.consumer.Handle(f.t.Context(), Message{ID: id, Body: []byte(body), Delivery: deliveryCount})
	assert.ErrorIs(f.t, err, f.queue.err)
}

func (f *fixture) assertState(expectedAppliedCount uint64, expectedActions ...string) {
	f.t.Helper()
	var appliedCount uint64
	err := f.file.View(func(tx *bolt.Tx) error {
		if applied := tx.Bucket([]byte("applied")); applied != nil {
			appliedCount = applied.Sequence()
		}
		return nil
	})
	assert.NoError(f.t, err)
	assert.Equal(f.t, appliedCount, expectedAppliedCount)
	assert.DeepEqual(f.t, f.queue.actions, expectedActions)
}

func TestHandleAppliesConcurrentDuplicatesOnce(t *testing.T) {
	f := newFixture(t)
	var workers sync.WaitGroup
	for worker := range 4 {
		workers.Go(func() {
			for id := range 50 {
				f.deliverMessage(strconv.Itoa(id), "order", worker+1)
			}
		})
	}
	workers.Wait()
	f.assertState(50, slices.Repeat([]string{"ack"}, 200)...)
}

func TestHandleReplaysAfterLostAcknowledgement(t *testing.T) {
	f := newFixture(t)
	f.queue.err = errors.New("connection lost")
	f.deliverMessage("a", "order", 1)
	f.queue.err = nil
	f.deliverMessage("a", "order", 2)
	f.assertState(1, "ack", "ack")
}

func TestHandleDeadLettersInvalidMessagesImmediately(t *testing.T) {
	f := newFixture(t)
	f.deliverMessage("a", "garbage", 1)
	f.deliverMessage("a", "garbage", 1)
	f.deliverMessage("", "order", 1)
	f.deliverMessage(strings.Repeat("a", 2000), "order", 1)
	f.deliverMessage("b", "order", 1)
	f.deliverMessage("b", "another order", 1)
	f.assertState(1, "dead", "dead", "dead", "dead", "ack", "dead")
}

func TestHandleAppliesDeadLetterAfterBugFix(t *testing.T) {
	for _, body := range []string{"error", "panic"} {
		f := newFixture(t)
		f.deliverMessage("a", body, 1)
		f.deliverMessage("a", body, 2)
		f.assertState(0, "requeue", "dead")
		f.bugFixed = true
		f.deliverMessage("a", body, 1)
		f.assertState(1, "requeue", "dead", "ack")
	}
}

func TestHandleLeavesMessageUnacknowledgedWhenStoreFails(t *testing.T) {
	f := newFixture(t)
	assert.NoError(t, f.file.Close())
	err := f.consumer.Handle(t.Context(), Message{ID: "a", Body: []byte("order"), Delivery: 9})
	if err == nil || len(f.queue.actions) > 0 {
		t.Errorf("got error %v and queue actions %v, expected an error and no actions", err, f.queue.actions)
	}
}
