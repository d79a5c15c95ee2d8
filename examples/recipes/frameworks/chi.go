package frameworks

import (
	"net/http"

	"github.com/go-chi/chi/v5"
)

// MountChi applies idempotent, a result of idemhttp.Middleware, to the routes of router.
func MountChi(router chi.Router, authenticate, idempotent func(http.Handler) http.Handler) {
	router.Use(authenticate, idempotent)
}
