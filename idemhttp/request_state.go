package idemhttp

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/idem/idem"
)

// A requestState holds the state of one request's call of [idem.Do], and is that call's [idem.Codec].
type requestState struct {
	middleware  *middleware
	writer      http.ResponseWriter
	request     *http.Request
	key         idem.Key
	fingerprint [sha256.Size]byte
	body        bufferedBody
	parent      *requestState // the state of an outer instance of the middleware for this request, or nil

	handlerRan bool
	notDone    atomic.Bool
	recorder   recorder
	leaveOpen  bool // the status is not sent, because code outside the middleware may set it
}

// A bufferedBody is a request body that has been read into memory.
type bufferedBody struct{ bytes.Reader }

func (*bufferedBody) Close() error { return nil }

type requestStateKey struct{}

// findRequestState returns the state of the innermost middleware whose handler is serving r, or nil. It
// returns nil for a subrequest that shares the handler's context but not its key header.
func findRequestState(r *http.Request) *requestState {
	state, _ := r.Context().Value(requestStateKey{}).(*requestState)
	if state == nil {
		return nil
	}
	header := state.middleware.header
	if !slices.Equal(r.Header[header], state.request.Header[header]) {
		return nil
	}
	return state
}

// holdsKey reports whether s, which may be nil, or one of its ancestors has claimed key.
func (s *requestState) holdsKey(key idem.Key) bool {
	return s != nil && (s.key.String() == key.String() || s.parent.holdsKey(key))
}

// storesStatus reports whether s, which may be nil, or one of its ancestors stores a response with status.
func (s *requestState) storesStatus(status int) bool {
	return s != nil && (s.classifyStatus(status) == nil || s.parent.storesStatus(status))
}

// Marshal implements [idem.Codec].
func (*requestState) Marshal(v any) ([]byte, error) { return v.(*response).encode(), nil }

// Unmarshal implements [idem.Codec].
func (s *requestState) Unmarshal(data []byte, v any) error {
	if s.handlerRan {
		return nil // the first request receives the recorder's response, which includes the cookies
	}
	return v.(*response).decode(data)
}

// runHandler is the fn of [idem.Do]. It runs the handler, and returns the response to store, or an error
// that releases the key or leaves it in doubt.
func (s *requestState) runHandler(ctx context.Context) (response, error) {
	s.handlerRan = true
	s.recorder.start(s.writer, s.middleware.maxResponseBytes)
	defer s.recorder.stop()
	ctx, cancel := detachContext(ctx, s.request.Context())
	defer cancel()

	inner := s.request.WithContext(context.WithValue(ctx, requestStateKey{}, s))
	inner.Header = restrictAcceptEncoding(inner.Header)
	if s.body.Len() > 0 {
		inner.Body = &s.body
	}
	defer s.finishInnerRequest(inner)

	progressBefore := readWriterProgress(s.writer)
	s.middleware.next.ServeHTTP(&s.recorder, inner)
	s.recorder.finishResponse()
	waitForExpiredContext(s.request.Context())

	recorded := s.recorder.response
	unobserved := s.checkResponseObserved(ctx, progressBefore)
	s.leaveOpen = unobserved != nil
	if unobserved != nil && !s.notDone.Load() {
		logError(s.request, "idemhttp: the response was not stored, so the key is in doubt", unobserved)
		return recorded, unobserved
	}
	return recorded, s.classifyStatus(recorded.status)
}

// classifyStatus returns nil if a response with status is stored, an [idem.NotDone] error if it releases
// the key, and an unmarked error if it leaves the key in doubt for a repeatable scope to run again.
func (s *requestState) classifyStatus(status int) error {
	if s.notDone.Load() || slices.Contains(s.middleware.notDoneStatuses, status) {
		return idem.NotDone(fmt.Errorf("the handler had no effect and responded with status %d", status))
	}
	if status >= http.StatusInternalServerError && s.middleware.scope.RepeatWindow() > 0 {
		return fmt.Errorf("the handler responded with status %d", status)
	}
	return nil
}

// finishInnerRequest compensates for the handler having received inner, a copy of the server's request.
func (s *requestState) finishInnerRequest(inner *http.Request) {
	copyRoute(s.request, inner)
	// The server removes only the temporary files of its own request.
	if form := inner.MultipartForm; form != nil && form != s.request.MultipartForm {
		_ = form.RemoveAll()
	}
}

// sendFirstResponse sends the recorded response, including its cookies, to the request that ran the
// handler. callErr is the error of [idem.Do].
func (s *requestState) sendFirstResponse(callErr error) {
	if errors.Is(callErr, idem.ErrNotSaved) {
		logError(s.request, "idemhttp: the response was sent but not saved", callErr)
	}
	recorded := &s.recorder.response
	switch {
	case recorded.tooLarge: // the recorder has already sent it
	case s.leaveOpen, s.recorder.wroteNothing && s.notDone.Load():
		recorded.applyHeader(s.writer.Header())
		recorded.sendBody(s.writer)
	default:
		// An implicit 200 is sent explicitly, so that outer code cannot replace the stored status.
		recorded.send(s.writer)
	}
}

// detachContext returns a copy of claimCtx, which is derived from requestCtx, that is not canceled when the
// client disconnects. It still ends at the deadline of requestCtx, and when the store loses the claim.
func detachContext(claimCtx, requestCtx context.Context) (context.Context, context.CancelFunc) {
	var (
		detached context.Context
		cancel   context.CancelFunc
	)
	if deadline, ok := requestCtx.Deadline(); ok {
		detached, cancel = context.WithDeadline(context.WithoutCancel(claimCtx), deadline)
	} else {
		detached, cancel = context.WithCancel(context.WithoutCancel(claimCtx))
	}
	if claimCtx.Done() == requestCtx.Done() {
		return detached, cancel
	}
	stop := context.AfterFunc(claimCtx, func() {
		if requestCtx.Err() == nil {
			cancel()
		}
	})
	return detached, func() {
		stop()
		cancel()
	}
}

// waitForExpiredContext blocks, if the deadline of requestCtx has passed, until its timer has fired. The timer of
// the detached context can fire first, and outer timeout middleware would then send 200 and not its error.
func waitForExpiredContext(requestCtx context.Context) {
	if checkContextActive(requestCtx) != nil && requestCtx.Done() != nil {
		<-requestCtx.Done()
	}
}
