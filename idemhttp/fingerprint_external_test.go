package idemhttp_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/idem/idem/internal/testsupport/assert"
)

const (
	multipartTypeX = "multipart/form-data; boundary=X"
	multipartTypeY = "multipart/form-data; boundary=Y"
)

// buildMultipart returns a multipart body. Each field is "name=content", and the name "file" is an upload.
func buildMultipart(boundary string, fields ...string) string {
	var body strings.Builder
	for _, field := range fields {
		name, content, _ := strings.Cut(field, "=")
		if name == "file" {
			name += `"; filename="f`
		}
		fmt.Fprintf(&body, "--%s\r\nContent-Disposition: form-data; name=\"%s\"\r\n\r\n%s\r\n", boundary, name, content)
	}
	return body.String() + "--" + boundary + "--\r\n"
}

type requestSpec struct{ requestLine, contentType, body, contentEncoding string }

func withLine(requestLine string) requestSpec { return requestSpec{requestLine: requestLine} }

func withBody(contentType, body string) requestSpec {
	return requestSpec{"POST /", contentType, body, ""}
}

func withJSON(body string) requestSpec { return withBody(jsonType, body) }

func withParts(fields ...string) requestSpec {
	return withBody(multipartTypeX, buildMultipart("X", fields...))
}

var equalRequests = map[string][2]requestSpec{
	"query order":       {withLine("POST /?a=1&b=+"), withLine("POST /?b=%20&a=1")},
	"redundant charset": {withJSON("{}"), withBody("Application/JSON;charset=UTF-8", "{}")},
	"identity encoding": {{"POST /", jsonType, "{}", "identity"}, withJSON("{ }")},
	"member order":      {withJSON(`{"a":1,"b":{"x":1,"y":2}}`), withJSON(`{"b":{"y":2,"x":1}, "a":1}`)},
	"json suffix":       {withBody("a/b+json", `{"a":1,"b":2}`), withBody("a/b+json", `{"b":2,"a":1}`)},
	"malformed json":    {withJSON(`{"a":`), withJSON(`{"a":`)},
	"form field order":  {withBody(formType, "a=1&b=2"), withBody(formType, "b=2&a=%31")},
	"boundary": {
		withParts("a=1", "file=abc"),
		withBody(multipartTypeY, buildMultipart("Y", "file=abc", "a=1")),
	},
}

var differentRequests = map[string][2]requestSpec{
	"method":          {withLine("POST /a"), withLine("PUT /a")},
	"path":            {withLine("POST /a"), withLine("POST /b")},
	"escaped slash":   {withLine("POST /a/b"), withLine("POST /a%2Fb")},
	"stripped prefix": {withLine("POST /a"), withLine("POST /v1/a")},
	"query":           {withLine("POST /?a=1"), withLine("POST /?a=2")},
	"repeated name":   {withLine("POST /?a=1&a=2"), withLine("POST /?a=2&a=1")},
	"malformed query": {withLine("POST /?a=%x1"), withLine("POST /?a=%x2")},
	"media type":      {withJSON("{}"), withBody("application/merge-patch+json", "{}")},
	"charset":         {withBody("text/plain;charset=utf-8", "é"), withBody("text/plain;charset=latin1", "é")},
	"parameter":       {withBody(jsonType+";v=1", "{}"), withBody(jsonType+";v=2", "{}")},
	"encoding":        {{"POST /", "", "a", "gzip"}, {"POST /", "", "a", "br"}},
	"element order":   {withJSON(`[1,2]`), withJSON(`[2,1]`)},
	"large integer":   {withJSON(`9007199254740992`), withJSON(`9007199254740993`)},
	"duplicate name":  {withJSON(`{"a":1,"A":2}`), withJSON(`{"A":2,"a":1}`)},
	"json lines":      {withJSON("1\n2"), withJSON("1\n3")},
	"json as text":    {withBody("text/plain", `{"a":1}`), withBody("text/plain", `{"a": 1}`)},
	"json as form":    {withBody(formType, `{"to":"a+b"}`), withBody(formType, `{"to":"a b"}`)},
	"file content":    {withParts("file=abc"), withParts("file=abd")},
	"part name":       {withParts("a=1"), withParts("b=1")},
	"repeated part":   {withParts("a=1", "a=2"), withParts("a=2", "a=1")},
	"wrong boundary": {
		withBody(multipartTypeY, buildMultipart("X", "a=1")),
		withBody(multipartTypeY, buildMultipart("X", "a=2")),
	},
	"mixed part order": {
		withBody("multipart/mixed;boundary=X", buildMultipart("X", "a=1", "b=2")),
		withBody("multipart/mixed;boundary=X", buildMultipart("X", "b=2", "a=1")),
	},
}

// runRequestPairs sends the first request of each pair, then the second with the same key, and then the first
// again. It passes the first two results to check.
func runRequestPairs(t *testing.T, pairs map[string][2]requestSpec, check func(t *testing.T, first, second result)) {
	forEachProtocol(t, func(t *testing.T, f *fixture) {
		wrapped := f.wrapHandler(f.writeCreated)
		mux := http.NewServeMux()
		mux.Handle("/", wrapped)
		mux.Handle("/v1/", http.StripPrefix("/v1", wrapped))
		f.startServer(mux)
		for name, pair := range pairs {
			t.Run(name, func(t *testing.T) {
				sendSpec := func(spec requestSpec) result {
					method, target, _ := strings.Cut(spec.requestLine, " ")
					return f.send(method, target, spec.body,
						keyHeader, name, "Content-Type", spec.contentType, "Content-Encoding", spec.contentEncoding)
				}
				first := sendSpec(pair[0])
				assertNotReplayed(t, first, 201)
				assert.Equal(t, first.body, fmt.Sprintf("run %d of %s", f.runCount.Load(), pair[0].body))
				check(t, first, sendSpec(pair[1]))
				assertReplayed(t, sendSpec(pair[0]), first)
			})
		}
	})
}

func TestEquivalentRequestIsReplayed(t *testing.T) {
	runRequestPairs(t, equalRequests, func(t *testing.T, first, second result) { assertReplayed(t, second, first) })
}

func TestDifferentRequestWithSameKeyIsRejected(t *testing.T) {
	runRequestPairs(t, differentRequests, func(t *testing.T, _, second result) {
		assertProblem(t, second, 422, "key-reused")
	})
}
