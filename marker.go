package idem

import "errors"

// NotDone marks err, for fn to return, as a guarantee that nothing at all has happened. The key is
// released, and a retry runs fn. NotDone(nil) is nil.
//
// A marker is found through %w, and the outermost one wins. A marker is ignored if it is joined with an
// error that lacks the same marker, and NotDone is ignored around [ErrInDoubt] and [ErrNotSaved]. An error
// that idem returned is never a marker, so an inner call cannot release or complete an outer key.
func NotDone(err error) error {
	if err == nil {
		return nil
	}
	return &notDoneMarker{err}
}

// Final marks err, for fn to return, as the key's outcome: this call and every retry get a [*FinalError]
// with code and the text of fn's error. [errors.Is] matches by code, so the result of Final can serve as a
// sentinel. Final(code, nil) is nil. The marker is found in the same way as that of [NotDone].
func Final(code string, err error) error {
	if err == nil {
		return nil
	}
	return &finalMarker{truncateText(code), err}
}

type notDoneMarker struct{ err error }

func (m *notDoneMarker) Error() string        { return m.err.Error() }
func (m *notDoneMarker) Unwrap() error        { return m.err }
func (m *notDoneMarker) Is(target error) bool { return target == ErrNotDone && m.isValid() }

// isValid reports whether the marked error is consistent with the claim that nothing happened.
func (m *notDoneMarker) isValid() bool {
	return !errors.Is(m.err, ErrInDoubt) && !errors.Is(m.err, ErrNotSaved)
}

type finalMarker struct {
	code string
	err  error
}

func (m *finalMarker) Error() string        { return m.err.Error() }
func (m *finalMarker) Unwrap() error        { return m.err }
func (m *finalMarker) Is(target error) bool { return (&FinalError{Code: m.code}).Is(target) }

func (m *finalMarker) As(target any) bool {
	final, ok := target.(**FinalError)
	if ok {
		*final = &FinalError{Code: m.code, Message: m.Error()}
	}
	return ok
}

// findMarker returns the state that the markers in err select: Failed with its code, absent, or else
// InDoubt. For the body of a flow, the FinalErrors that steps returned count as markers too.
func findMarker(err error, steps *Steps) (state State, code string) {
	switch err := err.(type) { //nolint:errorlint // this function is the traversal of the error tree
	case *notDoneMarker:
		if err.isValid() {
			return absent, ""
		}
	case *finalMarker:
		return Failed, err.code
	case *FinalError:
		if steps != nil && steps.hasReturned(err) {
			return Failed, err.Code
		}
	case interface{ Unwrap() error }:
		return findMarker(err.Unwrap(), steps)
	case interface{ Unwrap() []error }:
		return findCommonMarker(err.Unwrap(), steps)
	}
	return InDoubt, ""
}

// findCommonMarker returns the marker of errs[0] if all of errs select the same state, and else InDoubt.
func findCommonMarker(errs []error, steps *Steps) (state State, code string) {
	if len(errs) == 0 {
		return InDoubt, ""
	}
	state, code = findMarker(errs[0], steps)
	for _, err := range errs[1:] {
		if otherState, _ := findMarker(err, steps); otherState != state {
			return InDoubt, ""
		}
	}
	return state, code
}
