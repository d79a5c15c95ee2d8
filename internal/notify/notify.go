// Package notify tells goroutines about the writes of their own process, so that they need not poll a store.
package notify

import (
	"sync"
	"sync/atomic"

	"github.com/idem/idem/driver"
)

// A Hub delivers notifications by topic. The zero Hub is ready to use.
type Hub struct {
	count atomic.Int32 // of subscriptions, for Publish to read without the lock

	mu     sync.RWMutex
	topics map[string]map[*subscription]struct{}
}

type subscription struct{ receive func(driver.Entry) }

// Subscribe calls receive, which must not block, for each notification on topic until cancel is called.
func (h *Hub) Subscribe(topic string, receive func(driver.Entry)) (cancel func()) {
	added := &subscription{receive}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.topics == nil {
		h.topics = make(map[string]map[*subscription]struct{})
	}
	if h.topics[topic] == nil {
		h.topics[topic] = make(map[*subscription]struct{})
	}
	h.topics[topic][added] = struct{}{}
	h.count.Add(1)
	return func() { h.unsubscribe(topic, added) }
}

func (h *Hub) unsubscribe(topic string, removed *subscription) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.topics[topic], removed)
	if len(h.topics[topic]) == 0 {
		delete(h.topics, topic)
	}
	h.count.Add(-1)
}

// Publish notifies the subscribers of topic. entry is what was written under the key topic, or else zero.
func (h *Hub) Publish(topic string, entry driver.Entry) {
	if h.count.Load() == 0 {
		return
	}
	h.mu.RLock()
	defer h.mu.RUnlock()
	for subscribed := range h.topics[topic] {
		subscribed.receive(entry)
	}
}

// Signal sends on a channel with capacity 1 unless it is full, so that notifications coalesce.
func Signal(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}
