package idemhttp

import (
	"errors"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/idem/idem"
)

// RetryAfter returns err with the delay of resp's Retry-After header, as [idem.RetryAfter] does, so that
// [idem.Retry] waits at least that long. err keeps its marker, or its lack of one.
//
// The header may hold a number of seconds or an HTTP date. A date is measured from resp's Date header, if
// there is one, so that the two clocks need not agree. If resp is nil, or the header is absent, malformed
// or in the past, RetryAfter returns err unchanged.
func RetryAfter(resp *http.Response, err error) error {
	if resp == nil {
		return err
	}
	if delay := parseRetryAfter(resp.Header); delay > 0 {
		return idem.RetryAfter(delay, err)
	}
	return err
}

// parseRetryAfter returns the delay that header requests. The result is not positive if there is none.
func parseRetryAfter(header http.Header) time.Duration {
	const maxSeconds = uint64(math.MaxInt64 / time.Second)
	value := strings.TrimSpace(header.Get("Retry-After"))
	if seconds, err := strconv.ParseUint(value, 10, 64); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(min(seconds, maxSeconds)) * time.Second
	}
	retryTime, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	if responseTime, err := http.ParseTime(header.Get("Date")); err == nil {
		return retryTime.Sub(responseTime)
	}
	return time.Until(retryTime)
}
