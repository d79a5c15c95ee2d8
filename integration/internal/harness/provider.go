package harness

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/idem/idem/internal/testsupport/assert"
)

// A Receipt is the provider's response to an accepted request.
type Receipt struct{ ID string }

// An Effect is a request that the provider has accepted.
type Effect struct {
	Operation int
	Receipt   Receipt

	acceptedAt time.Time
}

// A Provider is a local HTTP service that does not deduplicate. It rejects 4% of the requests with status 429,
// and closes the connection instead of responding after accepting another 2%. Its search finds an effect only
// after a lag.
type Provider struct {
	Client    Client
	searchLag time.Duration

	mu          sync.Mutex
	effects     []Effect
	byReference map[string]Effect
	signals     map[int]chan struct{} // by the number of effects at which each is closed
	counts      ProviderCounts
}

// ProviderCounts counts the requests that a [Provider] has received.
type ProviderCounts struct {
	Requests, RateLimited, LostResponses        int
	SearchHits, SearchMisses, SearchesDuringLag int
}

// StartProvider starts a provider, which stops when the test ends.
func StartProvider(t *testing.T, searchLag time.Duration) *Provider {
	p := &Provider{searchLag: searchLag, byReference: map[string]Effect{}, signals: map[int]chan struct{}{}}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /effects/{reference}/{operation}", p.handleSend)
	mux.HandleFunc("GET /effects/{reference}", p.handleSearch)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	p.Client = Client{URL: server.URL, MinAge: searchLag + maxTransitTime}
	return p
}

// maxTransitTime is how long a request is assumed to be in transit at most, on a machine under load.
const maxTransitTime = time.Second

func (p *Provider) handleSend(w http.ResponseWriter, r *http.Request) {
	operation := assert.Must(strconv.Atoi(r.PathValue("operation")))
	p.mu.Lock()
	defer p.mu.Unlock()
	p.counts.Requests++
	if p.counts.Requests%25 == 10 {
		p.counts.RateLimited++
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
		return
	}
	effect := Effect{Operation: operation, Receipt: Receipt{ID: rand.Text()}, acceptedAt: time.Now()}
	p.effects = append(p.effects, effect)
	p.byReference[r.PathValue("reference")] = effect
	if signal, ok := p.signals[len(p.effects)]; ok {
		close(signal)
	}
	if p.counts.Requests%50 == 5 {
		p.counts.LostResponses++
		panic(http.ErrAbortHandler)
	}
	_ = json.NewEncoder(w).Encode(effect.Receipt) // the client may have been killed
}

func (p *Provider) handleSearch(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	effect, exists := p.byReference[r.PathValue("reference")]
	switch {
	case !exists:
		p.counts.SearchMisses++
		w.WriteHeader(http.StatusNotFound)
	case time.Since(effect.acceptedAt) < p.searchLag:
		p.counts.SearchesDuringLag++
		w.WriteHeader(http.StatusNotFound)
	default:
		p.counts.SearchHits++
		_ = json.NewEncoder(w).Encode(effect.Receipt) // the client may have been killed
	}
}

// SignalAt returns a channel that is closed once there are effectCount effects.
func (p *Provider) SignalAt(effectCount int) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	signal := make(chan struct{})
	p.signals[effectCount] = signal
	if effectCount <= len(p.effects) {
		close(signal)
	}
	return signal
}

// Effects returns the effects in the order in which they happened.
func (p *Provider) Effects() []Effect {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.effects)
}

// Counts returns the numbers of requests so far.
func (p *Provider) Counts() ProviderCounts {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.counts
}

// CheckEachEffectOnce returns an error unless each operation in [0, operationCount) has had exactly one effect.
func (p *Provider) CheckEachEffectOnce(operationCount int) error {
	effectCounts := make([]int, operationCount)
	for _, effect := range p.Effects() {
		effectCounts[effect.Operation]++
	}
	var missing, repeated []int
	for operation, effectCount := range effectCounts {
		if effectCount == 0 {
			missing = append(missing, operation)
		} else if effectCount > 1 {
			repeated = append(repeated, operation)
		}
	}
	if len(missing)+len(repeated) > 0 {
		return fmt.Errorf("operations with no effect: %v; with a repeated effect: %v", missing, repeated)
	}
	return nil
}
