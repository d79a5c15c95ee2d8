package frameworks

import "net/http"

// MountServeMux returns a handler that applies idempotent, a result of idemhttp.Middleware, to all routes of mux.
func MountServeMux(mux *http.ServeMux, authenticate, idempotent func(http.Handler) http.Handler) http.Handler {
	return authenticate(idempotent(mux))
}
