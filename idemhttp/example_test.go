package idemhttp_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
)

type accountKey struct{}

// authenticate represents the application's authentication middleware.
func authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), accountKey{}, "acct_1")))
	})
}

func accountID(r *http.Request) string {
	id, _ := r.Context().Value(accountKey{}).(string)
	return id
}

func printPost(handler http.Handler, target, key string) {
	r := httptest.NewRequest(http.MethodPost, target, nil)
	w := httptest.NewRecorder()
	r.Header.Set("Idempotency-Key", key)
	handler.ServeHTTP(w, r)
	fmt.Printf("%d replayed=%t %s", w.Code, w.Header().Get("Idempotent-Replayed") != "", w.Body)
}

func ExampleMiddleware() {
	db := idem.New(idem.NewMemoryStore())
	defer db.Close()
	orderCount := 0
	mux := http.NewServeMux()
	mux.HandleFunc("POST /orders", func(w http.ResponseWriter, _ *http.Request) {
		orderCount++
		fmt.Fprintln(w, "order", orderCount)
	})

	idempotent := idemhttp.Middleware(db.Scope("api", 24*time.Hour), accountID)
	handler := authenticate(idempotent(mux))

	printPost(handler, "/orders", "a")
	printPost(handler, "/orders", "a")
	printPost(handler, "/orders", "b")
	// Output:
	// 200 replayed=false order 1
	// 200 replayed=true order 1
	// 200 replayed=false order 2
}

func ExampleNotDone() {
	db := idem.New(idem.NewMemoryStore())
	defer db.Close()
	idempotent := idemhttp.Middleware(db.Scope("api", 24*time.Hour), accountID)
	handler := authenticate(idempotent(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("item") == "" {
			idemhttp.NotDone(r) // the client may correct the request and reuse its key
			http.Error(w, "item is required", http.StatusBadRequest)
			return
		}
		fmt.Fprintln(w, "ordered")
	})))

	printPost(handler, "/orders", "a")
	printPost(handler, "/orders?item=tea", "a")
	// Output:
	// 400 replayed=false item is required
	// 200 replayed=false ordered
}

func ExampleSend() {
	db := idem.New(idem.NewMemoryStore())
	defer db.Close()
	provider := httptest.NewServer(nil)
	provider.Close() // connections to it now fail

	key := db.Scope("sms", idem.Forever).Key("order-7")
	_, err := idem.Do(context.Background(), key, nil, func(ctx context.Context) (int, error) {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, provider.URL, nil)
		if err != nil {
			return 0, idem.NotDone(err)
		}
		resp, err := idemhttp.Send(http.DefaultClient, req)
		if err != nil {
			return 0, err
		}
		defer resp.Body.Close()
		return resp.StatusCode, nil
	})
	fmt.Println("safe to retry:", errors.Is(err, idem.ErrNotDone))
	// Output: safe to retry: true
}
