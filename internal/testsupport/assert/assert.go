// Package assert holds the assertions that the tests of all packages share.
//
// [NoError] and [WaitUntil] stop the test, so only the test's own goroutine may call them. The other
// assertions mark the test as failed and continue.
package assert

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"
)

// NoError stops the test unless err is nil.
func NoError(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatalf("unexpected error: %v", err)
	}
}

// ErrorIs fails the test unless err matches expected. A nil expected matches only a nil err.
func ErrorIs(tb testing.TB, err, expected error) {
	tb.Helper()
	if !errors.Is(err, expected) {
		tb.Errorf("got error %v, expected %v", err, expected)
	}
}

// ErrorContains fails the test unless err is not nil and its message contains substring.
func ErrorContains(tb testing.TB, err error, substring string) {
	tb.Helper()
	if err == nil || !strings.Contains(err.Error(), substring) {
		tb.Errorf("got error %v, expected one that contains %q", err, substring)
	}
}

// Equal fails the test unless actual == expected.
func Equal[T comparable](tb testing.TB, actual, expected T) {
	tb.Helper()
	if actual != expected {
		tb.Errorf("got %v, expected %v", actual, expected)
	}
}

// DeepEqual fails the test unless [reflect.DeepEqual] reports that actual equals expected.
func DeepEqual[T any](tb testing.TB, actual, expected T) {
	tb.Helper()
	if !reflect.DeepEqual(actual, expected) {
		tb.Errorf("got %+v, expected %+v", actual, expected)
	}
}

// Contains fails the test unless text contains substring.
func Contains(tb testing.TB, text, substring string) {
	tb.Helper()
	if !strings.Contains(text, substring) {
		tb.Errorf("got %q, expected it to contain %q", text, substring)
	}
}

// Must returns value, and panics if err is not nil. It is for test setup, on any goroutine.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// WaitUntil polls condition until it returns true, and stops the test after one minute. It is for
// state changes that have no event, such as the expiry of a lease in a database server.
func WaitUntil(tb testing.TB, condition func() bool) {
	tb.Helper()
	timeout := time.After(time.Minute)
	ticks := time.Tick(5 * time.Millisecond)
	for !condition() {
		select {
		case <-ticks:
		case <-timeout:
			tb.Fatal("condition is still false after 1m")
		}
	}
}
