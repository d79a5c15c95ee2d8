package outbox

import (
	"context"
	"errors"
	"sync"
)

// A runner shares one dispatcher among the concurrent calls of Run and Drain.
type runner struct {
	settings dispatchSettings

	mu         sync.Mutex
	dispatcher *dispatcher // nil while there are no callers
}

// run dispatches operations until ctx ends or, if untilIdle, until nothing is left to do.
func (r *runner) run(ctx context.Context, untilIdle bool) error {
	self := &caller{ctx: ctx}
	if untilIdle {
		self.idle = make(chan struct{})
	}
	d := r.join(self)
	var err error
	select {
	case <-self.idle:
	case <-d.stopped:
		err = d.fatalErr
	case <-ctx.Done():
		if untilIdle {
			err = ctx.Err()
		}
	}
	if r.leave(d, self) {
		<-d.stopped
	}
	if err != nil && errors.Is(err, ctx.Err()) {
		return errors.Join(err, d.loadLastError())
	}
	return err
}

func (r *runner) join(self *caller) *dispatcher {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.dispatcher == nil {
		r.dispatcher = startDispatcher(context.WithoutCancel(self.ctx), r.settings)
	}
	r.dispatcher.addCaller(self)
	return r.dispatcher
}

// leave removes a caller from d. If that was the last, it tells d to stop and returns true.
func (r *runner) leave(d *dispatcher, self *caller) (isLast bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if d.removeCaller(self) > 0 {
		return false
	}
	d.stop()
	r.dispatcher = nil
	return true
}

// endOutage tells the dispatcher, if there is one, that attempts may succeed again.
func (r *runner) endOutage() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.dispatcher != nil {
		r.dispatcher.endOutage()
	}
}
