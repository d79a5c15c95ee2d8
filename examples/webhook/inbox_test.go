package main

import (
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/testsupport/assert"
)

// A fakeWarehouse ships once for each idempotency key.
type fakeWarehouse struct {
	url string

	mu             sync.Mutex
	seenKeys       map[string]bool
	shipmentCounts map[string]int // by request body
	requestCount   int
}

// startWarehouse starts a fakeWarehouse, which calls respond after each request has had its effect.
func startWarehouse(t *testing.T, respond http.HandlerFunc) *fakeWarehouse {
	warehouse := &fakeWarehouse{seenKeys: map[string]bool{}, shipmentCounts: map[string]int{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if order, err := io.ReadAll(r.Body); err == nil {
			warehouse.shipOrder(r.Header.Get("Idempotency-Key"), string(order))
			respond(w, r)
		}
	}))
	t.Cleanup(server.Close)
	warehouse.url = server.URL
	return warehouse
}

func respondOK(http.ResponseWriter, *http.Request) {}

func (w *fakeWarehouse) shipOrder(idempotencyKey, order string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.requestCount++
	if !w.seenKeys[idempotencyKey] {
		w.seenKeys[idempotencyKey] = true
		w.shipmentCounts[order]++
	}
}

func (w *fakeWarehouse) readCounts() (shipmentCounts map[string]int, requestCount int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.shipmentCounts), w.requestCount
}

func startInbox(t *testing.T, db *idem.DB, warehouse *fakeWarehouse) (in *inbox, url string) {
	in = assert.Must(newInbox(db, demoSecret, warehouse.url))
	server := httptest.NewServer(in)
	t.Cleanup(server.Close)
	return in, server.URL
}

func assertDeliveryStatus(t *testing.T, url, body string, expectedStatus int) {
	t.Helper()
	assert.Equal(t, assert.Must(deliverEvent(url, demoSecret, body)), expectedStatus)
}

func TestInboxAcknowledgesRedeliveryAndRunsNothing(t *testing.T) {
	warehouse := startWarehouse(t, respondOK)
	in, url := startInbox(t, idemtest.New(t), warehouse)
	const data = `{"cents":12345678901234567890,"name":"<b>Zoë</b>\u001b"}`
	deliveries := []string{
		`{"id":"e1","type":"order.paid","attempt":1,"data":` + data + `}`,
		`{"id":"e1","type":"order.paid","attempt":2,"data":` + data + `}`,
		`{"attempt": 3, "data": {"name": "<b>Zo\u00eb</b>\u001b", "cents": 12345678901234567890},` + "\r\n" +
			`"type": "order.paid", "id": "e1"}`,
		`{"id":"e2","type":"order.viewed","attempt":1,"data":{}}`,
	}
	for range 2 { // before and after the events are processed
		for _, body := range deliveries {
			assertDeliveryStatus(t, url, body, http.StatusNoContent)
		}
		assertDeliveryStatus(t, url, formatDelivery("e1", "another", 1), http.StatusUnprocessableEntity)
		assert.NoError(t, in.events.Drain(t.Context()))
	}
	shipmentCounts, requestCount := warehouse.readCounts()
	assert.DeepEqual(t, shipmentCounts, map[string]int{data: 1})
	assert.Equal(t, requestCount, 1)
}

func TestInboxRejectsInvalidDeliveryAndStoresNothing(t *testing.T) {
	db := idemtest.New(t)
	_, url := startInbox(t, db, startWarehouse(t, respondOK))
	assert.Equal(t, assert.Must(deliverEvent(url, "wrong", formatDelivery("e1", "A", 1))), http.StatusUnauthorized)
	for _, body := range []string{
		"",
		"null",
		`{"id":"e1","type":"order.paid"}`,
		`{"id":"e1","data":{}}`,
		`{"id":"e1","id":"e2","type":"order.paid","data":{}}`,
		"{\"id\":\"e\xff\",\"type\":\"order.paid\",\"data\":{}}",
		formatDelivery("", "A", 1),
		formatDelivery(strings.Repeat("e", 2000), "A", 1),
		formatDelivery("e1", strings.Repeat("A", maxBodyBytes), 1),
	} {
		assertDeliveryStatus(t, url, body, http.StatusBadRequest)
	}
	for record, err := range db.List(t.Context()) {
		t.Errorf("got record %s and error %v, expected an empty store", record.Key, err)
	}
}

func TestInboxDoesNotAcknowledgeWhenStoreFails(t *testing.T) {
	db := idemtest.New(t)
	_, url := startInbox(t, db, startWarehouse(t, respondOK))
	assert.NoError(t, db.Close())
	assertDeliveryStatus(t, url, formatDelivery("e1", "A", 1), http.StatusServiceUnavailable)
}

func TestInboxRetriesWithSameTokenAfterWarehouseError(t *testing.T) {
	var failOnce sync.Once
	warehouse := startWarehouse(t, func(w http.ResponseWriter, _ *http.Request) {
		failOnce.Do(func() { w.WriteHeader(http.StatusBadGateway) })
	})
	in, url := startInbox(t, idemtest.New(t), warehouse)
	assertDeliveryStatus(t, url, formatDelivery("e1", "A", 1), http.StatusNoContent)
	assert.NoError(t, in.events.Drain(t.Context()))
	shipmentCounts, requestCount := warehouse.readCounts()
	assert.DeepEqual(t, shipmentCounts, map[string]int{`{"order":"A"}`: 1})
	assert.Equal(t, requestCount, 2)
}
