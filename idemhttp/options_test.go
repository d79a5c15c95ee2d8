package idemhttp_test

import (
	"fmt"
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestOptionalKeyHeaderAndErrorWriterOverrideDefaults(t *testing.T) {
	f := newFixture(t)
	writePlainText := func(w http.ResponseWriter, _ *http.Request, problem idemhttp.Problem) {
		http.Error(w, problem.Detail, problem.Status)
	}
	f.startServer(f.wrapHandler(f.writeCreated,
		idemhttp.OptionalKey(), idemhttp.Header("x-request-key"), idemhttp.ErrorWriter(writePlainText)))
	assertNotReplayed(t, f.post(""), 201)
	assertNotReplayed(t, f.post(""), 201)
	first := f.post("", "X-Request-Key", "a")
	assertReplayed(t, f.post("", "X-Request-Key", "a"), first)

	rejected := f.post("", "X-Request-Key", `""`)
	assert.Equal(t, rejected.status, 400)
	assert.Equal(t, rejected.body, "The X-Request-Key header must contain 1 to 255 characters.\n")
	assert.Equal(t, rejected.header.Get("Stripe-Should-Retry"), "false")
	f.assertRunCount(3)
}

func TestMiddlewarePanicsOnInvalidArgument(t *testing.T) {
	scope := newFixture(t).scope
	for expected, construct := range map[string]func(){
		"scope is nil":           func() { idemhttp.Middleware(nil, readUser) },
		"caller is nil":          func() { idemhttp.Middleware(scope, nil) },
		"ErrorWriter is nil":     func() { idemhttp.Middleware(scope, readUser, idemhttp.ErrorWriter(nil)) },
		`Header option is "a b"`: func() { idemhttp.Middleware(scope, readUser, idemhttp.Header("a b")) },
		"MaxRequestBytes is -1":  func() { idemhttp.Middleware(scope, readUser, idemhttp.MaxRequestBytes(-1)) },
		"MaxResponseBytes is -1": func() { idemhttp.Middleware(scope, readUser, idemhttp.MaxResponseBytes(-1)) },
		"has code 42":            func() { idemhttp.Middleware(scope, readUser, idemhttp.NotDoneStatus(429, 42)) },
	} {
		t.Run(expected, func(t *testing.T) {
			defer func() { assert.Contains(t, fmt.Sprint(recover()), expected) }()
			construct()
		})
	}
}

func TestMaxWaitOptionOverridesScopeAndDefault(t *testing.T) {
	for _, tc := range []struct {
		scopeOptions []idem.Option
		options      []idemhttp.Option
		expectedWait time.Duration
	}{
		{nil, nil, 10 * time.Second},
		{[]idem.Option{idem.MaxWait(time.Second)}, nil, time.Second},
		{[]idem.Option{idem.MaxWait(time.Second)}, []idemhttp.Option{idemhttp.MaxWait(0)}, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, tc.scopeOptions...)
			respondSlowly := func(http.ResponseWriter, *http.Request) { time.Sleep(time.Minute) }
			handler := f.wrapHandler(respondSlowly, tc.options...)
			go callHandler(t.Context(), handler, nil)
			synctest.Wait()
			start := time.Now()
			duplicate := callHandler(t.Context(), handler, nil)
			assertProblem(t, duplicate, 409, "in-progress")
			assert.Equal(t, time.Since(start), tc.expectedWait)
			assert.Equal(t, duplicate.header.Get("Retry-After"), "1")
		})
	}
}

func TestNotDoneStatusReleasesKeyOnlyForListedCodes(t *testing.T) {
	f := newFixture(t)
	f.startServer(f.wrapHandler(f.writeStatusFromKey, idemhttp.NotDoneStatus(401, 429), idemhttp.NotDoneStatus(503)))
	for _, status := range []int{401, 429, 503} {
		assertNotReplayed(t, f.post("a", keyHeader, strconv.Itoa(status)), status)
		assertNotReplayed(t, f.post("b", keyHeader, strconv.Itoa(status)), status)
	}
	f.assertNoRecords()
	first := f.post("", keyHeader, "403")
	assertReplayed(t, f.post("", keyHeader, "403"), first)
	f.assertRunCount(7)
}
