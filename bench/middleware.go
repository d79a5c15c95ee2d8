package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"

	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/adaptor"
	"github.com/gofiber/fiber/v3/middleware/idempotency"

	"github.com/idem/idem/idemhttp"
)

const (
	keyHeader      = "Idempotency-Key"
	smallBodyBytes = 200
)

// middlewareSystem is idemhttp around a handler that runs the operation. Its rate counts requests, or MiB
// if bodyBytes is at least 1 MiB.
func middlewareSystem(s store, bodyBytes int) system {
	name := fmt.Sprintf("Middleware on %s, %s body", s.name, formatSize(bodyBytes))
	if bodyBytes >= 1<<20 {
		name = "MiB through " + name
	}
	return system{name, func(f *fixture) callFunc {
		f.unitsPerCall = max(1, bodyBytes>>20)
		responseBody := must(json.Marshal(f.receipt))
		handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = f.runOperation(r.Context())
			w.Header().Set("Content-Type", "application/json")
			_, _ = w.Write(responseBody)
		})
		middleware := idemhttp.Middleware(ordersScope(s.open(f)), func(*http.Request) string { return "acct_1" })
		return f.newPostCall(middleware(handler), bodyBytes, responseBody)
	}}
}

// fiberSystem is Fiber's middleware with its default in-memory store and a native Fiber handler, so a request
// is converted from net/http only once. It guarantees less than idemhttp: it does not compare the method,
// path or body of a duplicate, it reruns the handler after an error or a panic, and with KeyScope unset, as
// here, all callers share their keys.
var fiberSystem = system{"Fiber", func(f *fixture) callFunc {
	responseBody := must(json.Marshal(f.receipt))
	app := fiber.New()
	app.Post("/orders", idempotency.New(idempotency.Config{KeyHeader: keyHeader}), func(c fiber.Ctx) error {
		_, _ = f.runOperation(c)
		c.Set("Content-Type", "application/json")
		return c.Send(responseBody)
	})
	return f.newPostCall(adaptor.FiberApp(app), smallBodyBytes, responseBody)
}}

// newPostCall returns a call of handler with a JSON body of at most bodyBytes. It uses no network and does not
// parse the request from text, because those costs would hide the difference between two handlers.
func (f *fixture) newPostCall(handler http.Handler, bodyBytes int, expectedResponse []byte) callFunc {
	body := must(json.Marshal(newOrder(bodyBytes)))
	return func(key string) (receipt, error) {
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, &http.Request{
			Method:        http.MethodPost,
			Host:          "shop.example",
			URL:           &url.URL{Path: "/orders"},
			RequestURI:    "/orders",
			Proto:         "HTTP/1.1",
			ProtoMajor:    1,
			ProtoMinor:    1,
			RemoteAddr:    "127.0.0.1:1234",
			Header:        http.Header{keyHeader: {key}, "Content-Type": {"application/json"}},
			Body:          io.NopCloser(bytes.NewReader(body)),
			ContentLength: int64(len(body)),
		})
		if response.Code != http.StatusOK || !bytes.Equal(response.Body.Bytes(), expectedResponse) {
			return receipt{}, fmt.Errorf("unexpected response with status %d: %.200s", response.Code, response.Body)
		}
		return f.receipt, nil
	}
}
