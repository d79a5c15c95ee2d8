package idemhttp_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestMiddlewareChecksKeyOnlyForUnsafeMethods(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, f *fixture) {
		f.startServer(f.wrapHandler(f.writeCreated))
		for _, method := range []string{"GET", "HEAD", "OPTIONS", "TRACE", "QUERY"} {
			assertNotReplayed(t, f.send(method, "/", "", "User", ""), 201)
			assertNotReplayed(t, f.send(method, "/", ""), 201)
		}
		for _, method := range []string{"PUT", "DELETE"} {
			assertNotReplayed(t, f.send(method, "/", "", keyHeader, ""), 201)
		}
		for _, method := range []string{"POST", "PATCH"} {
			assertProblem(t, f.send(method, "/", "", keyHeader, ""), 400, "key-missing")
		}
		f.assertNoRecords()
		for _, method := range []string{"POST", "PATCH", "PUT", "DELETE"} {
			first := f.send(method, "/", "x", keyHeader, method)
			assertNotReplayed(t, first, 201)
			assertReplayed(t, f.send(method, "/", "x", keyHeader, `"`+method+`"`), first)
		}
		f.assertRunCount(16)
	})
}

func TestMiddlewareSeparatesKeysByCaller(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, f *fixture) {
		f.startServer(f.wrapHandler(f.writeCreated))
		assertProblem(t, f.post("", "User", ""), 403, "caller-unknown")
		assertProblem(t, f.post("", keyHeader, "a, b"), 400, "key-invalid")
		longName := strings.Repeat("u", 2000)
		key := strings.Repeat("k", 255)
		for _, name := range []string{"ann", "bob", longName[:256], longName + "1", longName + "2"} {
			first := f.post("", "User", name, keyHeader, key)
			assertNotReplayed(t, first, 201)
			assertReplayed(t, f.post("", "User", name, keyHeader, key), first)
		}
		f.assertRunCount(5)
	})
}

// The copy of the file, which is made while a handler runs, has the content that a crash would leave.
func TestMiddlewareReplaysOrReportsDoubtAfterCrash(t *testing.T) {
	originalPath := filepath.Join(t.TempDir(), "original.db")
	copyPath := filepath.Join(t.TempDir(), "copy.db")
	openFixture := func(path string) *fixture {
		f := newFixtureWithDB(t, assert.Must(idem.Open(path)))
		f.startServer(f.wrapHandler(func(w http.ResponseWriter, r *http.Request) {
			data, err := os.ReadFile(originalPath)
			assert.ErrorIs(t, errors.Join(err, os.WriteFile(copyPath, data, 0o600)), nil)
			f.writeCreated(w, r)
		}))
		return f
	}
	original := openFixture(originalPath)
	first := original.post("a")
	assertNotReplayed(t, original.post("b", keyHeader, "interrupted"), 201)

	restarted := openFixture(copyPath)
	assertReplayed(t, restarted.post("a"), first)
	assertProblem(t, restarted.post("b", keyHeader, "interrupted"), 500, "in-doubt")
	restarted.assertRunCount(0)
}

func TestMiddlewareRunsHandlerOnceForConcurrentDuplicates(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, f *fixture) {
		const clientCount = 16
		var arrivals, clients sync.WaitGroup
		arrivals.Add(clientCount)
		wrapped := f.wrapHandler(func(w http.ResponseWriter, r *http.Request) {
			arrivals.Wait()
			f.writeCreated(w, r)
		})
		f.startServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			arrivals.Done()
			wrapped.ServeHTTP(w, r)
		}))
		for range clientCount {
			clients.Go(func() { assert.Equal(t, f.post("x").body, "run 1 of x") })
		}
		clients.Wait()
		f.assertRunCount(1)
	})
}

func TestMiddlewareMountedTwiceRunsHandlerOnce(t *testing.T) {
	for _, outerScopeName := range []string{"api", "other"} {
		t.Run(outerScopeName, func(t *testing.T) {
			f := newFixture(t)
			outer := idemhttp.Middleware(f.db.Scope(outerScopeName, time.Hour), readUser)
			f.startServer(outer(f.wrapHandler(func(w http.ResponseWriter, r *http.Request) {
				if f.runCount.Load() == 1 {
					idemhttp.NotDone(r)
				}
				f.writeCreated(w, r)
			})))
			assertNotReplayed(t, f.post("a"), 201)
			first := f.post("b")
			assertNotReplayed(t, first, 201)
			assertReplayed(t, f.post("b"), first)
			f.assertRunCount(2)
		})
	}
}

func TestOuterRepeatableScopeDoesNotOverrideInnerScope(t *testing.T) {
	f := newFixture(t)
	outer := idemhttp.Middleware(f.db.Scope("all", time.Hour, idem.Repeatable(time.Hour)), readUser)
	f.startServer(outer(f.wrapHandler(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "partially applied", http.StatusInternalServerError)
	})))
	first := f.post("")
	assertReplayed(t, f.post(""), first)
	f.assertRunCount(1)
}

func TestNotDoneOnSubrequestDoesNotReleaseKey(t *testing.T) {
	f := newFixture(t)
	f.startServer(f.wrapHandler(func(w http.ResponseWriter, r *http.Request) {
		idemhttp.NotDone(httptest.NewRequestWithContext(r.Context(), "POST", "/item", nil))
		f.writeCreated(w, r)
	}))
	first := f.post("")
	assertReplayed(t, f.post(""), first)
}

func TestRetryOptionOfScopeDoesNotRerunHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, idem.Retry(idem.RetryPolicy{MaxAttempts: 3}), idem.Repeatable(time.Hour))
		handler := f.wrapHandler(func(w http.ResponseWriter, r *http.Request) {
			if f.runCount.Load() == 1 {
				idemhttp.NotDone(r)
			}
			w.WriteHeader(http.StatusBadGateway)
		})
		for requestCount := range int64(2) {
			assertNotReplayed(t, callHandler(t.Context(), handler, nil), 502)
			f.assertRunCount(requestCount + 1)
		}
	})
}
