package idemhttp_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testsupport/assert"
)

// writeStatusFromKey is a handler that responds with the status that the request's key names.
func (f *fixture) writeStatusFromKey(w http.ResponseWriter, r *http.Request) {
	w.WriteHeader(assert.Must(strconv.Atoi(r.Header.Get(keyHeader))))
	fmt.Fprint(w, "run ", f.runCount.Load())
}

func TestMiddlewareStoresEveryStatus(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, f *fixture) {
		f.startServer(f.wrapHandler(f.writeStatusFromKey))
		statuses := []int{200, 204, 304, 400, 401, 402, 403, 404, 408, 409, 422, 425, 429, 500, 503}
		for _, status := range statuses {
			first := f.post("", keyHeader, strconv.Itoa(status))
			assertNotReplayed(t, first, status)
			assertReplayed(t, f.post("", keyHeader, strconv.Itoa(status)), first)
		}
		f.assertRunCount(int64(len(statuses)))
	})
}

func TestNotDoneReleasesKeyForCorrectedRequest(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, f *fixture) {
		f.startServer(f.wrapHandler(func(w http.ResponseWriter, r *http.Request) {
			idemhttp.NotDone(r)
			f.writeStatusFromKey(w, r)
		}))
		assertNotReplayed(t, f.post("a", keyHeader, "402"), 402)
		assertNotReplayed(t, f.post("b", keyHeader, "402"), 402)
		f.assertNoRecords()
	})
}

func TestRepeatableScopeRerunsHandlerAfter5xx(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, f *fixture) {
		f.scope = f.db.Scope("api", time.Hour, idem.Repeatable(time.Hour))
		statuses := []int{502, 429, 201}
		f.startServer(f.wrapHandler(func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(statuses[f.runCount.Load()-1])
			fmt.Fprint(w, idem.Token(r.Context()))
		}, idemhttp.NotDoneStatus(429)))
		failed := f.post("a")
		assertNotReplayed(t, failed, 502)
		assertProblem(t, f.post("b"), 422, "key-reused")
		assertNotReplayed(t, f.post("a"), 429)
		succeeded := f.post("a")
		assertNotReplayed(t, succeeded, 201)
		assertReplayed(t, f.post("a"), succeeded)
		if succeeded.body == "" || succeeded.body != failed.body {
			t.Errorf("got tokens %q and %q, expected one non-empty token", failed.body, succeeded.body)
		}
	})
}

func TestHandlerPanicLeavesKeyInDoubt(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, f *fixture) {
		wrapped := f.wrapHandler(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Length", "3")
			fmt.Fprint(w, "pa")
			if r.Header.Get(keyHeader) == "abort" {
				panic(http.ErrAbortHandler)
			}
			panic("secret")
		})
		f.startServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer func() {
				if value := recover(); value == "secret" {
					w.WriteHeader(http.StatusTeapot)
					fmt.Fprint(w, "recovered")
				} else if value != nil {
					panic(value)
				}
			}()
			wrapped.ServeHTTP(w, r)
		}))
		first := f.send("POST", "/pay?secret", "")
		assert.Equal(t, first.status, http.StatusTeapot)
		assert.Equal(t, first.body, "recovered")
		retry := f.send("POST", "/pay?secret", "")
		assertProblem(t, retry, 500, "in-doubt")
		assertNoSecret(t, retry)
		assert.Equal(t, f.lookupRecord().Note, "POST /pay")

		if aborted := f.post("", keyHeader, "abort"); aborted.err == nil {
			t.Errorf("got %v, expected an aborted response", aborted)
		}
		assertProblem(t, f.post("", keyHeader, "abort"), 500, "in-doubt")
		f.assertRunCount(2)
	})
}

func TestClientDisconnectDoesNotCancelHandler(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, f *fixture) {
		ctx, disconnect := context.WithCancel(t.Context())
		disconnected := make(chan struct{})
		body := strings.Repeat("x", 1<<20)
		wrapped := f.wrapHandler(func(w http.ResponseWriter, r *http.Request) {
			disconnect()
			<-disconnected
			_, err := fmt.Fprint(w, body)
			assert.ErrorIs(t, err, nil)
			assert.ErrorIs(t, r.Context().Err(), nil)
		})
		f.startServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if f.runCount.Load() == 0 {
				context.AfterFunc(r.Context(), func() { close(disconnected) })
			}
			wrapped.ServeHTTP(w, r)
		}))
		f.sendRequest(f.newRequest("POST", "/", "a").WithContext(ctx))
		assertReplayed(t, f.post("a"), result{status: 200, body: body})
		f.assertRunCount(1)
	})
}

func TestHandlerContextEndsAtDeadlineOrClaimLoss(t *testing.T) {
	for _, expected := range []error{context.DeadlineExceeded, context.Canceled} {
		synctest.Test(t, func(t *testing.T) {
			f, store := newFaultyFixture(t)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			handler := f.wrapHandler(func(w http.ResponseWriter, r *http.Request) {
				if errors.Is(expected, context.Canceled) {
					store.loseClaim()
				}
				<-r.Context().Done()
				fmt.Fprint(w, r.Context().Err())
			})
			assert.Equal(t, callHandler(ctx, handler, nil).body, expected.Error())
		})
	}
}

func TestMiddlewareRemovesTemporaryUploadFiles(t *testing.T) {
	directory := t.TempDir()
	t.Setenv("TMPDIR", directory)
	f := newFixture(t)
	f.startServer(f.wrapHandler(func(_ http.ResponseWriter, r *http.Request) { _ = r.ParseMultipartForm(1) }))
	assertNotReplayed(t, f.post(buildMultipart("X", "file=abc"), "Content-Type", multipartTypeX), 200)
	assert.Equal(t, len(assert.Must(os.ReadDir(directory))), 0)
}
