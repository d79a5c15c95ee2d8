package sqlcore

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/idem/idem/driver"
)

// ErrLockTimeout reports that a whole batch failed, because one of its writes waited too long for a lock.
var ErrLockTimeout = errors.New("batch timed out waiting for a lock")

var (
	errBusy         = errors.New("database is locked")
	errQueryTimeout = errors.New("query timed out")
)

// An ErrorClass states what an error means for a retry.
type ErrorClass int

// The classes of errors.
const (
	ClassOther              ErrorClass = iota // not retried
	ClassBusy                                 // nothing changed, and another transaction has to finish first
	ClassConnection                           // the connection was lost, possibly after the server committed
	ClassTooManyConnections                   // the server rejected a new connection
	ClassUnavailable                          // not retried at once, but may clear by itself, like a full disk
	ClassPermanent                            // needs an operator, like a missing table or privilege
	ClassCorrupt                              // the database file is corrupt
)

// isRetried reports whether [Store.retry] repeats an attempt after an error of this class.
func (c ErrorClass) isRetried() bool {
	return c == ClassBusy || c == ClassConnection || c == ClassTooManyConnections
}

func (s *Store) classify(err error) ErrorClass {
	_, isConfigError := errors.AsType[*ConfigError](err)
	switch {
	case err == nil, errors.Is(err, driver.ErrConflict):
		return ClassOther
	case errors.Is(err, errBusy):
		return ClassBusy
	case errors.Is(err, errQueryTimeout):
		return ClassConnection
	case errors.Is(err, ErrDriverPanic):
		return ClassUnavailable
	case isConfigError, strings.Contains(err.Error(), "sql: database is closed"): // database/sql exports no sentinel
		return ClassPermanent
	}
	return s.dialect.Classify(err)
}

// wrapError returns err, which may be nil, as the contract of [driver.Store] requires for a call with ctx.
func (s *Store) wrapError(ctx context.Context, err error) error {
	if err == nil || errors.Is(err, ctx.Err()) {
		return err
	}
	return s.addDriverError(err)
}

// addDriverError adds the error of package driver that corresponds to the class of err, and the dialect's hint.
func (s *Store) addDriverError(err error) error {
	if hint := s.dialect.FindHint(err); hint != "" {
		err = fmt.Errorf("%w; %s", err, hint)
	}
	switch s.classify(err) {
	case ClassConnection, ClassTooManyConnections, ClassUnavailable:
		return fmt.Errorf("%w: %w", driver.ErrUnavailable, hideContextError(err))
	case ClassPermanent:
		return fmt.Errorf("%w: %w", driver.ErrPermanent, err)
	case ClassCorrupt:
		return fmt.Errorf("%w: %w: %w", driver.ErrPermanent, driver.ErrCorrupt, err)
	}
	return err
}

// newUnconfirmedError returns the error of a write that failed with err, and may have been committed.
func (s *Store) newUnconfirmedError(err error) error {
	return fmt.Errorf("write was not confirmed: %w", hideContextError(s.addDriverError(err)))
}

// hideContextError returns an error with the text of err that does not match a context's error. To the
// caller of a store, a context's error means that its own context ended and that nothing was changed.
func hideContextError(err error) error {
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return errors.New(err.Error())
	}
	return err
}
