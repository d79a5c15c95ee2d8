package main

import (
	"errors"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestResolveStoresAndCorrectsManualResult(t *testing.T) {
	f := newFixture(t)
	f.run(0, "A retry gets this result", "resolve", "-done", "7", f.path, "mail/ann")
	_, err := f.retry("ann")
	assert.ErrorIs(t, err, idem.ErrResultType)

	f.run(0, "Resolved mail/ann", "resolve", f.path, "mail/ann", "-done", `"7"`)
	f.run(0, `"typed":true`, "show", f.path, "mail/ann", "-json")
	f.assertRetryResult("ann", "7")
}

func TestResolveContinuesAfterRejectedKeys(t *testing.T) {
	f := newFixture(t)
	f.run(0, "Resolved mail/ann", "resolve", f.path, "mail/ann", "-done", `"7"`)
	f.run(1, "not resolved: 2 of 3", "resolve", f.path, "-not-done", "mail/ann", "mail/sent", "mail/bob")
	f.assertRetryResult("ann", "7")
	f.assertRetryResult("sent", "queued as 4F2A")
	f.assertRetryResult("bob", "ran again")
}

func TestResolveStoresFailure(t *testing.T) {
	f := newFixture(t)
	f.run(0, "A retry gets this failure",
		"resolve", f.path, "mail/ann", "-failed", "bounced", "-message", "no such user")
	_, err := f.retry("ann")
	assert.DeepEqual[error](t, err, &idem.FinalError{Code: "bounced", Message: "no such user"})
}

func TestResolveReplacesOrRemovesUnreadableRecord(t *testing.T) {
	for expectedResult, flag := range map[string]string{"queued": `-done="queued"`, "ran again": "-not-done"} {
		forEachUnreadableCause(t, func(f fixture, expectedCause string) {
			output := f.run(0, expectedCause, "resolve", f.path, "mail/broken", flag)
			assert.Contains(f, output, "Resolved mail/broken")
			f.run(0, "", "list", f.path)
			f.run(0, "OK", "check", f.path)
			f.assertRetryResult("broken", expectedResult)
		})
	}
}

func TestResolveRejectsResultOfWrongType(t *testing.T) {
	f := newEmptyFixture(t)
	f.withDB(func(db *idem.DB, _ *bolt.DB) {
		key := db.Scope("mail", idem.Forever).Key("ann")
		_, _ = idem.Do(t.Context(), key, nil, returning("", errors.New("timeout")))
	})
	f.run(1, "cannot decode", "resolve", f.path, "mail/ann", "-done", "7")
	_, err := f.retry("ann")
	assert.ErrorIs(t, err, idem.ErrInDoubt)
}
