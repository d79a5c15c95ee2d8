package provider

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

// A behavior is how the fake provider handles one POST.
type behavior int

const (
	accept behavior = iota
	reject
	rateLimit
	loseRequest  // abort without sending the mail
	loseResponse // send the mail, then abort
	failAfterSending
)

const (
	rateLimitDelay = time.Hour
	searchLag      = time.Minute
)

type sentMail struct {
	ID        string
	reference string
	sentAt    time.Time
}

// A fakeProvider handles each POST as its next behavior specifies. Its search lags by searchLag.
type fakeProvider struct {
	deduplicates bool

	mutex     sync.Mutex
	behaviors []behavior
	mails     []sentMail
}

func (p *fakeProvider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if r.Method == http.MethodGet {
		_ = json.NewEncoder(w).Encode(p.searchMails(r.FormValue("reference")))
		return
	}
	next := p.behaviors[0]
	p.behaviors = p.behaviors[1:]
	switch next {
	case accept:
		_ = json.NewEncoder(w).Encode(p.sendMail(r))
	case reject:
		w.WriteHeader(http.StatusUnprocessableEntity)
	case rateLimit:
		w.Header().Set("Retry-After", fmt.Sprint(int(rateLimitDelay.Seconds())))
		w.WriteHeader(http.StatusTooManyRequests)
	case loseRequest:
		panic(http.ErrAbortHandler)
	case loseResponse:
		p.sendMail(r)
		panic(http.ErrAbortHandler)
	case failAfterSending:
		p.sendMail(r)
		w.WriteHeader(http.StatusBadGateway)
	}
}

func (p *fakeProvider) sendMail(r *http.Request) sentMail {
	for _, mail := range p.mails {
		if p.deduplicates && mail.reference == r.Header.Get("Idempotency-Key") {
			return mail
		}
	}
	var body struct{ Reference string }
	_ = json.NewDecoder(r.Body).Decode(&body)
	mail := sentMail{ID: fmt.Sprint("mail-", len(p.mails)+1), reference: body.Reference, sentAt: time.Now()}
	p.mails = append(p.mails, mail)
	return mail
}

func (p *fakeProvider) searchMails(reference string) []sentMail {
	return slices.DeleteFunc(slices.Clone(p.mails), func(mail sentMail) bool {
		return mail.reference != reference || time.Since(mail.sentAt) < searchLag
	})
}

// startProvider serves p on an in-memory network, and returns its client and a new key.
func startProvider(t *testing.T, p *fakeProvider) (*Client, idem.Key) {
	db := idem.New(idem.NewMemoryStore())
	t.Cleanup(func() { db.Close() })
	server := httptest.NewTestServer(t, p)
	httpClient := server.Client()
	return &Client{HTTP: httpClient, URL: server.URL}, db.Scope("welcome", idem.Forever).Key("ann")
}

var welcomeMail = Mail{To: "ann@example.com"}

func TestSendOnceRetriesWithOneIdempotencyKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &fakeProvider{
			deduplicates: true,
			behaviors:    []behavior{rateLimit, loseResponse, rateLimit, failAfterSending, accept},
		}
		client, key := startProvider(t, p)
		start := time.Now()
		for range 2 {
			id, err := client.SendOnce(t.Context(), key, welcomeMail)
			assert.NoError(t, err)
			assert.Equal(t, id, "mail-1")
		}
		assert.Equal(t, len(p.mails), 1)
		assert.Equal(t, len(p.behaviors), 0)
		assert.Equal(t, time.Since(start).Truncate(rateLimitDelay), 2*rateLimitDelay)
	})
}

func TestSendOnceStoresRejection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, key := startProvider(t, &fakeProvider{behaviors: []behavior{reject}})
		for range 2 {
			_, err := client.SendOnce(t.Context(), key, welcomeMail)
			assert.ErrorIs(t, err, &idem.FinalError{Code: "rejected"})
		}
	})
}

func TestSendOnceWithLookupSendsOneMailWithoutDeduplication(t *testing.T) {
	for name, behaviors := range map[string][]behavior{
		"lost response": {rateLimit, loseResponse},
		"lost request":  {loseRequest, accept},
		"both":          {loseRequest, failAfterSending},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := &fakeProvider{behaviors: behaviors}
				client, key := startProvider(t, p)
				id, err := client.SendOnceWithLookup(t.Context(), key, welcomeMail)
				assert.NoError(t, err)
				assert.Equal(t, id, "mail-1")
				assert.Equal(t, len(p.mails), 1)
			})
		})
	}
}
