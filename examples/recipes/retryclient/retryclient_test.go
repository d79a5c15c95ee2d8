package retryclient

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testsupport/assert"
)

func startServer(t *testing.T, handler http.HandlerFunc) (url string) {
	db := idem.New(idem.NewMemoryStore())
	t.Cleanup(func() { db.Close() })
	readAccount := func(*http.Request) string { return "ann" }
	idempotent := idemhttp.Middleware(db.Scope("api", time.Hour), readAccount, idemhttp.MaxWait(0))
	server := httptest.NewServer(idempotent(handler))
	t.Cleanup(server.Close)
	return server.URL
}

// newPostFunc returns a function that posts an intent and returns the final body. It passes each response,
// including those that are retried, to onResponse.
func newPostFunc(t *testing.T, onResponse func(*http.Response)) func(Intent) string {
	client := NewClient()
	client.Logger = nil
	client.RetryWaitMin = 10 * time.Millisecond
	client.HTTPClient.Timeout = 500 * time.Millisecond
	checkRetry := client.CheckRetry
	client.CheckRetry = func(ctx context.Context, resp *http.Response, err error) (bool, error) {
		if err == nil {
			onResponse(resp)
		}
		return checkRetry(ctx, resp, err)
	}
	return func(intent Intent) string {
		resp, err := Post(t.Context(), client, intent)
		assert.NoError(t, err)
		defer resp.Body.Close()
		return string(assert.Must(io.ReadAll(resp.Body)))
	}
}

func TestClientRetriesUntilResponseIsReplayed(t *testing.T) {
	var runCount atomic.Int32
	conflictReceived := make(chan struct{})
	releaseHandler := sync.OnceFunc(func() { close(conflictReceived) })
	defer releaseHandler()
	url := startServer(t, func(w http.ResponseWriter, _ *http.Request) {
		<-conflictReceived // the first attempt times out, and the second receives 409
		w.WriteHeader(http.StatusBadGateway)
		fmt.Fprint(w, "run ", runCount.Add(1))
	})
	replayCount := 0
	postIntent := newPostFunc(t, func(resp *http.Response) {
		if resp.StatusCode == http.StatusConflict {
			releaseHandler()
		} else if resp.Header.Get("Idempotent-Replayed") != "" {
			replayCount++
		}
	})

	first := NewIntent(url, []byte("{}"))
	second := NewIntent(url, []byte("{}"))
	expectedBodies := []string{"run 1", "run 1", "run 2"}
	for i, intent := range []Intent{first, first, second} {
		assert.Equal(t, postIntent(intent), expectedBodies[i])
		assert.Equal(t, replayCount, i+1)
	}
}

func TestClientDoesNotRetryKeyInDoubt(t *testing.T) {
	url := startServer(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	responseCount := 0
	postIntent := newPostFunc(t, func(*http.Response) { responseCount++ })
	assert.Contains(t, postIntent(NewIntent(url, []byte("{}"))), "#in-doubt")
	assert.Equal(t, responseCount, 1)
}
