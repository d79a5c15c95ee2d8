// Package idemadmin is a web page on which an operator finds the keys that need attention and resolves
// them. It works with any store. A running application locks its bbolt file, so the page is an
// [http.Handler] that the application itself serves.
package idemadmin

import (
	"bytes"
	"net/http"

	"github.com/idem/idem"
)

// New returns the admin page for db. It can be mounted at any path, with or without [http.StripPrefix]:
// its links consist of a query string, and it loads no other resources.
//
// authorize is called for every request; if it returns false, the response is 403. An authorized user
// can read notes and results, and can cause an operation to run again. Only POST requests change
// records, so an authorize that rejects POST gives read-only access. Cross-origin POST requests are
// rejected. New panics if db or authorize is nil.
func New(db *idem.DB, authorize func(*http.Request) bool) http.Handler {
	if db == nil {
		panic("idemadmin: db is nil")
	}
	if authorize == nil {
		panic("idemadmin: authorize is nil; expected a function that reports whether a request is allowed")
	}
	return http.NewCrossOriginProtection().Handler(&handler{db: db, authorize: authorize})
}

type handler struct {
	db        *idem.DB
	authorize func(*http.Request) bool
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	setSecurityHeaders(w.Header())
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
	if !h.authorize(r) {
		http.Error(w, "idemadmin: request is not authorized", http.StatusForbidden)
		return
	}

	p := &page{status: http.StatusOK}
	switch r.Method {
	case http.MethodGet, http.MethodHead:
	case http.MethodPost:
		p.submitForm(h.db, r)
	default:
		w.Header().Set("Allow", "GET, HEAD, POST")
		http.Error(w, "idemadmin: method is not allowed; expected GET, HEAD or POST", http.StatusMethodNotAllowed)
		return
	}
	p.load(r.Context(), h.db, r.URL.Query())

	var body bytes.Buffer
	if err := pageTemplate.Execute(&body, p); err != nil {
		http.Error(w, "idemadmin: "+err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(p.status)
	_, _ = body.WriteTo(w) // fails only if the client has disconnected
}

func setSecurityHeaders(header http.Header) {
	header.Set("Content-Security-Policy", contentSecurityPolicy)
	header.Set("X-Frame-Options", "DENY")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "same-origin") // with no-referrer, the page's own forms would send "Origin: null"
	header.Set("Cache-Control", "no-store")
}
