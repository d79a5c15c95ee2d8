package idemhttp

// This file decides whether the recorder observed the response that the client receives.
//
// net/http turns a handler's return without a write into an empty 200. Frameworks do not: their handlers
// return an error that is written later, write to a writer of their own, or run after the middleware has
// returned. So the middleware stores an implicit 200 only where the convention of net/http holds, and
// otherwise leaves the key in doubt. No check names a framework.

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"runtime"
	"strings"
	"time"
)

const mountingAdvice = "mount the middleware so that the whole response, including an error response, is " +
	"written to the http.ResponseWriter that it passes on; see " + documentationURL + "#frameworks"

var (
	errRecorderBypassed = errors.New("the handler wrote its response past the middleware; " + mountingAdvice)
	errResponseDeferred = errors.New("the handler wrote no response, and a framework may write one after the " +
		"middleware returns; for an empty 200 call WriteHeader, and otherwise " + mountingAdvice)
)

// checkResponseObserved returns an error if the client may receive a response other than the recorded one.
// It is called after the handler has returned. ctx is the handler's context, and progressBefore is the
// progress of the outer writer before the handler ran.
func (s *requestState) checkResponseObserved(ctx context.Context, progressBefore writerProgress) error {
	switch {
	case s.recorder.response.tooLarge: // the recorder itself wrote to the outer writer
		return nil
	case readWriterProgress(s.writer) != progressBefore:
		return errRecorderBypassed
	case !s.recorder.wroteNothing:
		return nil
	case progressBefore.isProvisional:
		return errResponseDeferred
	}
	if err := checkContextActive(ctx); err != nil {
		return fmt.Errorf("the handler wrote no response, and its context had ended: %w", err)
	}
	// An adapter wraps a new handler for each request, to pass the framework's state and result around the
	// middleware. A chain of plain handlers is built before the request arrives.
	if s.middleware.mountStack.isServingRequest() || !isServedByNetHTTP(s.writer, s.request) {
		return errResponseDeferred
	}
	return nil
}

// checkContextActive is like ctx.Err, but also reports a deadline whose timer has not fired yet. The handler
// may have returned because of an outer context's timer for the same deadline.
func checkContextActive(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return ctx.Err()
}

// writerProgress is what a [http.ResponseWriter] reports about the response that was written to it.
type writerProgress struct {
	status        int
	isProvisional bool // the writer has a status that it has not written, so outer code can still replace it
}

// readWriterProgress uses the accessors that writer wrappers conventionally have, if w has them.
func readWriterProgress(w http.ResponseWriter) writerProgress {
	var progress writerProgress
	if reporter, ok := w.(interface{ Status() int }); ok {
		progress.status = reporter.Status()
	}
	if reporter, ok := w.(interface{ Written() bool }); ok {
		progress.isProvisional = progress.status != 0 && !reporter.Written()
	}
	return progress
}

// isServedByNetHTTP reports whether r came from an [http.Server], or w is or wraps a writer of net/http or
// of one of its subpackages, such as httptest.
func isServedByNetHTTP(w http.ResponseWriter, r *http.Request) bool {
	if r.Context().Value(http.ServerContextKey) != nil {
		return true
	}
	for inner := unwrapWriter(w); inner != nil; inner = unwrapWriter(w) {
		w = inner
	}
	writerType := reflect.TypeOf(w)
	return writerType != nil && writerType.Kind() == reflect.Pointer &&
		strings.HasPrefix(writerType.Elem().PkgPath(), "net/http")
}

// unwrapWriter returns the writer that w wraps, by its Unwrap method or its embedded ResponseWriter, or nil.
func unwrapWriter(w http.ResponseWriter) http.ResponseWriter {
	if wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter }); ok {
		return wrapper.Unwrap()
	}
	wrapper := reflect.Indirect(reflect.ValueOf(w))
	if wrapper.Kind() != reflect.Struct {
		return nil
	}
	field, ok := wrapper.Type().FieldByName("ResponseWriter")
	if !ok {
		return nil
	}
	embedded, err := wrapper.FieldByIndexErr(field.Index)
	if err != nil {
		return nil
	}
	inner, _ := reflect.TypeAssert[http.ResponseWriter](embedded)
	return inner
}

// A callStack holds the program counters of a goroutine's calls, innermost first. Capturing one is cheap;
// function names are resolved only after a handler has written nothing.
type callStack []uintptr

const maxCallStackDepth = 128

func captureCallStack() callStack {
	var counters [maxCallStackDepth]uintptr
	count := runtime.Callers(1, counters[:])
	return append(callStack(nil), counters[:count]...)
}

// isServingRequest reports whether the stack includes a ServeHTTP method, or is truncated and so may.
func (stack callStack) isServingRequest() bool {
	frames := runtime.CallersFrames(stack)
	for {
		frame, more := frames.Next()
		if strings.HasSuffix(frame.Function, ".ServeHTTP") {
			return true
		}
		if !more {
			return len(stack) == maxCallStackDepth
		}
	}
}
