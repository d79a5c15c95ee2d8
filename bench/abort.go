package main

import (
	"errors"
	"fmt"
)

// An abort is the panic value that ends a benchmark after an error. The must functions raise it, and
// recoverAbort converts it back to an error.
type abort struct{ err error }

func mustSucceed(err error) {
	if err != nil {
		panic(abort{err})
	}
}

func must[T any](value T, err error) T {
	mustSucceed(err)
	return value
}

func mustEqual[T comparable](description string, actual, expected T) {
	if actual != expected {
		mustSucceed(fmt.Errorf("%s: got %v, expected %v", description, actual, expected))
	}
}

// recoverAbort must be deferred. It joins the error of an abort to *err, and lets other panics continue.
func recoverAbort(err *error) {
	switch recovered := recover().(type) {
	case nil:
	case abort:
		*err = errors.Join(*err, recovered.err)
	default:
		panic(recovered)
	}
}
