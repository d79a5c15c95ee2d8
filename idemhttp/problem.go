package idemhttp

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strconv"
	"strings"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/encoding/canonjson"
)

// A Problem is an error response of the middleware itself, in the format of RFC 9457. It never contains
// the text of a stored or internal error.
type Problem struct {
	Type      string `json:"type"`      // the URL of its documentation; the fragment names the type
	Title     string `json:"title"`     // the same for every problem of the type
	Status    int    `json:"status"`    // the HTTP status
	Detail    string `json:"detail"`    // the cause, and what the client should do
	Retryable bool   `json:"retryable"` // the same request, with the same key, may succeed later
}

const (
	documentationURL  = "https://github.com/idem/idem/blob/main/docs/http.md"
	problemTypePrefix = documentationURL + "#"
)

// These values are never modified. A Detail that has a formatting verb is completed by formatDetail.
var (
	problemKeyMissing = Problem{
		Type:   problemTypePrefix + "key-missing",
		Title:  "The idempotency key is missing",
		Status: http.StatusBadRequest,
		Detail: "Put a unique key, such as a UUID, in the %s header, and send the same key with every retry.",
	}
	problemKeyInvalid = Problem{
		Type:   problemTypePrefix + "key-invalid",
		Title:  "The idempotency key is not valid",
		Status: http.StatusBadRequest,
		Detail: "The %s header %v.",
	}
	problemCallerUnknown = Problem{
		Type:   problemTypePrefix + "caller-unknown",
		Title:  "The caller is not known",
		Status: http.StatusForbidden,
		Detail: "An idempotency key belongs to a caller. Authenticate, then retry.",
	}
	problemBodyTooLarge = Problem{
		Type:   problemTypePrefix + "body-too-large",
		Title:  "The request body is too large",
		Status: http.StatusRequestEntityTooLarge,
		Detail: "The request was not processed. Send a body of at most %d bytes.",
	}
	problemBodyTooDeep = Problem{
		Type:   problemTypePrefix + "body-too-deep",
		Title:  "The request body is nested too deeply",
		Status: http.StatusBadRequest,
		Detail: "The request was not processed. Send JSON with at most 1,000 levels.",
	}
	problemBodyIncomplete = Problem{
		Type:      problemTypePrefix + "body-incomplete",
		Title:     "The request body could not be read",
		Status:    http.StatusBadRequest,
		Detail:    "The request was not processed. Send all of it again with the same key.",
		Retryable: true,
	}
	problemKeyReused = Problem{
		Type:   problemTypePrefix + "key-reused",
		Title:  "The idempotency key was used for another request",
		Status: http.StatusUnprocessableEntity,
		Detail: "The method, path, query, media type or body differs. " +
			"Retry the first request unchanged, or use a new key for a new request.",
	}
	problemInProgress = Problem{
		Type:      problemTypePrefix + "in-progress",
		Title:     "The first request with this idempotency key is still running",
		Status:    http.StatusConflict,
		Detail:    "Retry with the same key to get its response.",
		Retryable: true,
	}
	// This is not retryable: inside a Repeatable window the handler runs again and no problem is reported,
	// and otherwise only an operator can resolve the key.
	problemInDoubt = Problem{
		Type:   problemTypePrefix + "in-doubt",
		Title:  "The outcome of the first request is not known",
		Status: http.StatusInternalServerError,
		Detail: "It may have taken effect. Do not send it with a new key until you have checked, " +
			"or have asked the operator of this service to resolve the key.",
	}
	problemFailed = Problem{
		Type:   problemTypePrefix + "failed",
		Title:  "The first request failed",
		Status: http.StatusInternalServerError,
		Detail: "The operator of this service recorded it as failed, and a retry with this key gets the same " +
			"response. Use a new key to try again.",
	}
	problemResponseTooLarge = Problem{
		Type:   problemTypePrefix + "response-too-large",
		Title:  "The first response was too large to store",
		Status: http.StatusInternalServerError,
		Detail: "The request was processed, and its response had status %d. " +
			"Do not send it with a new key; look up its result.",
	}
	problemResponseUnreadable = Problem{
		Type:   problemTypePrefix + "response-unreadable",
		Title:  "The stored response cannot be read",
		Status: http.StatusInternalServerError,
		Detail: "The request was processed. Do not send it with a new key; tell the operator of this service.",
	}
	problemMisconfigured = Problem{
		Type:   problemTypePrefix + "misconfigured",
		Title:  "The server cannot check idempotency keys",
		Status: http.StatusInternalServerError,
		Detail: "This attempt was not processed. Tell the operator of this service, whose log has the cause.",
	}
	problemUnavailable = Problem{
		Type:      problemTypePrefix + "unavailable",
		Title:     "The idempotency key cannot be checked now",
		Status:    http.StatusServiceUnavailable,
		Detail:    "This attempt was not processed. Retry with the same key.",
		Retryable: true,
	}
)

// formatDetail returns a copy of p whose Detail is formatted with args.
func (p Problem) formatDetail(args ...any) *Problem {
	p.Detail = fmt.Sprintf(p.Detail, args...)
	return &p
}

// classifyReadError returns the problem for an error of readBody.
func classifyReadError(err error) *Problem {
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return problemBodyTooLarge.formatDetail(tooLarge.Limit)
	}
	problem := problemBodyIncomplete
	if errors.Is(err, os.ErrDeadlineExceeded) {
		problem.Status = http.StatusRequestTimeout
	}
	return &problem
}

// classifyFingerprintError returns the problem for an error of computeFingerprint, and logs the error if
// only the server can fix it.
func classifyFingerprintError(r *http.Request, err error) *Problem {
	if errors.Is(err, canonjson.ErrTooDeep) {
		return &problemBodyTooDeep
	}
	logError(r, "idemhttp: the request was rejected", err)
	problem := problemMisconfigured
	if errors.Is(err, errBodyMissing) {
		problem.Detail += " If the request has no body, send Content-Length: 0 or omit Content-Type."
	}
	return &problem
}

// classifyCallError returns the problem for an error of [idem.Do], and logs the error if only the server
// can fix it.
func classifyCallError(r *http.Request, err error) *Problem {
	_, isFinal := errors.AsType[*idem.FinalError](err)
	switch {
	case errors.Is(err, idem.ErrMismatch):
		return &problemKeyReused
	case errors.Is(err, idem.ErrInProgress):
		return &problemInProgress
	case errors.Is(err, idem.ErrInDoubt):
		return &problemInDoubt
	case isFinal:
		return &problemFailed
	case errors.Is(err, r.Context().Err()):
		return &problemUnavailable
	case errors.Is(err, idem.ErrInvalid):
		logError(r, "idemhttp: the scope is invalid; it needs a name and a retention, and must not have Reconcile", err)
		return &problemMisconfigured
	}
	logError(r, "idemhttp: the request was rejected", err)
	switch {
	case errors.Is(err, idem.ErrResultType):
		return &problemResponseUnreadable
	case idem.IsRetryable(err), errors.Is(err, idem.ErrClosed): // after Close, a retry reaches another process
		return &problemUnavailable
	}
	problem := problemUnavailable
	problem.Detail = problemMisconfigured.Detail
	problem.Retryable = false
	return &problem
}

func logError(r *http.Request, message string, err error) {
	slog.ErrorContext(r.Context(), message, "method", r.Method, "path", r.URL.Path, "error", err)
}

// setRetryHeaders sets the response headers that tell a client whether and when to retry after problem.
func setRetryHeaders(header http.Header, problem Problem) {
	header.Set("Stripe-Should-Retry", strconv.FormatBool(problem.Retryable))
	needsDelay := problem.Status == http.StatusConflict || problem.Status == http.StatusServiceUnavailable
	if problem.Retryable && needsDelay {
		header.Set("Retry-After", "1")
	}
}

// A stripeError is the "error" member of a problem response. stripe-node treats a JSON body without that
// member as a success, whatever the status.
type stripeError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	Type    string `json:"type"`
}

// writeProblemJSON is the default of [ErrorWriter].
func writeProblemJSON(w http.ResponseWriter, _ *http.Request, problem Problem) {
	body := struct {
		Problem
		Error stripeError `json:"error"`
	}{
		Problem: problem,
		Error: stripeError{
			Code:    strings.TrimPrefix(problem.Type, problemTypePrefix),
			Message: problem.Title + ". " + problem.Detail,
			Type:    "idempotency_error",
		},
	}
	if problem.Status >= http.StatusInternalServerError {
		body.Error.Type = "api_error"
	}
	w.Header().Del("Content-Length")
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(problem.Status)
	_ = json.NewEncoder(w).Encode(body)
}
