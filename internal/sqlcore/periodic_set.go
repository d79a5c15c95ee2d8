package sqlcore

import (
	"context"
	"sync"
	"time"
)

// A periodicSet passes all of its members to a function at intervals. When it becomes empty it lets its timer
// expire, because starting a timer for each call would wake a thread.
type periodicSet[K comparable, V any] struct {
	interval time.Duration
	onTick   func(context.Context, map[K]V) // its context is canceled if the set becomes empty

	mu      sync.Mutex
	members map[K]*member[V]
	tick    *tick // the scheduled or running call of onTick; nil if there is none
}

type member[V any] struct {
	value    V
	refCount int
}

type tick struct {
	timer  *time.Timer
	cancel func()        // set when onTick starts
	done   chan struct{} // closed when onTick has returned
}

// addMember adds key with value unless key is a member, and returns the member's value. Each call must be
// followed by a call of removeMember.
func (s *periodicSet[K, V]) addMember(key K, value V) V {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.members == nil {
		s.members = make(map[K]*member[V])
	}
	if s.members[key] == nil {
		s.members[key] = &member[V]{value: value}
	}
	s.members[key].refCount++
	s.scheduleTick()
	return s.members[key].value
}

func (s *periodicSet[K, V]) removeMember(key K) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.members[key].refCount--
	if s.members[key].refCount == 0 {
		delete(s.members, key)
	}
	if len(s.members) == 0 && s.tick.cancel != nil {
		s.tick.cancel()
	}
}

// findMember returns the value of key, or the zero value.
func (s *periodicSet[K, V]) findMember(key K) (value V) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if member := s.members[key]; member != nil {
		value = member.value
	}
	return value
}

func (s *periodicSet[K, V]) copyMembers() map[K]V {
	s.mu.Lock()
	defer s.mu.Unlock()
	values := make(map[K]V, len(s.members))
	for key, member := range s.members {
		values[key] = member.value
	}
	return values
}

func (s *periodicSet[K, V]) isEmpty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.members) == 0
}

// scheduleTick requires s.mu.
func (s *periodicSet[K, V]) scheduleTick() {
	if s.tick == nil && len(s.members) > 0 {
		s.tick = &tick{timer: time.AfterFunc(s.interval, s.runTick), done: make(chan struct{})}
	}
}

func (s *periodicSet[K, V]) runTick() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	s.mu.Lock()
	s.tick.cancel = cancel
	s.mu.Unlock()

	s.onTick(ctx, s.copyMembers())

	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.tick.done)
	s.tick = nil
	s.scheduleTick()
}

// drain cancels the scheduled tick, or waits for the running one, if the set is empty.
func (s *periodicSet[K, V]) drain() {
	s.mu.Lock()
	isEmpty := len(s.members) == 0
	if s.tick != nil && isEmpty && s.tick.timer.Stop() {
		s.tick = nil
	}
	running := s.tick
	s.mu.Unlock()
	if running != nil && isEmpty {
		<-running.done
	}
}
