package idem

import (
	"errors"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/boltstore"
)

// These errors describe a call that ran fn, or found an earlier attempt, and has no stored outcome. An
// error matches at most one of the three, even if it wraps the error of another call.
var (
	// ErrNotDone means that nothing happened and the key was released, so a retry runs fn.
	ErrNotDone = errors.New("idem: not done")

	// ErrInDoubt means that the effect may have happened, so fn is not run again. Use [Resolve] or
	// [Repeatable] to continue.
	ErrInDoubt = errors.New("idem: in doubt")

	// ErrNotSaved means that fn ran but its outcome could not be stored. It is returned with fn's value.
	// A retry gets either that outcome or [ErrInDoubt].
	ErrNotSaved = errors.New("idem: not saved")
)

// These errors describe a call that was rejected: it changed nothing, and fn did not run. Test for the
// three errors above first, because they wrap fn's error, which may match any of these.
var (
	// ErrMismatch means that the key is in use for another request.
	ErrMismatch = errors.New("idem: mismatch")

	// ErrInProgress means that another call was still running when [MaxWait] elapsed, or that a flow's
	// body returned before one of its steps.
	ErrInProgress = errors.New("idem: in progress")

	// ErrResultType means that the effect is done, but its stored result does not fit the type that this
	// call requests.
	ErrResultType = errors.New("idem: result does not fit")

	// ErrInvalid means that an argument is invalid, such as an empty key.
	ErrInvalid = errors.New("idem: invalid")

	// ErrNotFound means that the key has no record, or only an expired one.
	ErrNotFound = errors.New("idem: not found")

	// ErrStale means that the record changed after it was read, or that another caller has taken over a
	// step's flow.
	ErrStale = errors.New("idem: stale")

	// ErrClosed means that [DB.Close] has been called.
	ErrClosed = errors.New("idem: closed")

	// ErrLocked means that another process has the bbolt file open.
	ErrLocked = boltstore.ErrLocked

	// ErrCorrupt means that the store is corrupt, or is not a database at all.
	ErrCorrupt = driver.ErrCorrupt
)

// A FinalError is a failure that was stored as a key's outcome; see [Final]. The first call and every
// retry get an equal one.
type FinalError struct {
	Code    string // as given to Final
	Message string // the whole text of fn's error, truncated to 4 KiB
}

// Error returns the message.
func (e *FinalError) Error() string { return e.Message }

// Is matches another FinalError, or an error made by [Final], that has the same code.
func (e *FinalError) Is(target error) bool {
	switch target := target.(type) {
	case *FinalError:
		return target != nil && target.Code == e.Code
	case *finalMarker:
		return target.code == e.Code
	}
	return false
}

// isFinalError reports whether err, which a call has returned, is a stored failure.
func isFinalError(err error) bool {
	_, isFinal := errors.AsType[*FinalError](err)
	return isFinal
}
