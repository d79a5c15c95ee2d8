package sqlcore

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// cancelGracePeriod is how long a driver has to return after its context has ended.
	cancelGracePeriod = 100 * time.Millisecond

	// embeddedPoolTimeout interrupts a wait for a connection to an embedded database, so that the retry
	// loop can check whether the callers' contexts have ended.
	embeddedPoolTimeout = 3 * time.Second
)

// A connectionSource selects between the pool and the store's [reservation].
type connectionSource int

const (
	preferReserved connectionSource = iota // the reserved connection; reserves one if there is none
	preferPool                             // the reserved connection only if the pool is exhausted
	poolOnly                               // for a transaction, whose duration the application controls
)

// A Session is one use of the database. It limits the duration of each round trip, and returns its
// connection in the state in which it got it.
type Session struct {
	Conn Conn // nil until the session is connected

	store            *Store
	restore          string // statements that undo the settings made on Conn
	holdsReservation bool
	failed           bool // a round trip failed, so Conn may be broken

	// abandoned receives the result of a round trip that did not return when its context ended. Until
	// then, that round trip owns Conn and restore.
	abandoned chan error
}

func (s *Store) newSession() *Session { return &Session{store: s} }

// ExecOnClose runs statement after the session's transaction, to undo a setting of its connection.
func (s *Session) ExecOnClose(statement string) { s.restore += statement + ";" }

// queryTimeout returns the time limit of a round trip that transfers byteCount bytes: a quarter of the lease
// duration, clamped to [3s, 10s], plus 1s per MiB.
func (s *Store) queryTimeout(byteCount int) time.Duration {
	return min(max(s.leaseDuration/4, 3*time.Second), 10*time.Second) + time.Duration(byteCount>>20)*time.Second
}

// run calls roundTrip, with a timeout unless the database is embedded. If run returns an error, roundTrip may
// still be running.
func (s *Session) run(ctx context.Context, byteCount int, roundTrip func(context.Context) error) (err error) {
	defer func() { s.failed = s.failed || err != nil }()
	if s.store.dialect.IsEmbedded() {
		return roundTrip(ctx)
	}
	timeout := s.store.queryTimeout(byteCount)
	limitedCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if s.store.pool.HonorsContext() {
		err = roundTrip(limitedCtx)
	} else {
		err = s.runOnGoroutine(limitedCtx, roundTrip)
	}
	// This holds even if err is nil: a commit whose wait for a standby is canceled reports success.
	if limitedCtx.Err() != nil {
		return fmt.Errorf("%w after %v", errQueryTimeout, timeout)
	}
	return err
}

// runOnGoroutine returns soon after ctx ends even if roundTrip does not. With lib/pq, for example, a context
// does not interrupt a read from a server that has stopped responding.
func (s *Session) runOnGoroutine(ctx context.Context, roundTrip func(context.Context) error) error {
	result := make(chan error, 1)
	go func() { result <- roundTrip(ctx) }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-result:
		return err
	case <-time.After(cancelGracePeriod):
		s.abandoned = result
		return ctx.Err()
	}
}

// runUnconnected is [Session.run] for a round trip that takes its own connection from the pool, and that
// changes no entry.
func (s *Session) runUnconnected(ctx context.Context, byteCount int, roundTrip func(context.Context) error) error {
	store := s.store
	isProbe, err := store.backoff.admit(store.pool)
	if err != nil {
		return err
	}
	isEmbedded := store.dialect.IsEmbedded()
	if isEmbedded && store.pool.Stats().isExhausted() {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, embeddedPoolTimeout)
		defer cancel()
	}
	err = s.run(ctx, byteCount, roundTrip)
	switch {
	case err == nil && isProbe:
		store.backoff.stop()
	case store.classify(err) == ClassTooManyConnections:
		store.backoff.start(err)
	case isEmbedded && errors.Is(err, context.DeadlineExceeded):
		return errBusy
	case errors.Is(err, errQueryTimeout) && store.effectCount.Load() > 0 && store.pool.Stats().isExhausted():
		return errBusy // the wait was for a connection that a transaction has, which is not an outage
	}
	return err
}

// connect sets s.Conn.
func (s *Session) connect(ctx context.Context, source connectionSource) error {
	if s.store.shouldUseReservation(source) {
		conn, err := s.store.reservation.acquire(ctx)
		if err != nil {
			return err
		}
		s.holdsReservation = true
		if conn != nil {
			s.Conn = conn
			return nil
		}
	}
	return s.runUnconnected(ctx, 0, func(ctx context.Context) (err error) {
		s.Conn, err = s.store.pool.Acquire(ctx)
		return err
	})
}

// close rolls back what has not been committed, and returns the connection. It does not wait for a server
// that has already failed to respond.
func (s *Session) close() {
	if s.abandoned == nil && s.Conn != nil && s.Conn.InTransaction() {
		_ = s.run(context.Background(), 0, s.rollBack) // a failure sets s.failed
	}
	if s.abandoned != nil {
		s.releaseReservation(nil)
		go s.closeAbandoned()
		return
	}
	if s.restore != "" {
		_, err := s.Conn.Exec(context.Background(), s.restore)
		s.failed = s.failed || err != nil
	}
	reusable := s.Conn
	if s.failed {
		reusable = nil
	}
	if !s.releaseReservation(reusable) && s.Conn != nil {
		s.Conn.Release()
	}
}

// rollBack ignores the error that follows a commit, whose form depends on the driver.
func (s *Session) rollBack(ctx context.Context) error {
	if err := s.Conn.Rollback(ctx); errors.Is(err, ErrDriverPanic) {
		return err
	}
	return nil
}

func (s *Session) closeAbandoned() {
	<-s.abandoned //nolint:errcheck // its caller has already received a timeout error
	if s.Conn != nil {
		s.Conn.Release()
	}
}

// releaseReservation lets the next session use the reservation, if this one holds it, and reports whether
// conn, which may be nil, has become the reserved connection.
func (s *Session) releaseReservation(conn Conn) (kept bool) {
	return s.holdsReservation && s.store.reservation.release(s.store.pool, conn, s.store.leases.isEmpty)
}

// acquireWriteLock waits until no other call of this store writes to its embedded database, which is fairer
// and faster than polling the file's lock. For a database server it does nothing.
func (s *Store) acquireWriteLock(ctx context.Context) error {
	if s.writeLock == nil {
		return nil
	}
	select {
	case s.writeLock <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *Store) releaseWriteLock() {
	if s.writeLock != nil {
		<-s.writeLock
	}
}
