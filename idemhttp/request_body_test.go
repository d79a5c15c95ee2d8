package idemhttp_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestBodyConsumedByOuterMiddlewareIsMisconfigured(t *testing.T) {
	bodies := map[string]string{
		jsonType:       `{"amount":100}` + "\n",
		formType:       "amount=100",
		multipartTypeX: buildMultipart("X", "amount=100"),
	}
	for name, consumeBody := range map[string]func(*http.Request){
		"read": func(r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) },
		"read and closed": func(r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			r.Body.Close()
		},
		"read and replaced with white space": func(r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			r.Body = io.NopCloser(strings.NewReader("\n"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			forEachProtocol(t, func(t *testing.T, f *fixture) {
				expectLog(t, "restore r.Body")
				wrapped := f.wrapHandler(f.writeCreated)
				f.startServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					consumeBody(r)
					wrapped.ServeHTTP(w, r)
				}))
				for contentType, body := range bodies {
					assertProblem(t, f.post(body, "Content-Type", contentType), 500, "misconfigured")
					assertProblem(t, f.postWithoutLength(body, "Content-Type", contentType), 500, "misconfigured")
				}
				f.assertRunCount(0)
			})
		})
	}
}

func TestClosedBodyWithoutLengthOrContentTypeIsMisconfigured(t *testing.T) {
	expectLog(t, "restore r.Body")
	f := newFixture(t)
	wrapped := f.wrapHandler(f.writeCreated)
	f.startServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		r.Body.Close()
		wrapped.ServeHTTP(w, r)
	}))
	assertProblem(t, f.postWithoutLength(`{"amount":100}`), 500, "misconfigured")
	f.assertRunCount(0)
}

func TestUnconsumedBodyWithoutLengthIsAccepted(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, f *fixture) {
		f.startServer(f.wrapHandler(f.writeCreated))
		first := f.postWithoutLength(`{"amount":100}`, "Content-Type", jsonType)
		assertNotReplayed(t, first, 201)
		assertReplayed(t, f.post(`{"amount":100}`, "Content-Type", jsonType), first)
		assertProblem(t, f.postWithoutLength(`{"amount":900}`, "Content-Type", jsonType), 422, "key-reused")
		assertNotReplayed(t, f.postWithoutLength("", keyHeader, "empty"), 201)
	})
}

func TestFormParsedByOuterMiddlewareIsCompared(t *testing.T) {
	f := newFixture(t)
	wrapped := f.wrapHandler(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.FormValue("a")) })
	f.startServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.FormValue("csrf")
		wrapped.ServeHTTP(w, r)
	}))
	stored := result{status: 200, body: "1"}

	assertNotReplayed(t, f.post("a=1&b=2", "Content-Type", formType), 200)
	assertReplayed(t, f.post("b=2&a=1", "Content-Type", formType), stored)
	assertProblem(t, f.post("a=2&b=2", "Content-Type", formType), 422, "key-reused")
	assertProblem(t, f.postWithoutLength("a=2&b=2", "Content-Type", formType), 422, "key-reused")

	upload := func(contentType, body string) result {
		return f.post(body, "Content-Type", contentType, keyHeader, "upload")
	}
	assertNotReplayed(t, upload(multipartTypeX, buildMultipart("X", "a=1", "file=abc")), 200)
	assertReplayed(t, upload(multipartTypeY, buildMultipart("Y", "a=1", "file=abc")), stored)
	assertProblem(t, upload(multipartTypeX, buildMultipart("X", "a=1", "file=abd")), 422, "key-reused")
	assertProblem(t, upload(multipartTypeX, buildMultipart("X", "a=2", "file=abc")), 422, "key-reused")
	f.assertRunCount(2)
}

func TestRejectedBodyLeavesNoRecord(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, f *fixture) {
		handler := f.wrapHandler(f.writeCreated, idemhttp.MaxRequestBytes(5000))
		f.startServer(handler)
		oversized := strings.Repeat("x", 5001)
		assertProblem(t, f.post(oversized), 413, "body-too-large")
		assertProblem(t, f.postWithoutLength(oversized), 413, "body-too-large")
		nested := strings.Repeat("[", 1001) + strings.Repeat("]", 1001)
		assertProblem(t, f.post(nested, "Content-Type", jsonType), 400, "body-too-deep")
		for status, readError := range map[int]error{400: io.ErrUnexpectedEOF, 408: os.ErrDeadlineExceeded} {
			assertProblem(t, callHandler(t.Context(), handler, iotest.ErrReader(readError)), status, "body-incomplete")
		}
		f.assertNoRecords()
		assertNotReplayed(t, f.post(oversized[1:]), 201)
		f.assertRunCount(1)
	})
}

// An infiniteReader never reaches EOF, and counts the bytes that have been read from it.
type infiniteReader struct{ byteCount int }

func (r *infiniteReader) Read(buffer []byte) (int, error) {
	r.byteCount += len(buffer)
	return len(buffer), nil
}

func TestInfiniteBodyIsReadOnlyToLimit(t *testing.T) {
	f := newFixture(t)
	body := new(infiniteReader)
	assertProblem(t, callHandler(t.Context(), f.wrapHandler(f.writeCreated), body), 413, "body-too-large")
	assert.Equal(t, body.byteCount, 10<<20+1)
	f.assertNoRecords()
}

func TestSlowUploadHoldsNoClaim(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		handler := f.wrapHandler(f.writeCreated)
		slowResult := make(chan result)
		body, upload := io.Pipe()
		go func() { slowResult <- callHandler(t.Context(), handler, body) }()
		fmt.Fprint(upload, "a")
		synctest.Wait()
		f.assertNoRecords()
		first := callHandler(t.Context(), handler, strings.NewReader("a"))
		upload.Close()
		assertReplayed(t, <-slowResult, first)
	})
}
