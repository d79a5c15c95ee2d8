package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
)

const day = 24 * time.Hour

type payment struct {
	Cents int    `json:"cents"`
	Card  string `json:"card"`
}

type receipt struct {
	Charge string `json:"charge"`
	Entry  uint64 `json:"entry"`
}

type api struct {
	payments *idem.Scope
	gateway  *gateway
}

func newAPI(db *idem.DB, cardGateway *gateway) http.Handler {
	// Every effect of the handler is a step of a flow, so the handler may run again.
	// The flow's retention is longer than the window in which that can happen.
	requests := db.Scope("requests", day, idem.Repeatable(day))
	a := &api{payments: db.Scope("payments", 2*day), gateway: cardGateway}
	idempotent := idemhttp.Middleware(requests, readAccount)

	mux := http.NewServeMux()
	mux.Handle("POST /payments", idempotent(http.HandlerFunc(a.createPayment)))
	return authenticate(mux)
}

func (a *api) createPayment(w http.ResponseWriter, r *http.Request) {
	var input payment
	if err := json.NewDecoder(r.Body).Decode(&input); err != nil || input.Cents <= 0 || input.Card == "" {
		idemhttp.NotDone(r)
		http.Error(w, `send JSON such as {"cents":500,"card":"ok"}`, http.StatusBadRequest)
		return
	}

	key := a.payments.Key(idem.Token(r.Context()))
	result, err := idem.Flow(r.Context(), key, input, func(ctx context.Context, steps *idem.Steps) (receipt, error) {
		charge, err := idem.Do(ctx, steps.Key("charge"), input, func(ctx context.Context) (string, error) {
			return a.gateway.chargeCard(idem.Token(ctx), input.Card)
		}, idem.Repeatable(day))
		if err != nil {
			return receipt{}, err
		}
		ledgerKey := steps.Key("ledger")
		entry, err := idem.DoTx(ctx, ledgerKey, charge, func(_ context.Context, tx *bolt.Tx) (uint64, error) {
			return appendLedgerEntry(tx, readAccount(r), charge, input.Cents)
		})
		return receipt{charge, entry}, err
	})

	switch {
	case errors.Is(err, errDeclined):
		http.Error(w, "the card was declined", http.StatusPaymentRequired)
	case err != nil:
		log.Print(err)
		http.Error(w, "the payment is not finished; retry with the same key", http.StatusBadGateway)
	default:
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusCreated)
		_ = json.NewEncoder(w).Encode(result)
	}
}

// appendLedgerEntry adds an entry to the ledger and returns its sequence number.
func appendLedgerEntry(tx *bolt.Tx, account, charge string, cents int) (uint64, error) {
	ledger, err := tx.CreateBucketIfNotExists([]byte("ledger"))
	if err != nil {
		return 0, err
	}
	entry, err := ledger.NextSequence()
	if err != nil {
		return 0, err
	}
	return entry, ledger.Put(fmt.Appendf(nil, "%020d", entry), fmt.Appendf(nil, "%s %s %d", account, charge, cents))
}

var accountsByToken = map[string]string{"Bearer ann-secret": "ann", "Bearer bob-secret": "bob"}

type accountKey struct{}

func authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, ok := accountsByToken[r.Header.Get("Authorization")]
		if !ok {
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "unknown token", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), accountKey{}, name)))
	})
}

func readAccount(r *http.Request) string {
	name, _ := r.Context().Value(accountKey{}).(string)
	return name
}
