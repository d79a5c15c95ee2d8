package idemhttp

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/idem/idem"
)

// maxSendAttempts limits how often Send submits a request that HTTP/2 servers reject unprocessed.
const maxSendAttempts = 8

// Send replaces client.Do inside [idem.Do]. It marks its error [idem.NotDone] only if no server can have
// processed the request, as after a failed DNS lookup, dial or TLS handshake. Any other error is unmarked,
// and so leaves the key in doubt. A response is returned whatever its status, because only the caller knows
// what a status means for its provider. While the outcome of an earlier attempt is unknown, as in the lookup
// of [idem.Reconcile], no error is marked; give req the context of fn or the lookup.
//
// The request is processed at most once. Send follows no redirect, and prevents net/http from resending
// the request when a reused connection fails. It resends only if an HTTP/2 server states, with GOAWAY or
// REFUSED_STREAM, that it did not process the request; if the body has no GetBody, the error is then
// NotDone. The client's Transport must not retry requests itself. A nil client is [http.DefaultClient].
func Send(client *http.Client, req *http.Request) (*http.Response, error) {
	nonRedirecting := *cmp.Or(client, http.DefaultClient)
	nonRedirecting.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

	body := req.Body
	for attempt := 1; ; attempt++ {
		if err := context.Cause(req.Context()); err != nil {
			if body != nil {
				body.Close()
			}
			return nil, markUnprocessed(req, err)
		}

		var trace sendTrace
		resp, err := nonRedirecting.Do(trace.buildRequest(req, body))
		switch {
		case err == nil:
			return resp, nil
		case trace.provesNotSent(nonRedirecting.Transport):
			return nil, markUnprocessed(req, err)
		case !trace.provesRejected(err):
			return nil, err
		case attempt == maxSendAttempts:
			return nil, markUnprocessed(req, err)
		}

		var canResend bool
		body, canResend = reopenBody(req)
		if !canResend {
			return nil, markUnprocessed(req, err)
		}
	}
}

// markUnprocessed marks err, the error of the unprocessed req, as NotDone unless the outcome of an earlier
// attempt is unknown. In a rerun the marker would not release the key, and in the lookup of [idem.Reconcile]
// it would report that the earlier attempt had no effect, when only the search has failed.
func markUnprocessed(req *http.Request, err error) error {
	if idem.IsRerun(req.Context()) {
		return err
	}
	return idem.NotDone(err)
}

// reopenBody returns a new reader of the body of req, if that is possible.
func reopenBody(req *http.Request) (body io.ReadCloser, ok bool) {
	if req.Body == nil || req.Body == http.NoBody {
		return req.Body, true
	}
	if req.GetBody == nil {
		return nil, false
	}
	body, err := req.GetBody()
	return body, err == nil
}

// A sendTrace records how far the transport got with one attempt.
type sendTrace struct {
	requestedConn atomic.Bool
	maybeSent     atomic.Bool  // the transport obtained a connection or read the body
	headerWrites  atomic.Int32 // above 1 only if the transport retries requests itself
}

// buildRequest returns a copy of req, with the given body, that reports to t and that net/http cannot resend.
func (t *sendTrace) buildRequest(req *http.Request, body io.ReadCloser) *http.Request {
	traced := req.WithContext(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
		GetConn:      func(string) { t.requestedConn.Store(true) },
		GotConn:      func(httptrace.GotConnInfo) { t.maybeSent.Store(true) },
		WroteHeaders: func() { t.headerWrites.Add(1) },
	}))
	// The transport resends a GET, or a request with an Idempotency-Key, unless it has a body and no GetBody.
	if body == nil || body == http.NoBody {
		body = io.NopCloser(strings.NewReader(""))
		setEmptyBodyFraming(traced)
	}
	traced.Body = trackedBody{body, &t.maybeSent}
	traced.GetBody = nil
	return traced
}

// provesNotSent reports whether no part of the request left this process. The absence of events proves that
// only for a transport that is known to report its connections.
func (t *sendTrace) provesNotSent(transport http.RoundTripper) bool {
	_, isStandard := cmp.Or(transport, http.DefaultTransport).(*http.Transport)
	return (isStandard || t.requestedConn.Load()) && !t.maybeSent.Load()
}

// unprocessedErrorTexts identify the errors with which net/http reports an HTTP/2 request that the server
// did not process (RFC 9113, section 8.7). It exports no values for them. If a text changes, the error
// is unmarked, which is safe.
var unprocessedErrorTexts = []string{
	// The stream ID is above the last one that GOAWAY accepts.
	"http2: Transport received Server's graceful shutdown GOAWAY",
	"; REFUSED_STREAM",
	// The connection had already received GOAWAY, so no stream was opened on it.
	"http2: client conn not usable",
	"net/http: cannot rewind body after connection loss",
}

// provesRejected reports whether err, an error of [http.Client.Do], shows that the only transmission of
// the request was not processed.
func (t *sendTrace) provesRejected(err error) bool {
	urlErr, ok := errors.AsType[*url.Error](err)
	if !ok || t.headerWrites.Load() > 1 {
		return false
	}
	message := urlErr.Err.Error() // without the URL
	return slices.ContainsFunc(unprocessedErrorTexts, func(text string) bool { return strings.Contains(message, text) })
}

// setEmptyBodyFraming gives req, whose body is an empty reader, the HTTP/1.1 framing of a request without a
// body. A server may reject a chunked request with 411.
func setEmptyBodyFraming(req *http.Request) {
	req.TransferEncoding = []string{"identity"}
	switch req.Method {
	case http.MethodPost, http.MethodPut, http.MethodPatch:
		header := http.Header{"content-length": {"0"}} // the transport drops the canonical spelling
		maps.Copy(header, req.Header)
		req.Header = header
	}
}

// A trackedBody is a request body that records whether it has been read.
type trackedBody struct {
	io.ReadCloser
	wasRead *atomic.Bool
}

func (b trackedBody) Read(buffer []byte) (int, error) {
	b.wasRead.Store(true)
	return b.ReadCloser.Read(buffer)
}
