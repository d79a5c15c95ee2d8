package idemhttp_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/idem/idem/internal/testsupport/assert"
)

func TestCookiesAreSentButNotStored(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, f *fixture) {
		f.startServer(f.wrapHandler(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Set-Cookie", "a=secret")
			w.Header()["set-cookie"] = []string{"b=secret"}
			w.Header().Set("Trailer", "Set-Cookie")
			fmt.Fprint(w, "body")
			w.Header().Set(http.TrailerPrefix+"SET-COOKIE", "c=secret")
		}))
		first := f.post("")
		assert.Equal(t, len(first.header["Set-Cookie"]), 2)
		retry := f.post("")
		assertReplayed(t, retry, first)
		assertNoSecret(t, retry)
		stored := string(f.lookupRecord().Result)
		assert.Contains(t, stored, "body")
		assert.Equal(t, strings.Contains(stored, "secret"), false)
	})
}

func TestReplayHasCurrentHeadersOfOuterMiddleware(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, f *fixture) {
		wrapped := f.wrapHandler(func(w http.ResponseWriter, _ *http.Request) {
			header := w.Header()
			header.Add("Vary", "Accept")
			header.Set("Cache-Control", "1")
			header.Del("Server")
			header.Add("Set-Cookie", "inner=1")
			fmt.Fprint(w, header.Get("Request-Id"))
		})
		f.startServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			for _, name := range []string{"Request-Id", "Vary", "Cache-Control", "Server", "Set-Cookie"} {
				w.Header().Set(name, r.Header.Get("Attempt"))
			}
			wrapped.ServeHTTP(w, r)
		}))
		first := f.post("", "Attempt", "1")
		assertHeader(t, first.header, http.Header{
			"Request-Id": {"1"}, "Vary": {"1", "Accept"}, "Server": nil, "Set-Cookie": {"1", "inner=1"},
		})
		retry := f.post("", "Attempt", "2")
		assertReplayed(t, retry, result{status: 200, body: "1"})
		assertHeader(t, retry.header, http.Header{
			"Request-Id": {"2"}, "Vary": {"2", "Accept"}, "Cache-Control": {"1"}, "Server": nil, "Set-Cookie": {"2"},
		})
	})
}
