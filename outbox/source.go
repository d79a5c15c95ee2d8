package outbox

import (
	"context"
	"sync/atomic"

	"github.com/idem/idem/internal/encoding/record"
	"github.com/idem/idem/internal/outboxcore"
	"github.com/idem/idem/internal/queue"
)

// A source buffers the first due items of one queue, so the backlog's size affects neither memory nor reads.
type source struct {
	queue   record.Queue
	isStale atomic.Bool // the queue may have due items that are not in the buffer

	buffer    []queue.Item
	nextDue   int64 // the time of the first item that was not due, or zero
	startTime int64 // for the undecodable queue, whose items stay in place: where the next read starts
}

func (s *source) isRetry() bool { return s.queue == record.QueueBackoff }

func hasFirstAttempt(s *source) bool { return !s.isRetry() && len(s.buffer) > 0 }

func (s *source) hasDueTimes() bool {
	return s.queue == record.QueueBackoff || s.queue == record.QueueScheduled
}

// invalidate discards the buffer, so that the queue is read again.
func (s *source) invalidate() {
	if s.queue != record.QueueUndecodable { // its buffer is behind startTime, and would not be read again
		s.buffer = nil
	}
	s.isStale.Store(true)
}

// refill replaces the buffer with up to limit items if the queue may have other due ones. It omits those for
// which isTaken returns true.
func (s *source) refill(
	ctx context.Context,
	scheduler outboxcore.Scheduler,
	limit int,
	isTaken func(string) bool,
) error {
	now := scheduler.Now()
	if !s.isStale.Swap(false) && (s.nextDue == 0 || s.nextDue > now) {
		return nil
	}
	items, err := scheduler.ListQueue(ctx, s.queue, s.startTime, limit)
	if err != nil {
		s.isStale.Store(true)
		return err
	}
	s.buffer = nil
	s.nextDue = 0
	for _, item := range items {
		if s.hasDueTimes() && item.Position.Time > now {
			s.nextDue = item.Position.Time
			return nil
		}
		if s.queue == record.QueueUndecodable {
			s.startTime = item.Position.Time + 1
		}
		if !isTaken(item.RecordKey) {
			s.buffer = append(s.buffer, item)
		}
	}
	if len(items) == limit {
		s.isStale.Store(true)
	}
	return nil
}

// take removes the item at index from the buffer.
func (s *source) take(index int) queue.Item {
	item := s.buffer[index]
	copy(s.buffer[1:], s.buffer[:index])
	s.buffer = s.buffer[1:]
	return item
}
