package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"

	"github.com/idem/idem"
)

const demoSecret = "demo secret"

func runDemo(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "webhook")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	db, err := idem.Open(filepath.Join(dir, "webhook.db"))
	if err != nil {
		return err
	}
	defer db.Close()
	warehouse := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		order, _ := io.ReadAll(r.Body) // the demonstration only prints it
		fmt.Printf("  the warehouse ships %s\n", order)
	}))
	defer warehouse.Close()
	in, err := newInbox(db, demoSecret, warehouse.URL)
	if err != nil {
		return err
	}
	server := httptest.NewServer(in)
	defer server.Close()

	for _, delivery := range []struct{ description, body string }{
		{"An event arrives.", formatDelivery("evt-1", "A-1001", 1)},
		{"It is redelivered with a higher attempt counter.", formatDelivery("evt-1", "A-1001", 2)},
		{"A different event arrives with the same ID.", formatDelivery("evt-1", "B-2002", 1)},
	} {
		status, err := deliverEvent(server.URL, demoSecret, delivery.body)
		if err != nil {
			return err
		}
		fmt.Printf("%s\n  %s\n  -> %d %s\n", delivery.description, delivery.body, status, http.StatusText(status))
		if err := in.events.Drain(ctx); err != nil {
			return err
		}
	}
	return nil
}

// formatDelivery returns the body of one attempt to deliver an event.
func formatDelivery(eventID, orderID string, attempt int) string {
	return fmt.Sprintf(`{"id":%q,"type":"order.paid","attempt":%d,"data":{"order":%q}}`, eventID, attempt, orderID)
}

// deliverEvent signs body and posts it to url, as the sender does.
func deliverEvent(url, secret, body string) (status int, err error) {
	request, err := http.NewRequest(http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return 0, err
	}
	request.Header.Set(signatureHeader, computeSignature(secret, []byte(body)))
	response, err := httpClient.Do(request)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}
