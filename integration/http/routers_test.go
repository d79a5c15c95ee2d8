package http_test

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-chi/chi/v5"
	chimiddleware "github.com/go-chi/chi/v5/middleware"
	"github.com/labstack/echo/v4"

	"github.com/idem/idem/internal/testsupport/assert"
)

// postOrder returns "status replayed body", with the body as its client would read it.
func postOrder(t *testing.T, url, key, acceptEncoding string) string {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(`{"cents":500}`))
	assert.NoError(t, err)
	req.Header = http.Header{
		"Idempotency-Key": {key},
		"Content-Type":    {"application/json"},
		"Accept-Encoding": {acceptEncoding},
	}
	resp, err := http.DefaultClient.Do(req)
	assert.NoError(t, err)
	defer resp.Body.Close()
	reader := resp.Body
	if resp.Header.Get("Content-Encoding") == "gzip" && strings.Contains(acceptEncoding, "gzip") {
		reader, err = gzip.NewReader(reader)
		assert.NoError(t, err)
	}
	body, err := io.ReadAll(reader)
	assert.NoError(t, err)
	return fmt.Sprintf("%d %t %s", resp.StatusCode, resp.Header.Get("Idempotent-Replayed") == "true", body)
}

func assertHasPrefix(t *testing.T, actual, prefix string) {
	t.Helper()
	if !strings.HasPrefix(actual, prefix) {
		t.Errorf("got %q, expected prefix %q", actual, prefix)
	}
}

func TestChiReplaysWithCompressorInsideOrOutside(t *testing.T) {
	for _, compressor := range []string{"outside", "inside"} {
		t.Run(compressor, func(t *testing.T) {
			var runCount atomic.Int32
			router := chi.NewRouter()
			idempotent := newMiddleware(t)
			compress := chimiddleware.Compress(5)
			if compressor == "outside" {
				router.Use(compress, idempotent)
			} else {
				router.Use(idempotent, compress)
			}
			router.Post("/orders/{id}", func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Type", "text/plain")
				w.WriteHeader(http.StatusCreated)
				fmt.Fprint(w, "order ", chi.URLParam(r, "id"), " run ", runCount.Add(1))
			})
			url := startServer(t, router) + "/orders/"
			assertHasPrefix(t, postOrder(t, url+"7", "a", "deflate, gzip"), "201 false order 7 run 1")
			assertHasPrefix(t, postOrder(t, url+"7", "a", "identity"), "201 true order 7 run 1")
			assertHasPrefix(t, postOrder(t, url+"7", "a", "gzip"), "201 true order 7 run 1")
			assertHasPrefix(t, postOrder(t, url+"8", "a", "gzip"), "422 false")
		})
	}
}

func startEchoServer(t *testing.T, e *echo.Echo) string {
	var runCount atomic.Int32
	e.POST("/orders/:id", func(c echo.Context) error {
		var order struct{ Cents int }
		if err := c.Bind(&order); err != nil || c.Param("id") == "0" {
			return echo.NewHTTPError(http.StatusNotFound, fmt.Sprint("run ", runCount.Add(1)))
		}
		body := fmt.Sprint("order ", c.Param("id"), " of ", order.Cents, " run ", runCount.Add(1))
		return c.String(http.StatusCreated, body)
	})
	return startServer(t, e) + "/orders/"
}

func TestEchoReplaysErrorWrittenInsideMiddleware(t *testing.T) {
	e := echo.New()
	idempotent := newMiddleware(t)
	e.Use(echo.WrapMiddleware(idempotent), func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			if err := next(c); err != nil {
				c.Error(err) // written now, so that it is stored
			}
			return nil
		}
	})
	url := startEchoServer(t, e)
	assertHasPrefix(t, postOrder(t, url+"7", "a", ""), "201 false order 7 of 500 run 1")
	assertHasPrefix(t, postOrder(t, url+"7", "a", ""), "201 true order 7 of 500 run 1")
	assertHasPrefix(t, postOrder(t, url+"8", "a", ""), "422 false")
	assertHasPrefix(t, postOrder(t, url+"0", "b", ""), `404 false {"message":"run 2"}`)
	assertHasPrefix(t, postOrder(t, url+"0", "b", ""), `404 true {"message":"run 2"}`)
}

func TestEchoErrorWrittenAfterMiddlewareLeavesKeyInDoubt(t *testing.T) {
	e := echo.New()
	e.Use(echo.WrapMiddleware(newMiddleware(t)))
	url := startEchoServer(t, e)
	assertHasPrefix(t, postOrder(t, url+"7", "a", ""), "201 false order 7 of 500 run 1")
	assertHasPrefix(t, postOrder(t, url+"7", "a", ""), "201 true order 7 of 500 run 1")
	assertHasPrefix(t, postOrder(t, url+"0", "b", ""), `404 false {"message":"run 2"}`)
	retry := postOrder(t, url+"0", "b", "")
	assertHasPrefix(t, retry, "500 false")
	assert.Contains(t, retry, "#in-doubt")
}
