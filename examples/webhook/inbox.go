package main

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/outbox"
)

const (
	// eventRetention must exceed the time for which the sender can redeliver an event, also manually.
	eventRetention = 90 * 24 * time.Hour

	// warehouseRepeatWindow is shorter than the 24 hours for which the warehouse deduplicates by token.
	warehouseRepeatWindow = 23 * time.Hour

	maxBodyBytes    = 1 << 20
	signatureHeader = "Webhook-Signature"
)

var httpClient = &http.Client{Timeout: 30 * time.Second}

// An Event has the members of a delivery that are the same in every redelivery. It is the fingerprint,
// so it must not have the sender's attempt counter.
type Event struct {
	ID   string         `json:"id"`
	Type string         `json:"type"`
	Data jsontext.Value `json:"data,omitzero"`
}

// An inbox is an http.Handler that stores each event, for workers that process it afterwards.
type inbox struct {
	secret       string
	warehouseURL string
	scope        *idem.Scope
	events       *outbox.Outbox[Event, string]
}

func newInbox(db *idem.DB, secret, warehouseURL string) (*inbox, error) {
	in := &inbox{secret: secret, warehouseURL: warehouseURL}
	in.scope = db.Scope("webhook", eventRetention, idem.Repeatable(warehouseRepeatWindow))
	var err error
	in.events, err = outbox.New(in.scope, outbox.Config[Event, string]{Handler: in.processEvent})
	return in, err
}

func (in *inbox) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	if err != nil {
		http.Error(w, fmt.Sprintf("reading a body of at most %d bytes: %v", maxBodyBytes, err), http.StatusBadRequest)
		return
	}
	if !hmac.Equal([]byte(r.Header.Get(signatureHeader)), []byte(computeSignature(in.secret, body))) {
		http.Error(w, signatureHeader+" is not the HMAC-SHA256 of the body", http.StatusUnauthorized)
		return
	}
	event, err := decodeEvent(body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}

	err = in.events.Enqueue(r.Context(), in.scope.Key(event.ID), event)
	switch {
	case err == nil: // stored by this delivery or an earlier one
		w.WriteHeader(http.StatusNoContent)
	case errors.Is(err, idem.ErrMismatch):
		http.Error(w, "a different event has this id", http.StatusUnprocessableEntity)
	case errors.Is(err, idem.ErrInvalid):
		http.Error(w, err.Error(), http.StatusBadRequest)
	default:
		slog.Error("storing an event failed", "error", err)
		http.Error(w, "the event may not have been stored; deliver it again", http.StatusServiceUnavailable)
	}
}

// computeSignature returns the HMAC-SHA256 of body, in hexadecimal.
func computeSignature(secret string, body []byte) string {
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write(body)
	return fmt.Sprintf("%x", mac.Sum(nil))
}

func decodeEvent(body []byte) (Event, error) {
	var event Event
	if err := json.Unmarshal(body, &event); err != nil {
		return Event{}, fmt.Errorf("the body is not a JSON event in UTF-8: %w", err)
	}
	if event.ID == "" || event.Type == "" || event.Data.Kind() != '{' {
		return Event{}, errors.New(`expected an event with the strings "id" and "type" and the object "data"`)
	}
	return event, nil
}

// processEvent asks the warehouse to ship a paid order. The sender will not deliver an acknowledged event again,
// so no error is Final: the outbox retries, and keeps the event if it cannot finish.
func (in *inbox) processEvent(ctx context.Context, event Event) (string, error) {
	if event.Type != "order.paid" {
		return "ignored", nil
	}
	if err := in.postShipment(ctx, idem.Token(ctx), event.Data); err != nil {
		slog.Warn("processing an event failed", "id", event.ID, "error", err)
		return "", err
	}
	return "shipped", nil
}

// postShipment sends order to the warehouse, which ships it once for each idempotencyKey.
func (in *inbox) postShipment(ctx context.Context, idempotencyKey string, order jsontext.Value) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, in.warehouseURL, bytes.NewReader(order))
	if err != nil {
		return idem.NotDone(err)
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Idempotency-Key", idempotencyKey)
	response, err := idemhttp.Send(httpClient, request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the warehouse responded with status %d", response.StatusCode)
	}
	return nil
}
