package typeinfo

import (
	"errors"
	"fmt"
	"strings"
)

// maxPathSegments is the number of path segments that an error message shows.
const maxPathSegments = 12

// A pathError is a message, or one segment of the path to the value that the message is about.
// It is immutable, because a Cache returns the same error to every caller.
type pathError struct {
	text  string
	inner error // nil if text is the message
}

// NewPathError returns an error whose message reads as the predicate of a path, such as "is unexported".
func NewPathError(format string, args ...any) error {
	return &pathError{text: " " + fmt.Sprintf(format, args...)}
}

// PrependPath adds segment to the start of err's path. It returns nil if err is nil.
func PrependPath(segment string, err error) error {
	if err == nil {
		return nil
	}
	return &pathError{segment, err}
}

// PrependIndex adds the index of a slice or array element to the start of err's path.
func PrependIndex(index int, err error) error {
	return PrependPath(fmt.Sprintf("[%d]", index), err)
}

func (e *pathError) Unwrap() error { return e.inner }

func (e *pathError) Error() string {
	var path strings.Builder
	for segmentCount := 0; e.inner != nil; segmentCount++ {
		if segmentCount < maxPathSegments {
			path.WriteString(e.text)
		} else if segmentCount == maxPathSegments {
			path.WriteString("...")
		}
		next, ok := errors.AsType[*pathError](e.inner)
		if !ok {
			return path.String() + ": " + e.inner.Error()
		}
		e = next
	}
	return path.String() + e.text
}
