package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/mail"
	"strings"

	"github.com/idem/idem"
)

const maxRequestBytes = 4 << 10

func (s *service) handleCreateOrder(w http.ResponseWriter, r *http.Request) {
	idempotencyKey := r.Header.Get("Idempotency-Key")
	if idempotencyKey == "" {
		http.Error(w, "the Idempotency-Key header is required", http.StatusBadRequest)
		return
	}
	request, err := parseOrderRequest(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	created, err := s.createOrder(r.Context(), idempotencyKey, request)
	switch {
	case errors.Is(err, idem.ErrMismatch):
		http.Error(w, "this Idempotency-Key was used for another order", http.StatusUnprocessableEntity)
	case errors.Is(err, idem.ErrInvalid):
		http.Error(w, err.Error(), http.StatusBadRequest)
	case err != nil:
		slog.ErrorContext(r.Context(), "creating an order", "error", err)
		http.Error(w, "retry with the same Idempotency-Key", http.StatusServiceUnavailable)
	default:
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusCreated)
		_ = json.NewEncoder(w).Encode(created) // if the client has disconnected, its retry gets the same order
	}
}

func parseOrderRequest(body io.Reader) (request orderRequest, err error) {
	if err := json.NewDecoder(body).Decode(&request); err != nil {
		return request, fmt.Errorf("the body is not a JSON order: %w", err)
	}
	address, err := mail.ParseAddress(request.Email)
	if err != nil {
		return request, fmt.Errorf("email is not an address: %w", err)
	}
	request.Email = address.Address
	if request.Item == "" || strings.ContainsRune(request.Item, 0) {
		return request, errors.New("item is empty or contains a NUL character")
	}
	return request, nil
}
