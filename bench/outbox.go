package main

import (
	"context"

	"github.com/idem/idem/outbox"
)

func outboxSystem(s store) system {
	return newQueueSystem("The outbox on "+s.name, func(f *fixture, handle handlerFunc) queueClient {
		scope := ordersScope(s.open(f))
		box := must(outbox.New(scope, outbox.Config[order, receipt]{Handler: handle, Workers: f.callers}))
		f.runInBackground(box.Run)
		return queueClient{
			enqueue: func(key string) error { return box.Enqueue(context.Background(), scope.Key(key), f.order) },
			countUnfinished: func() int {
				stats := must(box.Stats(f.ctx))
				return stats.Pending + stats.Running + stats.NeedsAttention
			},
		}
	})
}
