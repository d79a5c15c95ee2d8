// Package http_test checks idemhttp against real clients and routers.
package http_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testsupport/assert"
)

// newMiddleware returns the middleware on a bbolt file, with one caller.
func newMiddleware(t *testing.T) func(http.Handler) http.Handler {
	db, err := idem.Open(filepath.Join(t.TempDir(), "idem.db"))
	assert.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	return idemhttp.Middleware(db.Scope("api", time.Hour), func(*http.Request) string { return "ann" })
}

func startServer(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// startSlowServer starts a server whose handler responds only after the client has timed out and retried.
func startSlowServer(t *testing.T) (url string, runCount *atomic.Int32) {
	var requestCount atomic.Int32
	runCount = new(atomic.Int32)
	retried := make(chan struct{})
	wrapped := newMiddleware(t)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		run := runCount.Add(1)
		select {
		case <-retried:
			fmt.Fprint(w, "run ", run, ", context error ", r.Context().Err())
		case <-t.Context().Done():
		}
	}))
	return startServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requestCount.Add(1) == 2 {
			close(retried)
		}
		wrapped.ServeHTTP(w, r)
	})), runCount
}

const firstResponseBody = "run 1, context error <nil>"

func TestRetryableHTTPReceivesReplayAfterTimeout(t *testing.T) {
	t.Parallel()
	url, runCount := startSlowServer(t)
	client := retryablehttp.NewClient()
	client.Logger = nil
	client.RetryWaitMin = time.Millisecond
	client.HTTPClient.Timeout = 500 * time.Millisecond
	req, err := retryablehttp.NewRequest(http.MethodPost, url, []byte(`{"cents":500}`))
	assert.NoError(t, err)
	req.Header.Set("Idempotency-Key", idem.NewID())
	resp, err := client.Do(req)
	assert.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	assert.NoError(t, err)
	assert.Equal(t, string(body), firstResponseBody)
	assert.Equal(t, resp.Header.Get("Idempotent-Replayed"), "true")
	assert.Equal(t, runCount.Load(), 1)
}

// With -F, curl generates a new multipart boundary whenever it is started.
func TestCurlReceivesReplayAfterTimeout(t *testing.T) {
	if _, err := exec.LookPath("curl"); err != nil {
		t.Skip("curl is not installed")
	}
	t.Parallel()
	url, runCount := startSlowServer(t)
	for range 2 {
		output, err := exec.CommandContext(t.Context(), "curl",
			"--disable", "--silent", "--noproxy", "*", "--max-time", "1", "--retry", "3",
			"-H", `Idempotency-Key: "a"`, "-F", "file=@clients_test.go", "--write-out", "; %{http_code}", url,
		).CombinedOutput()
		assert.NoError(t, err)
		assert.Equal(t, string(output), firstResponseBody+"; 200")
		assert.Equal(t, runCount.Load(), 1)
	}
}
