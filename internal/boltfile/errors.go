package boltfile

import (
	"errors"
	"fmt"

	"github.com/idem/idem/driver"
)

var (
	// ErrLocked reports that another process holds the file's lock.
	ErrLocked = errors.New("another process has the file open")

	// ErrNoData reports that nothing was ever committed to the file.
	ErrNoData = errors.New("the file contains no idem records")
)

// A CorruptionError is a [driver.ErrCorrupt] in a bbolt file.
type CorruptionError struct {
	Detail string // what is corrupt
	Advice string // what to do about it
}

// NewCorruptionError returns a [CorruptionError] with a formatted Detail and the default Advice.
func NewCorruptionError(format string, args ...any) error {
	return &CorruptionError{fmt.Sprintf(format, args...), "run `idem check` on the file, and restore a backup"}
}

func (e *CorruptionError) Error() string {
	return fmt.Sprintf("%v: %s; %s", driver.ErrCorrupt, e.Detail, e.Advice)
}

func (*CorruptionError) Unwrap() error { return driver.ErrCorrupt }

// Describe returns the Detail of the [CorruptionError] in err, or else the message of err.
func Describe(err error) string {
	if corruption, ok := errors.AsType[*CorruptionError](err); ok {
		return corruption.Detail
	}
	return err.Error()
}

// The ways in which one page can be invalid.
var (
	errOutOfRange    = errors.New("page number is out of range")
	errMalformed     = errors.New("page is malformed")
	errOverflowCount = errors.New("overflow count does not match the page's contents")
	errBucketHeader  = errors.New("bucket header is malformed")
	errKeyOrder      = errors.New("keys are out of order")
	errUsedTwice     = errors.New("page is referenced twice")
	errTooDeep       = fmt.Errorf("page is nested more than %d levels deep", maxDepth)
)
