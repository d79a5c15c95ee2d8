package idemhttp_test

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testsupport/assert"
)

// responseWriters use the features of http.ResponseWriter that the recorder must reproduce.
var responseWriters = map[string]func(http.ResponseWriter){
	"no write": func(w http.ResponseWriter) { w.Header().Set("A", "1") },
	"header values": func(w http.ResponseWriter) {
		w.Header().Set("Content-Disposition", `attachment; filename="a,b.txt"`)
		w.Header()["Link"] = []string{"</z>", "</a>", ""}
		w.Header()["lower"] = []string{"\xff"}
		_, _ = w.Write([]byte{0, 0xff, 0xfe})
	},
	"sniffed": func(w http.ResponseWriter) {
		fmt.Fprint(w, "<ht")
		fmt.Fprint(w, "ml>")
	},
	"not sniffed": func(w http.ResponseWriter) {
		w.Header()["Content-Type"] = nil
		fmt.Fprint(w, "<html>")
	},
	"late header": func(w http.ResponseWriter) {
		fmt.Fprint(w, "a")
		w.Header().Set("Late", "1")
		w.WriteHeader(http.StatusGone)
	},
	"early hints": func(w http.ResponseWriter) {
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set("A", "1")
		w.WriteHeader(http.StatusAccepted)
	},
	"no content": func(w http.ResponseWriter) {
		w.WriteHeader(http.StatusNoContent)
		if _, err := fmt.Fprint(w, "a"); !errors.Is(err, http.ErrBodyNotAllowed) {
			panic(err)
		}
	},
	"streaming": func(w http.ResponseWriter) {
		fmt.Fprint(w, "a")
		w.(http.Flusher).Flush()
		fmt.Fprint(w, "b")
		controller := http.NewResponseController(w)
		fmt.Fprint(w, controller.Flush(), controller.EnableFullDuplex())
		fmt.Fprint(w, controller.SetWriteDeadline(time.Time{}), controller.SetReadDeadline(time.Time{}))
	},
	"declared trailer": func(w http.ResponseWriter) {
		w.Header().Set("Trailer", "sum, Unset")
		fmt.Fprint(w, "a")
		w.Header()["Sum"] = []string{"1", "2"}
	},
	"undeclared trailer": func(w http.ResponseWriter) {
		w.Header().Set(http.TrailerPrefix+"Early", "1")
		fmt.Fprint(w, "a")
		w.Header().Set(http.TrailerPrefix+"Late", "2")
	},
}

// formatResult formats actual without the header fields that may differ between equal responses.
func formatResult(actual result) string {
	for _, name := range []string{"Date", "Content-Length", "Idempotent-Replayed"} {
		actual.header.Del(name)
	}
	return fmt.Sprintf("%d %q %q %q %v", actual.status, actual.header, actual.body, actual.trailer, actual.err)
}

func TestFirstResponseAndReplayEqualUnwrappedResponse(t *testing.T) {
	for name, writeResponse := range responseWriters {
		t.Run(name, func(t *testing.T) {
			forEachProtocol(t, func(t *testing.T, f *fixture) {
				handler := func(w http.ResponseWriter, _ *http.Request) { writeResponse(w) }
				mux := http.NewServeMux()
				mux.HandleFunc("/unwrapped", handler)
				mux.Handle("/", f.wrapHandler(handler))
				f.startServer(mux)
				expected := formatResult(f.send("POST", "/unwrapped", ""))
				for range 2 {
					assert.Equal(t, formatResult(f.post("")), expected)
				}
				f.assertRunCount(1)
			})
		})
	}
}

func TestRecorderRejectsWritePastContentLength(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, f *fixture) {
		f.startServer(f.wrapHandler(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "2")
			fmt.Fprint(w, "ab")
			_, err := fmt.Fprint(w, "\n")
			assert.ErrorIs(t, err, http.ErrContentLength)
		}))
		assertNotReplayed(t, f.post(""), 200)
		assertReplayed(t, f.post(""), result{status: 200, body: "ab"})
	})
}

func TestRecorderSendsNothingBeforeResponseIsStored(t *testing.T) {
	f := newFixture(t)
	f.startServer(f.wrapHandler(func(w http.ResponseWriter, _ *http.Request) {
		controller := http.NewResponseController(w)
		fmt.Fprint(w, strings.Repeat("a", 1<<16))
		controller.Flush()
		_, _, err := controller.Hijack()
		assert.ErrorIs(t, err, http.ErrNotSupported)
		panic("after the flush")
	}))
	assert.Equal(t, f.post("").status, 0)
}

func TestOversizedResponseIsSentButNotStored(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, f *fixture) {
		f.startServer(f.wrapHandler(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Trailer", "Sum")
			w.WriteHeader(http.StatusCreated)
			w.Header().Set("Sum", "1")
			fmt.Fprint(w, "<html>")
			_, _ = io.Copy(w, r.Body)
			fmt.Fprint(w, "end")
		}, idemhttp.MaxResponseBytes(1009)))
		for _, size := range []int{1000, 1001, 100000} {
			body := strings.Repeat("x", size)
			first := f.post(body, keyHeader, strconv.Itoa(size))
			if first.status != 201 || first.body != "<html>"+body+"end" || first.trailer.Get("Sum") != "1" {
				t.Errorf("size %d: got %v, expected the complete 201 response", size, first)
			}
			assertHeader(t, first.header, http.Header{"Content-Type": {"text/html; charset=utf-8"}, "Sum": nil})

			retry := f.post(body, keyHeader, strconv.Itoa(size))
			if size == 1000 {
				assertReplayed(t, retry, first)
				continue
			}
			assertProblem(t, retry, 500, "response-too-large")
			assert.Contains(t, retry.body, "status 201")
		}
		f.assertRunCount(3)
	})
}

func TestResponseLimitHasDefaultAndMaximum(t *testing.T) {
	for size, opts := range map[int][]idemhttp.Option{
		10<<20 + 1: nil,
		63<<20 + 1: {idemhttp.MaxResponseBytes(math.MaxInt64)},
	} {
		writeBody := func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, size)) }
		handler := newFixture(t).wrapHandler(writeBody, opts...)
		assert.Equal(t, len(callHandler(t.Context(), handler, nil).body), size)
		assertProblem(t, callHandler(t.Context(), handler, nil), 500, "response-too-large")
	}
}
