package idemhttp

import (
	"errors"
	"fmt"
	"io"
	"net/http"
)

var (
	errBodyConsumed = errors.New("outer middleware consumed the request body, so requests cannot be compared; " +
		"it must restore r.Body")
	errBodyMissing = fmt.Errorf("the request has a Content-Type and no Content-Length, but its body is empty: "+
		"either the client sent no body, or %w", errBodyConsumed)
)

// readBody returns the body of r, or nil if it has been closed. The error for more than maxBytes bytes is
// a [*http.MaxBytesError].
func readBody(w http.ResponseWriter, r *http.Request, maxBytes int64) ([]byte, error) {
	if r.ContentLength > maxBytes {
		return nil, &http.MaxBytesError{Limit: maxBytes}
	}
	if r.Body == nil || r.Body == http.NoBody {
		return nil, nil
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBytes))
	if errors.Is(err, http.ErrBodyReadAfterClose) {
		return nil, nil
	}
	return body, err
}

// checkBodyUnconsumed returns an error if r declares content other than blankBody, the empty or white-space
// body that readBody returned. Without a declared length, a consumed body reads exactly like an empty one,
// so the only evidence is that it has been closed, or the Content-Type.
func checkBodyUnconsumed(r *http.Request, blankBody []byte) error {
	switch {
	case int64(len(blankBody)) < r.ContentLength, isBodyClosed(r) && r.ContentLength < 0:
		return errBodyConsumed
	case r.ContentLength < 0 && r.Header.Get("Content-Type") != "":
		return errBodyMissing
	}
	return nil
}

// isBodyClosed reports whether the body of r, which readBody has read, was closed by outer middleware.
func isBodyClosed(r *http.Request) bool {
	if r.Body == nil {
		return false
	}
	_, err := r.Body.Read(nil)
	return errors.Is(err, http.ErrBodyReadAfterClose)
}
