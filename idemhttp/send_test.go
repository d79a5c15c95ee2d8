package idemhttp_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testsupport/assert"
)

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// newClosedServerURL returns the URL of a local server that has been closed.
func newClosedServerURL() string {
	server := httptest.NewServer(nil)
	server.Close()
	return server.URL
}

func newPostRequest(url string) *http.Request {
	return assert.Must(http.NewRequest(http.MethodPost, url, strings.NewReader("a")))
}

// sendInsideDo calls Send inside idem.Do with a new key, and returns the error of Do.
func sendInsideDo(t *testing.T, client *http.Client, req *http.Request) error {
	_, err := idem.Do(t.Context(), newFixture(t).scope.Key("send"), nil, func(context.Context) (int, error) {
		resp, err := idemhttp.Send(client, req)
		if err != nil {
			return 0, err
		}
		return resp.StatusCode, resp.Body.Close()
	})
	return err
}

func TestSendMarksUnsentRequestNotDone(t *testing.T) {
	f := newFixture(t)
	f.useHTTP2 = true
	f.startServer(f.wrapHandler(f.writeCreated))
	canceledCtx, cancel := context.WithCancel(t.Context())
	cancel()
	wrappingClient := &http.Client{Transport: roundTripperFunc(http.DefaultTransport.RoundTrip)}
	for name, tc := range map[string]struct {
		client  *http.Client
		request *http.Request
	}{
		"connection refused":    {nil, newPostRequest(newClosedServerURL())},
		"wrapped transport":     {wrappingClient, newPostRequest(newClosedServerURL())},
		"untrusted certificate": {nil, newPostRequest(f.server.URL)},
		"canceled context":      {wrappingClient, newPostRequest(f.server.URL).WithContext(canceledCtx)},
		"invalid header":        {f.server.Client(), f.newRequest("POST", "/", "", "A", "\n")},
		"unknown scheme":        {nil, newPostRequest(strings.Replace(f.server.URL, "https", "gopher", 1))},
	} {
		t.Run(name, func(t *testing.T) { assert.ErrorIs(t, sendInsideDo(t, tc.client, tc.request), idem.ErrNotDone) })
	}
	err := sendInsideDo(t, nil, newPostRequest(newClosedServerURL()))
	if _, ok := errors.AsType[*net.OpError](err); !ok {
		t.Errorf("got %v, expected an error that wraps a *net.OpError", err)
	}
	f.assertRunCount(0)
}

func TestSendLeavesAbortedRequestInDoubtWithoutResending(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, f *fixture) {
		f.startServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			f.runCount.Add(1)
			if r.URL.Path == "/abort" {
				panic(http.ErrAbortHandler)
			}
		}))
		client := f.server.Client()
		for _, tc := range []struct{ method, body string }{{"POST", "a"}, {"POST", ""}, {"DELETE", ""}, {"GET", ""}} {
			for _, reusesConnection := range []bool{false, true} {
				client.CloseIdleConnections()
				if reusesConnection {
					assertNotReplayed(t, f.post(""), 200)
				}
				f.runCount.Store(0)
				assert.ErrorIs(t, sendInsideDo(t, client, f.newRequest(tc.method, "/abort", tc.body)), idem.ErrInDoubt)
				f.assertRunCount(1)
			}
		}
	})
}

func TestSendFailureInLookupKeepsKeyInDoubt(t *testing.T) {
	key := newFixture(t).scope.Key("send")
	searchURL := newClosedServerURL()
	reconcile := idem.Reconcile(0, func(ctx context.Context) (int, error) {
		resp, err := idemhttp.Send(nil, assert.Must(http.NewRequestWithContext(ctx, http.MethodGet, searchURL, nil)))
		if err != nil {
			return 0, err
		}
		return resp.StatusCode, resp.Body.Close()
	})
	runCount := 0
	for range 3 {
		_, err := idem.Do(t.Context(), key, nil, func(context.Context) (int, error) {
			runCount++
			return 0, errors.New("the response was lost")
		}, reconcile)
		assert.ErrorIs(t, err, idem.ErrInDoubt)
	}
	assert.Equal(t, runCount, 1)
}

func TestSendFollowsNoRedirect(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, f *fixture) {
		f.startServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			f.runCount.Add(1)
			if status, err := strconv.Atoi(r.URL.RawQuery); err == nil {
				http.Redirect(w, r, "/target", status)
			}
		}))
		for _, status := range []int{301, 302, 303, 307, 308} {
			assertNotReplayed(t, f.send("POST", fmt.Sprint("/?", status), "a"), status)
			assertNotReplayed(t, f.send("GET", fmt.Sprint("/?", status), ""), status)
		}
		f.assertRunCount(10)
		assert.Equal(t, f.server.Client().CheckRedirect == nil, true)
	})
}

// startGoAwayServer starts an HTTP/2 server that sends GOAWAY after every 20th request. It returns a function
// that reports how often the server has processed a key.
func (f *fixture) startGoAwayServer() (countRuns func(key string) int) {
	var mutex sync.Mutex
	runCounts := map[string]int{}
	f.useHTTP2 = true
	f.startServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mutex.Lock()
		runCounts[r.Header.Get(keyHeader)]++
		mutex.Unlock()
		if f.runCount.Add(1)%20 == 0 {
			w.Header().Set("Connection", "close")
		}
		_, _ = io.Copy(w, r.Body)
	}))
	return func(key string) int {
		mutex.Lock()
		defer mutex.Unlock()
		return runCounts[key]
	}
}

func TestSendLeavesNoRequestInDoubtAfterGoAway(t *testing.T) {
	for _, tc := range []struct {
		name, body string
		hasGetBody bool
	}{{"with GetBody", "a", true}, {"without GetBody", "a", false}, {"without body", "", true}} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			countRuns := f.startGoAwayServer()
			var clients sync.WaitGroup
			for client := range 16 {
				clients.Go(func() {
					for i := range 40 {
						key := fmt.Sprint(client, "-", i)
						req := f.newRequest("POST", "/", tc.body, keyHeader, key)
						if !tc.hasGetBody {
							req.GetBody = nil
						}
						actual := f.sendRequest(req)
						if !tc.hasGetBody && errors.Is(actual.err, idem.ErrNotDone) {
							assert.Equal(t, countRuns(key), 0)
							continue
						}
						assertNotReplayed(t, actual, 200)
						assert.Equal(t, actual.body, tc.body)
						assert.Equal(t, countRuns(key), 1)
					}
				})
			}
			clients.Wait()
		})
	}
}

func TestSendLeavesRequestInDoubtOnceHeaderIsSent(t *testing.T) {
	f := newFixture(t)
	f.startServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			conn.Close()
		}
	}))
	client := f.server.Client()
	client.Transport.(*http.Transport).ExpectContinueTimeout = time.Minute // so that the body is never read
	req := f.newRequest("POST", "/", "a", "Expect", "100-continue")
	assert.ErrorIs(t, sendInsideDo(t, client, req), idem.ErrInDoubt)
}

func TestSendLeavesFailureOfUnknownTransportInDoubt(t *testing.T) {
	req := newPostRequest(newClosedServerURL())
	for name, transport := range map[string]roundTripperFunc{
		"reports no connections": func(*http.Request) (*http.Response, error) {
			return nil, &net.OpError{Op: "dial", Err: io.EOF}
		},
		"reads the body for a fallback": func(r *http.Request) (*http.Response, error) {
			defer func() { _, _ = io.Copy(io.Discard, r.Body) }()
			return http.DefaultTransport.RoundTrip(r)
		},
	} {
		t.Run(name, func(t *testing.T) {
			assert.ErrorIs(t, sendInsideDo(t, &http.Client{Transport: transport}, req), idem.ErrInDoubt)
		})
	}
}

func TestSendPreservesRequestAndFraming(t *testing.T) {
	f := newFixture(t)
	f.startServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Location", "/target")
		w.WriteHeader(http.StatusTemporaryRedirect)
		fmt.Fprintf(w, "%s %s %s %s", r.Header[keyHeader], r.Header["Content-Length"], r.TransferEncoding, body)
	}))
	for _, tc := range []struct{ method, body, expected string }{
		{"POST", "ab", "[k] [2] [] ab"},
		{"POST", "", "[k] [0] [] "},
		{"GET", "", "[k] [] [] "},
	} {
		req := f.newRequest(tc.method, "/", tc.body)
		actual := f.sendRequest(req)
		assert.Equal(t, actual.status, http.StatusTemporaryRedirect)
		assert.Equal(t, actual.body, tc.expected)
		if req.GetBody == nil || len(req.Header) != 2 {
			t.Errorf("%s %q: Send modified the caller's request", tc.method, tc.body)
		}
	}
}
