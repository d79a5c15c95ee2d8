package idemhttp_test

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/idem/idem/internal/testsupport/assert"
)

type encodingWriter struct {
	http.ResponseWriter
	encoder io.Writer
}

func (w encodingWriter) Write(data []byte) (int, error) { return w.encoder.Write(data) }

// wrapCompressor adds a compressor that prefers "br", which the standard library cannot decode. It labels
// such a body without encoding it.
func wrapCompressor(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		offered := r.Header.Get("Accept-Encoding")
		switch {
		case strings.Contains(offered, "br"):
			w.Header().Set("Content-Encoding", "br")
		case strings.Contains(offered, "gzip") && !strings.Contains(offered, "q=0"):
			w.Header().Set("Content-Encoding", "gzip")
			encoder := gzip.NewWriter(w)
			defer encoder.Close()
			w = encodingWriter{w, encoder}
		}
		next.ServeHTTP(w, r)
	})
}

// assertDecodable checks that actual has a coding in acceptEncoding, or none, and decodes to expectedBody.
func assertDecodable(t *testing.T, actual result, acceptEncoding, expectedBody string) {
	t.Helper()
	coding := actual.header.Get("Content-Encoding")
	if coding != "" && !slices.Contains(strings.Split(acceptEncoding, ", "), coding) {
		t.Errorf("got Content-Encoding %q for Accept-Encoding %q", coding, acceptEncoding)
	}
	if coding == "gzip" {
		decoder, err := gzip.NewReader(strings.NewReader(actual.body))
		assert.NoError(t, err)
		actual.body = string(assert.Must(io.ReadAll(decoder)))
	}
	assert.Equal(t, actual.body, expectedBody)
}

func TestReplayHonorsAcceptEncodingOfRetry(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, f *fixture) {
		writeHello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })
		mux := http.NewServeMux()
		mux.Handle("/inside", f.wrapHandler(wrapCompressor(writeHello).ServeHTTP))
		mux.Handle("/outside", wrapCompressor(f.wrapHandler(writeHello)))
		f.startServer(mux)
		for _, path := range []string{"/inside", "/outside"} {
			for _, firstOffer := range []string{"", "gzip", "br, gzip", "br"} {
				for _, offer := range []string{firstOffer, "", "gzip", "gzip;q=0, *", "identity"} {
					actual := f.send("POST", path, "", keyHeader, `"`+path+firstOffer+`"`, "Accept-Encoding", offer)
					assertDecodable(t, actual, offer, "hello")
					if path == "/outside" { // the server does not detect the type of an encoded body
						assert.Equal(t, actual.header.Get("Content-Type"), "text/plain; charset=utf-8")
					}
				}
			}
		}
		f.assertRunCount(8)
	})
}
