package idemhttp_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testsupport/assert"
)

// measureRetryDelay returns how long idem.Retry waits after a NotDone error for a response with header. It
// waits for at most a year.
func measureRetryDelay(t *testing.T, header http.Header) time.Duration {
	ctx, cancel := context.WithTimeout(t.Context(), year)
	defer cancel()
	start := time.Now()
	_, err := idem.Do(ctx, newFixture(t).scope.Key("k"), nil, func(context.Context) (string, error) {
		return "", idemhttp.RetryAfter(&http.Response{Header: header}, idem.NotDone(errors.New("rate limited")))
	}, idem.Retry(idem.RetryPolicy{MaxAttempts: 2, InitialDelay: time.Millisecond}))
	assert.ErrorIs(t, err, idem.ErrNotDone)
	return time.Since(start).Truncate(time.Second)
}

const year = 365 * 24 * time.Hour

// The clock of a synctest bubble starts at midnight UTC on 1 January 2000.
func TestRetryAfterSetsDelayOfRetry(t *testing.T) {
	for name, tc := range map[string]struct {
		retryAfter, date string
		expected         time.Duration
	}{
		"seconds":           {"120", "", 2 * time.Minute},
		"white space":       {" 7 ", "", 7 * time.Second},
		"date":              {"Sat, 01 Jan 2000 00:01:00 GMT", "", time.Minute},
		"obsolete date":     {"Saturday, 01-Jan-00 00:01:00 GMT", "", time.Minute},
		"skewed clock":      {"Fri, 31 Dec 1999 12:00:30 GMT", "Fri, 31 Dec 1999 12:00:00 GMT", 30 * time.Second},
		"past date":         {"Fri, 31 Dec 1999 12:00:30 GMT", "", 0},
		"duration overflow": {"9223372037", "", year},
		"integer overflow":  {"99999999999999999999999", "", year},
		"negative":          {"-5", "", 0},
		"malformed":         {"soon", "", 0},
		"absent":            {"", "", 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				header := http.Header{"Retry-After": {tc.retryAfter}, "Date": {tc.date}}
				assert.Equal(t, measureRetryDelay(t, header), tc.expected)
			})
		})
	}
}

func TestRetryAfterAcceptsNilArguments(t *testing.T) {
	assert.Equal(t, idemhttp.RetryAfter(nil, io.EOF), io.EOF)
	assert.NoError(t, idemhttp.RetryAfter(&http.Response{Header: http.Header{"Retry-After": {"1"}}}, nil))
}
