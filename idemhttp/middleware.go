package idemhttp

import (
	"fmt"
	"net/http"

	"github.com/idem/idem"
)

// Middleware makes the handlers that it wraps safe to retry. A POST or PATCH must have an
// Idempotency-Key header, and a PUT or DELETE may have one. The handler runs at most once for each key.
// Its response is stored and then sent, and every retry within the retention of scope receives the same
// response, without Set-Cookie.
//
// caller returns the ID of the account that sent a request, and each account has its own keys. Mount the
// middleware after authentication. The ID is stored, so it must not be a secret. A request for which
// caller returns "" is rejected with 403.
//
// Every status is stored, including 4xx and 5xx; [NotDone] and [NotDoneStatus] release the key instead.
// If scope is [idem.Repeatable], a retry after a 5xx or a panic runs the handler again. The scope's
// [idem.Retry] is ignored, and with [idem.Reconcile] every request is rejected as misconfigured.
//
// A handler that writes nothing has responded with an empty 200, as in net/http. However, if its context
// has ended, or a framework may write the response outside the middleware, the key is left in doubt and
// the cause is logged.
//
// The handler's context carries [idem.Token], and is not canceled when the client disconnects. The
// handler cannot stream or hijack: Flush sends nothing.
//
// The middleware reports its own errors to the client as a [Problem], and logs those that only the server
// can fix with [log/slog]. It panics if an argument is nil or out of range.
func Middleware(scope *idem.Scope, caller func(*http.Request) string, opts ...Option) func(http.Handler) http.Handler {
	if scope == nil {
		panic("idemhttp: scope is nil")
	}
	if caller == nil {
		panic("idemhttp: caller is nil")
	}
	settings := &config{
		header:           defaultHeader,
		maxWait:          defaultMaxWait,
		maxRequestBytes:  defaultMaxBodyBytes,
		maxResponseBytes: defaultMaxBodyBytes,
		writeProblem:     writeProblemJSON,
	}
	if maxWait, ok := scope.MaxWait(); ok {
		settings.maxWait = maxWait
	}
	for _, opt := range opts {
		opt(settings)
	}
	if err := settings.validate(); err != nil {
		panic("idemhttp: " + err.Error())
	}
	return func(next http.Handler) http.Handler {
		return &middleware{config: settings, scope: scope, caller: caller, next: next, mountStack: captureCallStack()}
	}
}

// NotDone tells the middleware that the handler has had no effect for request r, and will have none. The
// response is sent but not stored, and the key is released for a retry or for a corrected request. Call
// it before the handler returns. It does nothing for a request that the middleware passed through.
func NotDone(r *http.Request) {
	for state := findRequestState(r); state != nil; state = state.parent {
		state.notDone.Store(true)
	}
}

// singleAttempt overrides the scope's [idem.Retry]. The client retries; one request runs the handler once.
var singleAttempt = idem.Retry(idem.RetryPolicy{MaxAttempts: 1})

// methodQuery is the QUERY method: a safe method whose request has a body.
const methodQuery = "QUERY"

type middleware struct {
	*config
	scope      *idem.Scope
	caller     func(*http.Request) string
	next       http.Handler
	mountStack callStack // the calls that were in progress when next was wrapped
}

func (m *middleware) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !m.requiresKeyCheck(r) {
		m.next.ServeHTTP(w, r)
		return
	}
	if problem := m.serveWithKey(w, r); problem != nil {
		setPatternFromMux(r, m.next)
		m.sendProblem(w, r, *problem)
	}
}

func (m *middleware) requiresKeyCheck(r *http.Request) bool {
	hasKey := len(r.Header[m.header]) > 0
	switch r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodConnect, methodQuery:
		return false
	case http.MethodPost, http.MethodPatch:
		return hasKey || !m.optionalKey
	}
	return hasKey
}

// serveWithKey sends the handler's response, new or stored, and returns nil. Otherwise it sends nothing
// and returns the problem to report.
func (m *middleware) serveWithKey(w http.ResponseWriter, r *http.Request) *Problem {
	key, problem := m.readKey(r)
	if problem != nil {
		return problem
	}
	parent := findRequestState(r)
	if parent.holdsKey(key) {
		m.next.ServeHTTP(w, r)
		return nil
	}

	// The body is read before the key is claimed, so that a slow upload holds no claim.
	body, err := readBody(w, r, m.maxRequestBytes)
	if err != nil {
		return classifyReadError(err)
	}
	state := &requestState{middleware: m, writer: w, request: r, key: key, parent: parent}
	state.body.Reset(body)
	state.fingerprint, err = computeFingerprint(r, body)
	if err != nil {
		return classifyFingerprintError(r, err)
	}

	stored, err := idem.Do(r.Context(), key, state.fingerprint[:], state.runHandler,
		idem.WithCodec(state),
		idem.MaxWait(m.maxWait),
		singleAttempt,
		idem.Note(r.Method+" "+originalPath(r)), // the query is omitted because it may contain secrets
	)
	switch {
	case state.handlerRan:
		state.sendFirstResponse(err)
	case err != nil:
		return classifyCallError(r, err)
	case stored.parseError != nil:
		err = fmt.Errorf("%w: key %s: %w; resolve the key again", idem.ErrResultType, key, stored.parseError)
		return classifyCallError(r, err)
	case stored.tooLarge:
		return problemResponseTooLarge.formatDetail(stored.status)
	default:
		setPatternFromMux(r, m.next)
		stored.replay(w, r)
	}
	return nil
}

// readKey returns the key of r's record, or the problem with r's key header or caller.
func (m *middleware) readKey(r *http.Request) (idem.Key, *Problem) {
	clientKey, err := parseKey(r.Header[m.header])
	if err != nil {
		return idem.Key{}, problemKeyInvalid.formatDetail(m.header, err)
	}
	if clientKey == "" {
		return idem.Key{}, problemKeyMissing.formatDetail(m.header)
	}
	caller := m.caller(r)
	if caller == "" {
		return idem.Key{}, &problemCallerUnknown
	}
	return buildRecordKey(m.scope, caller, clientKey), nil
}

// sendProblem sets the headers that tell the client whether to retry, and writes problem.
func (m *middleware) sendProblem(w http.ResponseWriter, r *http.Request, problem Problem) {
	// If an outer instance of the middleware stores this response, every retry receives it again.
	if findRequestState(r).storesStatus(problem.Status) {
		problem.Retryable = false
	}
	setRetryHeaders(w.Header(), problem)
	m.writeProblem(w, r, problem)
}
