package sqlcore

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"
)

const (
	// readRetryTimeout is how long an operation that cannot have changed anything is retried after
	// connection errors. It is long enough to use up the pool's stale connections.
	readRetryTimeout = time.Second

	initialRetryDelay = 200 * time.Microsecond
	maxBusyDelay      = 20 * time.Millisecond
	maxRetryDelay     = 200 * time.Millisecond

	initialConnectDelay = 20 * time.Millisecond
	maxConnectDelay     = time.Second
)

// writeRetryTimeout returns how long a write is retried after connection errors: the lease duration, clamped
// to [10s, 1m].
func (s *Store) writeRetryTimeout() time.Duration {
	return min(max(s.leaseDuration, 10*time.Second), time.Minute)
}

// retry calls attempt until it succeeds, it fails with an error that is not retried, ctx ends, or connection
// errors have lasted for longer than timeout. It waits for a busy database without a limit, and for a server
// that has too many connections as long as for a write.
func (s *Store) retry(ctx context.Context, timeout time.Duration, attempt func() error) error {
	var outageStart time.Time
	var outageErr error
	for delay := initialRetryDelay; ctx.Err() == nil; delay *= 2 {
		err := attempt()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			break
		}
		class := s.classify(err)
		if !class.isRetried() {
			return err
		}
		limit := timeout
		if class == ClassTooManyConnections {
			limit = s.writeRetryTimeout()
		}
		switch {
		case class == ClassBusy:
			outageErr = nil
			delay = min(delay, maxBusyDelay)
		case outageErr == nil:
			outageStart = time.Now()
			outageErr = err
		case time.Since(outageStart) > limit:
			return err
		default:
			outageErr = err
			delay = min(delay, maxRetryDelay)
		}
		select {
		case <-ctx.Done():
		case <-time.After(addJitter(delay)):
		}
	}
	if outageErr != nil {
		return fmt.Errorf("%w; last database error: %s", ctx.Err(), outageErr.Error())
	}
	return ctx.Err()
}

// addJitter returns a random duration between half of delay and delay.
func addJitter(delay time.Duration) time.Duration { return delay/2 + rand.N(delay/2) }

// A connectBackoff limits the connection attempts of all of a store's calls while the server has too many
// connections. Each attempt makes the server start a process.
type connectBackoff struct {
	mu          sync.Mutex
	err         error // of the last attempt; nil if there is no backoff
	delay       time.Duration
	nextAttempt time.Time
}

// admit returns the last attempt's error if pool would have to connect, and it is too early for that.
// Otherwise it reports whether the caller's attempt tests if the backoff can end.
func (b *connectBackoff) admit(pool Pool) (isProbe bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err == nil || pool.Stats().Idle > 0 {
		return false, nil
	}
	if time.Now().Before(b.nextAttempt) {
		return false, b.err
	}
	b.delay = min(2*b.delay, maxConnectDelay)
	b.nextAttempt = time.Now().Add(addJitter(b.delay))
	return true, nil
}

// start begins the backoff after err, unless it has begun.
func (b *connectBackoff) start(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err == nil {
		b.delay = initialConnectDelay
		b.nextAttempt = time.Now().Add(addJitter(b.delay))
	}
	b.err = err
}

func (b *connectBackoff) stop() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.err = nil
}
