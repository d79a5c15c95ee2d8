package idem_test

import (
	"context"
	"errors"
	"iter"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/testsupport/assert"
)

// errInjected is an error with no marker, for an fn or a store that a test makes fail.
var errInjected = errors.New("injected error")

// errNotDone is errInjected with the NotDone marker.
var errNotDone = idem.NotDone(errInjected)

// forEachStore runs test in a synctest bubble, once with a new DB on each embedded store, and then
// closes the DB. The bubble fails the test if a goroutine leaks.
func forEachStore(t *testing.T, test func(*testing.T, *idem.DB)) {
	for _, storeName := range []string{"memory", "bbolt"} {
		t.Run(storeName, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				db := idem.New(idem.NewMemoryStore())
				if storeName == "bbolt" {
					db = assert.Must(idem.Open(newTempPath(t)))
				}
				defer db.Close()
				test(t, db)
			})
		})
	}
}

// newTempPath returns the path of a database file in a new temporary directory.
func newTempPath(t *testing.T) string { return filepath.Join(t.TempDir(), "idem.db") }

// openBoltFile opens path with bbolt, and closes it when the test ends.
func openBoltFile(t *testing.T, path string) *bolt.DB {
	file := assert.Must(bolt.Open(path, 0o600, nil))
	t.Cleanup(func() { file.Close() })
	return file
}

// extractError returns the error of a call that returns a value and an error.
func extractError[T any](_ T, err error) error { return err }

// returnValue returns an fn that succeeds with value.
func returnValue[T any](value T) func(context.Context) (T, error) {
	return func(context.Context) (T, error) { return value, nil }
}

// returnError returns an fn that fails with err.
func returnError(err error) func(context.Context) (int, error) {
	return func(context.Context) (int, error) { return 0, err }
}

// failIfCalled returns an fn that fails the test if it is called.
func failIfCalled(t *testing.T) func(context.Context) (int, error) {
	return func(context.Context) (int, error) {
		t.Helper()
		t.Error("fn was called, expected no call")
		return -1, nil
	}
}

// assertErrorIs is [assert.ErrorIs], and also checks that err matches at most one of ErrNotDone,
// ErrInDoubt and ErrNotSaved.
func assertErrorIs(t *testing.T, err, expected error) {
	t.Helper()
	assert.ErrorIs(t, err, expected)
	matchCount := 0
	for _, outcome := range []error{idem.ErrNotDone, idem.ErrInDoubt, idem.ErrNotSaved} {
		if errors.Is(err, outcome) {
			matchCount++
		}
	}
	if matchCount > 1 {
		t.Errorf("error %v matches %d outcomes, expected at most 1", err, matchCount)
	}
}

// collectRecords returns all records of a listing, and fails the test if it yields an error.
func collectRecords(t *testing.T, listing iter.Seq2[idem.Record, error]) []idem.Record {
	t.Helper()
	var records []idem.Record
	for record, err := range listing {
		assertErrorIs(t, err, nil)
		records = append(records, record)
	}
	return records
}

// startCall runs call on a new goroutine of the synctest bubble, and returns once it has blocked or
// returned. waitForResult blocks until call has returned.
func startCall[T any](call func() (T, error)) (waitForResult func() (T, error)) {
	var value T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		value, err = call()
	}()
	synctest.Wait()
	return func() (T, error) {
		<-done
		return value, err
	}
}

// startBlockedCall starts a Do whose fn blocks until it receives a function on finish, and then
// returns that function's results. waitForResult returns a panic's value as the error.
func startBlockedCall(
	t *testing.T, key idem.Key, opts ...idem.Option,
) (finish chan<- func() (int, error), waitForResult func() (int, error)) {
	finishers := make(chan func() (int, error))
	fn := func(context.Context) (int, error) { return (<-finishers)() }
	return finishers, startCall(func() (_ int, err error) {
		defer func() {
			if panicValue := recover(); panicValue != nil {
				err = panicValue.(error)
			}
		}()
		return idem.Do(t.Context(), key, nil, fn, opts...)
	})
}

// assertFailsWithoutRunning calls Do with a nil fingerprint, and checks that it fails with expected
// and does not call fn.
func assertFailsWithoutRunning(t *testing.T, key idem.Key, expected error, opts ...idem.Option) {
	t.Helper()
	assertErrorIs(t, extractError(idem.Do(t.Context(), key, nil, failIfCalled(t), opts...)), expected)
}

// assertReplays calls Do with a nil fingerprint, and checks that it returns expected and does not
// call fn.
func assertReplays(t *testing.T, key idem.Key, expected int) {
	t.Helper()
	actual, err := idem.Do(t.Context(), key, nil, failIfCalled(t))
	assertErrorIs(t, err, nil)
	assert.Equal(t, actual, expected)
}

// newKeyOnStore returns a key, with a retention of one hour, of a new DB on store.
func newKeyOnStore(store idem.Store, opts ...idem.Option) idem.Key {
	return idem.New(store).Scope("s", time.Hour, opts...).Key("k")
}

// A hookedStore calls its non-nil hooks in place of Get and after each successful Swap, and returns
// their errors.
type hookedStore struct {
	idem.Store
	onGet     func() error
	afterSwap func() error
}

func (s *hookedStore) Get(ctx context.Context, key string) (driver.Entry, error) {
	if s.onGet != nil {
		return driver.Entry{}, s.onGet()
	}
	return s.Store.Get(ctx, key)
}

func (s *hookedStore) Swap(ctx context.Context, writes ...driver.Write) error {
	if err := s.Store.Swap(ctx, writes...); err != nil || s.afterSwap == nil {
		return err
	}
	return s.afterSwap()
}
