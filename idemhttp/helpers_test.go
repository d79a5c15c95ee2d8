package idemhttp_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testsupport/assert"
)

const (
	keyHeader = "Idempotency-Key"
	jsonType  = "application/json"
	formType  = "application/x-www-form-urlencoded"
)

// A fixture is a real HTTP server, and a scope on a new store for its middleware.
type fixture struct {
	t        *testing.T
	useHTTP2 bool
	db       *idem.DB
	scope    *idem.Scope
	server   *httptest.Server
	runCount atomic.Int64 // the number of times that the handler has run
}

func newFixture(t *testing.T, scopeOptions ...idem.Option) *fixture {
	return newFixtureWithDB(t, idem.New(idem.NewMemoryStore()), scopeOptions...)
}

func newFixtureWithDB(t *testing.T, db *idem.DB, scopeOptions ...idem.Option) *fixture {
	t.Cleanup(func() { db.Close() })
	return &fixture{t: t, db: db, scope: db.Scope("api", time.Hour, scopeOptions...)}
}

// forEachProtocol runs test over HTTP/1.1 and over HTTP/2.
func forEachProtocol(t *testing.T, test func(*testing.T, *fixture)) {
	for _, protocol := range []string{"HTTP1", "HTTP2"} {
		t.Run(protocol, func(t *testing.T) {
			f := newFixture(t)
			f.useHTTP2 = protocol == "HTTP2"
			test(t, f)
		})
	}
}

func readUser(r *http.Request) string { return r.Header.Get("User") }

// wrapHandler wraps handler in the middleware, and counts its runs.
func (f *fixture) wrapHandler(handler http.HandlerFunc, opts ...idemhttp.Option) http.Handler {
	middleware := idemhttp.Middleware(f.scope, readUser, opts...)
	return middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.runCount.Add(1)
		handler(w, r)
	}))
}

func (f *fixture) startServer(handler http.Handler) {
	f.server = httptest.NewUnstartedServer(handler)
	f.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	f.server.EnableHTTP2 = f.useHTTP2
	if f.useHTTP2 {
		f.server.StartTLS()
	} else {
		f.server.Start()
	}
	f.server.Client().Transport.(*http.Transport).DisableCompression = true
	f.t.Cleanup(f.server.Close)
}

// writeCreated is a handler whose 201 response differs on every run.
func (f *fixture) writeCreated(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.WriteHeader(http.StatusCreated)
	fmt.Fprintf(w, "run %d of %s", f.runCount.Load(), body)
}

func writeNothing(http.ResponseWriter, *http.Request) {}

// newRequest returns a request from user "ann" with key "k". headerPairs holds names and values that
// override the header; an empty value removes the field.
func (f *fixture) newRequest(method, target, body string, headerPairs ...string) *http.Request {
	req := assert.Must(http.NewRequestWithContext(f.t.Context(), method, f.server.URL+target, strings.NewReader(body)))
	req.Header = http.Header{"User": {"ann"}, keyHeader: {"k"}}
	for pair := range slices.Chunk(headerPairs, 2) {
		if pair[1] == "" {
			req.Header.Del(pair[0])
		} else {
			req.Header.Set(pair[0], pair[1])
		}
	}
	return req
}

// A result is a response that has been read, or the error of its request.
type result struct {
	status  int
	header  http.Header
	trailer http.Header
	body    string
	err     error
}

func (r result) String() string {
	return fmt.Sprintf("status %d, header %q, trailer %q, body %.600q, error %v",
		r.status, r.header, r.trailer, r.body, r.err)
}

func (r result) isReplay() bool { return r.header.Get("Idempotent-Replayed") == "true" }

func (f *fixture) sendRequest(req *http.Request) result {
	resp, err := idemhttp.Send(f.server.Client(), req)
	if err != nil {
		return result{err: err}
	}
	defer resp.Body.Close()
	assert.Equal(f.t, resp.ProtoMajor == 2, f.useHTTP2)
	body, err := io.ReadAll(resp.Body)
	return result{resp.StatusCode, resp.Header, resp.Trailer, string(body), err}
}

func (f *fixture) send(method, target, body string, headerPairs ...string) result {
	return f.sendRequest(f.newRequest(method, target, body, headerPairs...))
}

func (f *fixture) post(body string, headerPairs ...string) result {
	return f.send(http.MethodPost, "/", body, headerPairs...)
}

// postWithoutLength posts body with no Content-Length, which over HTTP/1.1 means chunked.
func (f *fixture) postWithoutLength(body string, headerPairs ...string) result {
	req := f.newRequest(http.MethodPost, "/", "", headerPairs...)
	req.Body = io.NopCloser(strings.NewReader(body))
	req.ContentLength = -1
	return f.sendRequest(req)
}

// callHandler calls handler without a server, as a test in a synctest bubble must.
func callHandler(ctx context.Context, handler http.Handler, body io.Reader) result {
	r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/", body)
	r.Header = http.Header{"User": {"ann"}, keyHeader: {"k"}}
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, r)
	return result{status: w.Code, header: w.Header(), body: w.Body.String()}
}

func (f *fixture) lookupRecord() idem.Record {
	f.t.Helper()
	record, err := f.scope.Key("ann", "k").Lookup(f.t.Context())
	assert.NoError(f.t, err)
	return record
}

func (f *fixture) assertRunCount(expected int64) {
	f.t.Helper()
	if actual := f.runCount.Load(); actual != expected {
		f.t.Errorf("the handler ran %d times, expected %d", actual, expected)
	}
}

func (f *fixture) assertNoRecords() {
	f.t.Helper()
	for record, err := range f.scope.List(f.t.Context()) {
		f.t.Errorf("got record %v and error %v, expected no records", record.Key, err)
	}
}

func assertNotReplayed(t *testing.T, actual result, expectedStatus int) {
	t.Helper()
	if actual.err != nil || actual.status != expectedStatus || actual.isReplay() {
		t.Errorf("got %v, expected a %d that is not a replay", actual, expectedStatus)
	}
}

func assertReplayed(t *testing.T, actual, first result) {
	t.Helper()
	if actual.err != nil || !actual.isReplay() || actual.status != first.status || actual.body != first.body {
		t.Errorf("got %v, expected a replay of %v", actual, first)
	}
}

// assertProblem checks that actual is a problem of the given type, with that type's retry indicators.
func assertProblem(t *testing.T, actual result, expectedStatus int, expectedType string) {
	t.Helper()
	isRetryable := slices.Contains([]string{"body-incomplete", "in-progress", "unavailable"}, expectedType)
	assertProblemRetryable(t, actual, expectedStatus, expectedType, isRetryable)
}

func assertProblemRetryable(t *testing.T, actual result, expectedStatus int, expectedType string, isRetryable bool) {
	t.Helper()
	var problem struct {
		idemhttp.Problem
		Error struct{ Code string }
	}
	err := json.Unmarshal([]byte(actual.body), &problem)
	if err != nil || actual.status != expectedStatus || problem.Error.Code != expectedType || actual.isReplay() {
		t.Errorf("got %v, expected problem %d %s", actual, expectedStatus, expectedType)
		return
	}
	assert.Equal(t, problem.Status, expectedStatus)
	assert.Equal(t, strings.HasSuffix(problem.Type, "#"+expectedType), true)
	assert.Equal(t, actual.header.Get("Content-Type"), "application/problem+json")
	assert.Equal(t, actual.header.Get("Stripe-Should-Retry"), strconv.FormatBool(isRetryable))
	assert.Contains(t, actual.body, fmt.Sprintf(`"retryable":%t`, isRetryable))
	if !isRetryable {
		assert.Equal(t, actual.header.Get("Retry-After"), "")
	}
	if problem.Detail == "" || strings.Contains(problem.Detail, "%") {
		t.Errorf("got detail %q, expected formatted text", problem.Detail)
	}
}

// assertHeader checks the fields that expected names. A nil value means that the field is absent.
func assertHeader(t *testing.T, actual, expected http.Header) {
	t.Helper()
	for name, values := range expected {
		if !slices.Equal(actual[name], values) {
			t.Errorf("%s is %q, expected %q", name, actual[name], values)
		}
	}
}

// assertNoSecret checks that the text "secret" did not reach the client.
func assertNoSecret(t *testing.T, actual result) {
	t.Helper()
	if strings.Contains(fmt.Sprint(actual), "secret") {
		t.Errorf("the response contains a secret: %v", actual)
	}
}

type logBuffer struct {
	mutex sync.Mutex
	text  strings.Builder
}

func (b *logBuffer) Write(data []byte) (int, error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.text.Write(data)
}

// expectLog fails the test unless the default logger receives substring before the test ends.
func expectLog(t *testing.T, substring string) {
	buffer := new(logBuffer)
	previous := slog.Default()
	slog.SetDefault(slog.New(slog.NewTextHandler(buffer, nil)))
	t.Cleanup(func() {
		slog.SetDefault(previous)
		buffer.mutex.Lock()
		defer buffer.mutex.Unlock()
		assert.Contains(t, buffer.text.String(), substring)
	})
}

// A faultyStore fails its writes on demand, and can simulate the loss of the latest claim.
type faultyStore struct {
	driver.Store
	writeError atomic.Pointer[error]
	loseClaim  context.CancelFunc
}

func newFaultyFixture(t *testing.T) (*fixture, *faultyStore) {
	store := &faultyStore{Store: idem.NewMemoryStore()}
	return newFixtureWithDB(t, idem.New(store)), store
}

func (s *faultyStore) failWrites(err error) { s.writeError.Store(&err) }

func (s *faultyStore) Swap(ctx context.Context, writes ...driver.Write) error {
	if err := s.writeError.Load(); err != nil && *err != nil {
		return *err
	}
	return s.Store.Swap(ctx, writes...)
}

func (s *faultyStore) Hold(ctx context.Context, key string, version driver.Version) (context.Context, func()) {
	ctx, s.loseClaim = context.WithCancel(ctx)
	return s.Store.Hold(ctx, key, version)
}

// newInDoubtFixture returns a fixture whose key "k" is in doubt.
func newInDoubtFixture(t *testing.T) *fixture {
	f := newFixture(t)
	f.startServer(f.wrapHandler(func(http.ResponseWriter, *http.Request) { panic("handler failure") }))
	f.post("")
	return f
}
