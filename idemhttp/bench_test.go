package idemhttp_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testsupport/assert"
)

// A discardWriter is a http.ResponseWriter that retains only its header.
type discardWriter http.Header

func (w discardWriter) Header() http.Header          { return http.Header(w) }
func (discardWriter) Write(data []byte) (int, error) { return len(data), nil }
func (discardWriter) WriteHeader(int)                {}

func BenchmarkMiddleware(b *testing.B) {
	const item = `{"currency":"eur","amount":1999,"customer":"cus_0123456789","description":"` +
		`Two tickets for the evening performance, row F, with a programme",` +
		`"metadata":{"order":"12345678","channel":"web"}}`
	responseBody := []byte(item)
	handler := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", jsonType)
		_, _ = w.Write(responseBody)
	})
	for _, itemCount := range []int{1, 5000, 50000} {
		body := []byte("[" + strings.Repeat(item+",", itemCount-1) + item + "]")
		for _, mode := range []string{"first", "replay"} {
			b.Run(fmt.Sprintf("%s/%dB", mode, len(body)), func(b *testing.B) {
				db := idem.New(idem.NewMemoryStore())
				defer db.Close()
				wrapped := idemhttp.Middleware(db.Scope("api", time.Hour), readUser)(handler)
				key := []string{"k"}
				reader := new(bytes.Reader)
				w := discardWriter{}
				r := httptest.NewRequest(http.MethodPost, "/charges", nil)
				r.Header = http.Header{"User": {"ann"}, keyHeader: key, "Content-Type": {jsonType}}
				r.Body = io.NopCloser(reader)
				r.ContentLength = int64(len(body))
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					if mode == "first" {
						key[0] = strconv.Itoa(i)
					}
					reader.Reset(body)
					clear(w)
					wrapped.ServeHTTP(w, r)
				}
				assert.Equal(b, w.Header().Get("Content-Type"), jsonType)
			})
		}
	}
}
