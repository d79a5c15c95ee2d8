package idemhttp_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testsupport/assert"
)

// A statusWriter is a typical wrapper of logging middleware. It has no Unwrap method.
type statusWriter struct {
	http.ResponseWriter
	status int
}

func (w *statusWriter) WriteHeader(status int) {
	w.status = status
	w.ResponseWriter.WriteHeader(status)
}

func (w *statusWriter) Status() int { return w.status }

func TestImplicitOKOfPlainHandlerIsStored(t *testing.T) {
	for name, wrapOuter := range map[string]func(http.Handler) http.Handler{
		"no outer middleware": func(next http.Handler) http.Handler { return next },
		"TimeoutHandler":      func(next http.Handler) http.Handler { return http.TimeoutHandler(next, time.Hour, "") },
		"writer wrapper": func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				next.ServeHTTP(&statusWriter{ResponseWriter: w}, r)
			})
		},
		"outer middleware that sets a status afterwards": func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				next.ServeHTTP(w, r)
				w.WriteHeader(http.StatusPaymentRequired)
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			forEachProtocol(t, func(t *testing.T, f *fixture) {
				f.startServer(wrapOuter(f.wrapHandler(writeNothing)))
				assertNotReplayed(t, f.post(""), 200)
				assertReplayed(t, f.post(""), result{status: 200})
				f.assertRunCount(1)
			})
		})
	}
}

func TestImplicitOKIsStoredWithResponseRecorder(t *testing.T) {
	handler := newFixture(t).wrapHandler(writeNothing)
	assertNotReplayed(t, callHandler(t.Context(), handler, nil), 200)
	assertReplayed(t, callHandler(t.Context(), handler, nil), result{status: 200})
}

func TestImplicitOKIsStoredWithResponseRecorderInWrapperWithoutUnwrap(t *testing.T) {
	wrapped := newFixture(t).wrapHandler(writeNothing)
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		wrapped.ServeHTTP(&statusWriter{ResponseWriter: struct{ http.ResponseWriter }{w}}, r)
	})
	assertNotReplayed(t, callHandler(t.Context(), handler, nil), 200)
	assertReplayed(t, callHandler(t.Context(), handler, nil), result{status: 200})
}

func TestTimeoutWithoutResponseLeavesKeyInDoubt(t *testing.T) {
	for expectedStatus, wrapOuter := range map[int]func(http.Handler) http.Handler{
		503: func(next http.Handler) http.Handler { return http.TimeoutHandler(next, time.Second, "") },
		504: func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				ctx, cancel := context.WithTimeout(r.Context(), time.Second)
				defer cancel()
				next.ServeHTTP(w, r.WithContext(ctx))
				if ctx.Err() != nil {
					w.WriteHeader(http.StatusGatewayTimeout)
				}
			})
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			expectLog(t, "its context had ended")
			f := newFixture(t)
			handler := wrapOuter(f.wrapHandler(func(_ http.ResponseWriter, r *http.Request) {
				<-r.Context().Done()
				time.Sleep(time.Millisecond) // TimeoutHandler chooses at random if the handler has already returned
			}))
			assertNotReplayed(t, callHandler(t.Context(), handler, nil), expectedStatus)
			assertProblem(t, callHandler(t.Context(), handler, nil), 500, "in-doubt")
			f.assertRunCount(1)
		})
	}
}

// A lateTimerContext ends a millisecond after the deadline that it reports, as if its timer had been delayed.
type lateTimerContext struct{ context.Context }

func (c lateTimerContext) Deadline() (time.Time, bool) {
	deadline, ok := c.Context.Deadline()
	return deadline.Add(-time.Millisecond), ok
}

func TestOuterContextHasEndedWhenTimedOutHandlerReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		expectLog(t, "its context had ended")
		handler := newFixture(t).wrapHandler(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		callHandler(lateTimerContext{ctx}, handler, nil)
		assert.ErrorIs(t, ctx.Err(), context.DeadlineExceeded)
	})
}

func TestClaimLossWithoutResponseLeavesKeyInDoubt(t *testing.T) {
	expectLog(t, "context canceled")
	f, store := newFaultyFixture(t)
	handler := f.wrapHandler(func(_ http.ResponseWriter, r *http.Request) {
		store.loseClaim()
		<-r.Context().Done()
	})
	callHandler(t.Context(), handler, nil)
	assertProblem(t, callHandler(t.Context(), handler, nil), 500, "in-doubt")
}

// newErrorAdapter imitates a framework that writes a handler's error after all middleware has returned.
func (f *fixture) newErrorAdapter(handler func(*http.Request) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var err error
		f.wrapHandler(func(_ http.ResponseWriter, r *http.Request) { err = handler(r) }).ServeHTTP(w, r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusPaymentRequired)
		}
	})
}

func TestErrorWrittenAfterMiddlewareLeavesKeyInDoubt(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, f *fixture) {
		expectLog(t, "http.md#frameworks")
		f.startServer(f.newErrorAdapter(func(*http.Request) error { return errors.New("declined") }))
		assertNotReplayed(t, f.post(""), 402)
		assertProblem(t, f.post(""), 500, "in-doubt")
		f.assertRunCount(1)
	})
}

func TestNotDoneReleasesKeyWhenErrorIsWrittenAfterMiddleware(t *testing.T) {
	f := newFixture(t)
	f.startServer(f.newErrorAdapter(func(r *http.Request) error {
		idemhttp.NotDone(r)
		return errors.New("declined")
	}))
	assertNotReplayed(t, f.post(""), 402)
	f.assertNoRecords()
}

func TestStatusWrittenPastMiddlewareLeavesKeyInDoubt(t *testing.T) {
	expectLog(t, "past the middleware")
	type outerWriterKey struct{}
	f := newFixture(t)
	wrapped := f.wrapHandler(func(w http.ResponseWriter, r *http.Request) {
		r.Context().Value(outerWriterKey{}).(http.ResponseWriter).WriteHeader(http.StatusPaymentRequired)
		fmt.Fprint(w, "declined")
	})
	f.startServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		outer := &statusWriter{ResponseWriter: w}
		wrapped.ServeHTTP(outer, r.WithContext(context.WithValue(r.Context(), outerWriterKey{}, outer)))
	}))
	first := f.post("")
	assertNotReplayed(t, first, 402)
	assert.Equal(t, first.body, "declined")
	assertProblem(t, f.post(""), 500, "in-doubt")
}

func TestMissingResponseOnOtherServerLeavesKeyInDoubt(t *testing.T) {
	expectLog(t, "http.md#frameworks")
	f := newFixture(t)
	r := httptest.NewRequest(http.MethodPost, "/", nil)
	r.Header = http.Header{"User": {"ann"}, keyHeader: {"k"}}
	f.wrapHandler(writeNothing).ServeHTTP(discardWriter{}, r)
	assert.Equal(t, f.lookupRecord().State, idem.InDoubt)
}
