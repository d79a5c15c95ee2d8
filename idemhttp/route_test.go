package idemhttp_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestOuterMiddlewareReadsRouteAfterHandler(t *testing.T) {
	const pattern = "POST /orders/{id}/{rest...}"
	f := newFixture(t)
	mux := http.NewServeMux()
	mux.HandleFunc(pattern, f.writeCreated)
	wrapped := idemhttp.Middleware(f.scope, readUser)(mux)
	serveOrder := func(body string) *http.Request {
		r := httptest.NewRequest(http.MethodPost, "/orders/7/a/b", strings.NewReader(body))
		r.Header = http.Header{"User": {"ann"}, keyHeader: {"k"}}
		wrapped.ServeHTTP(httptest.NewRecorder(), r)
		return r
	}

	first := serveOrder("a")
	assert.Equal(t, first.Pattern, pattern)
	assert.Equal(t, first.PathValue("id"), "7")
	assert.Equal(t, first.PathValue("rest"), "a/b")
	replayed := serveOrder("a")
	assert.Equal(t, replayed.Pattern, pattern)
	rejected := serveOrder("b")
	assert.Equal(t, rejected.Pattern, pattern)
}
