package idemhttp

import (
	"net/http"
	"strings"
)

// A router records the matched route in the request that it is given, and outer middleware, such as
// tracing, reads it there after the handler returns. The functions in this file preserve that.

// copyRoute copies the pattern and path values that a router set on inner to outer.
func copyRoute(outer, inner *http.Request) {
	if inner.Pattern == outer.Pattern {
		return
	}
	outer.Pattern = inner.Pattern
	_, rest, found := strings.Cut(inner.Pattern, "{")
	for found {
		// A wildcard is {name}, {name...} or, in some routers, {name:regexp}.
		if end := strings.IndexAny(rest, "}.:"); end > 0 {
			if value := inner.PathValue(rest[:end]); value != "" {
				outer.SetPathValue(rest[:end], value)
			}
		}
		_, rest, found = strings.Cut(rest, "{")
	}
}

// setPatternFromMux sets r.Pattern for a request that does not reach next, if next is a [http.ServeMux].
func setPatternFromMux(r *http.Request, next http.Handler) {
	if mux, ok := next.(*http.ServeMux); ok {
		_, r.Pattern = mux.Handler(r)
	}
}
