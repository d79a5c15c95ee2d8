package frameworks

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testsupport/assert"
)

const requestIDHeader = "Request-Id"

// payments is the application that every framework serves.
type payments struct {
	idempotent func(http.Handler) http.Handler
	runCount   atomic.Int32
}

func newPayments(t *testing.T) *payments {
	db := idem.New(idem.NewMemoryStore())
	t.Cleanup(func() { db.Close() })
	return &payments{idempotent: idemhttp.Middleware(db.Scope("api", time.Hour), readAccount)}
}

// charge returns a receipt or an error that differs on every run. For the card "empty" it returns neither.
func (p *payments) charge(r *http.Request, card string) (string, error) {
	run := p.runCount.Add(1)
	switch card {
	case "declined":
		return "", fmt.Errorf("declined in run %d", run)
	case "invalid":
		idemhttp.NotDone(r)
		return "", fmt.Errorf("invalid in run %d", run)
	case "empty":
		return "", nil
	}
	return fmt.Sprintf("charged in run %d", run), nil
}

type result struct {
	status      int
	contentType string
	body        string
	isReplay    bool
}

// postCharge sends a request with the default client, which accepts and decodes gzip.
func postCharge(t *testing.T, serverURL, card, key string) result {
	t.Helper()
	url := serverURL + "/charges/" + card
	req := assert.Must(http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader("{}")))
	requestID := idem.NewID()
	req.Header.Set(requestIDHeader, requestID)
	req.Header.Set("Idempotency-Key", key)
	resp, err := http.DefaultClient.Do(req)
	assert.NoError(t, err)
	defer resp.Body.Close()
	assert.DeepEqual(t, resp.Header[requestIDHeader], []string{requestID})
	return result{
		status:      resp.StatusCode,
		contentType: resp.Header.Get("Content-Type"),
		body:        string(assert.Must(io.ReadAll(resp.Body))),
		isReplay:    resp.Header.Get("Idempotent-Replayed") == "true",
	}
}

type startFunc func(t *testing.T, p *payments, isNaive bool) (serverURL string)

func TestRecipeStoresAndReplaysEveryResponse(t *testing.T) {
	for name, start := range map[string]startFunc{
		"ServeMux": startServeMux,
		"chi":      startChi,
		"Echo v4":  startEcho4,
		"Echo v5":  startEcho5,
		"Gin":      startGin,
		"Fiber":    startFiber,
	} {
		t.Run(name, func(t *testing.T) {
			p := newPayments(t)
			url := start(t, p, false)
			for _, tc := range []struct {
				card           string
				expectedStatus int
				expectedText   string
			}{
				{"ok", 201, "charged in run 1"},
				{"declined", 402, "declined in run 2"},
				{"empty", 200, ""},
			} {
				first := postCharge(t, url, tc.card, tc.card)
				assert.Equal(t, first.status, tc.expectedStatus)
				assert.Contains(t, first.body, tc.expectedText)
				assert.Equal(t, first.isReplay, false)
				expected := first
				expected.isReplay = true
				assert.Equal(t, postCharge(t, url, tc.card, tc.card), expected)
			}
			assert.Contains(t, postCharge(t, url, "declined", "ok").body, "#key-reused")
			assert.Equal(t, p.runCount.Load(), 3)

			assert.Equal(t, postCharge(t, url, "invalid", "released").status, 402)
			assert.Equal(t, postCharge(t, url, "ok", "released").body, "charged in run 5")
		})
	}
}

func TestNaiveMountingLeavesErrorResponseInDoubt(t *testing.T) {
	for name, start := range map[string]startFunc{
		"Echo v4":                 startEcho4,
		"Echo v5":                 startEcho5,
		"Gin":                     startGin,
		"Gin with outer renderer": startGinWithOuterRenderer,
		"Gin with static adapter": startGinWithStaticAdapter,
		"Fiber":                   startFiber,
	} {
		t.Run(name, func(t *testing.T) {
			p := newPayments(t)
			url := start(t, p, true)
			first := postCharge(t, url, "declined", "k")
			assert.Equal(t, first.status, 402)
			assert.Contains(t, first.body, "declined in run 1")
			retry := postCharge(t, url, "declined", "k")
			assert.Equal(t, retry.status, 500)
			assert.Contains(t, retry.body, "#in-doubt")
			assert.Equal(t, p.runCount.Load(), 1)
		})
	}
}
