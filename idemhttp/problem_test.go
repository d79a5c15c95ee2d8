package idemhttp_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestStoreFailureIsRetryableAndHidesCause(t *testing.T) {
	expectLog(t, "sent but not saved")
	f, store := newFaultyFixture(t)
	f.startServer(f.wrapHandler(func(w http.ResponseWriter, r *http.Request) {
		store.failWrites(errors.New("secret disk failure"))
		f.writeCreated(w, r)
	}))
	assert.Equal(t, f.post("a").body, "run 1 of a")

	rejected := f.post("", keyHeader, "other")
	assertProblem(t, rejected, 503, "unavailable")
	assertNoSecret(t, rejected)
	assert.Equal(t, rejected.header.Get("Retry-After"), "1")

	store.failWrites(nil)
	assertProblem(t, f.post("a"), 500, "in-doubt")
	f.assertRunCount(1)
}

func TestCorruptStoreIsNotRetryable(t *testing.T) {
	expectLog(t, "corrupt")
	f, store := newFaultyFixture(t)
	store.failWrites(driver.ErrCorrupt)
	assertProblemRetryable(t, callHandler(t.Context(), f.wrapHandler(f.writeCreated), nil), 503, "unavailable", false)
}

// A retry reaches the restarted process or another one.
func TestClosedDBIsRetryable(t *testing.T) {
	expectLog(t, "closed")
	f := newFixture(t)
	assert.NoError(t, f.db.Close())
	assertProblem(t, callHandler(t.Context(), f.wrapHandler(f.writeCreated), nil), 503, "unavailable")
}

func TestProblemStoredByOuterMiddlewareIsNotRetryable(t *testing.T) {
	expectLog(t, "disk failure")
	f, store := newFaultyFixture(t)
	store.failWrites(errors.New("disk failure"))
	outer := idemhttp.Middleware(newFixture(t).db.Scope("outer", time.Hour), readUser)
	handler := outer(f.wrapHandler(f.writeCreated))
	first := callHandler(t.Context(), handler, nil)
	assertProblemRetryable(t, first, 503, "unavailable", false)
	assertReplayed(t, callHandler(t.Context(), handler, nil), first)
}

func TestKeyInDoubtIsNotRetryableAfterRepeatWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, idem.Repeatable(time.Minute))
		handler := f.wrapHandler(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
		assertNotReplayed(t, callHandler(t.Context(), handler, nil), 502)
		time.Sleep(2 * time.Minute)
		assertProblem(t, callHandler(t.Context(), handler, nil), 500, "in-doubt")
	})
}

func TestKeyResolvedAsFailedHidesStoredError(t *testing.T) {
	f := newInDoubtFixture(t)
	assert.NoError(t, idem.Resolve(t.Context(), f.lookupRecord(), "", idem.Final("secret", errors.New("secret"))))
	retry := f.post("")
	assertProblem(t, retry, 500, "failed")
	assertNoSecret(t, retry)
}

func TestInvalidScopeIsMisconfigured(t *testing.T) {
	expectLog(t, "retention of scope")
	f := newFixture(t)
	f.scope = f.db.Scope("api", 0)
	f.startServer(f.wrapHandler(f.writeCreated))
	assertProblem(t, f.post(""), 500, "misconfigured")
	f.assertRunCount(0)
}

func TestScopeWithReconcileIsMisconfigured(t *testing.T) {
	expectLog(t, "lookup of Reconcile")
	f := newFixture(t, idem.Reconcile(time.Minute, func(context.Context) (string, error) { return "found", nil }))
	assertProblem(t, callHandler(t.Context(), f.wrapHandler(f.writeCreated), nil), 500, "misconfigured")
	f.assertRunCount(0)
}
