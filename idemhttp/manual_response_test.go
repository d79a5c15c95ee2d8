package idemhttp_test

import (
	"encoding/json"
	"net/http"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestManualResponseIsValidatedAndReplayed(t *testing.T) {
	expectLog(t, "status")
	f := newInDoubtFixture(t)
	resolveAndRetry := func(manual string) result {
		t.Helper()
		assert.NoError(t, idem.Resolve(t.Context(), f.lookupRecord(), json.RawMessage(manual), nil))
		return f.post("")
	}
	for _, invalid := range []string{
		`{}`,
		`null`,
		`"ok"`,
		`{"status":103}`,
		`{"status":200,"headers":{}}`,
		`{"status":200,"header":{"a b":"c"}}`,
		`{"status":200,"header":{"A":"b\r\nC: d"}}`,
		`{"status":200,"header":{"A":1}}`,
	} {
		assertProblem(t, resolveAndRetry(invalid), 500, "response-unreadable")
	}
	assertReplayed(t, resolveAndRetry(`{"status":202,"body":"é\n"}`), result{status: 202, body: "é\n"})

	retry := resolveAndRetry(`{
		"status": 201,
		"header": {"link": ["a", "b"], "Location": "/7", "set-cookie": "a=b", "Content-Length": "1"},
		"body": {"id":7}
	}`)
	assertReplayed(t, retry, result{status: 201, body: `{"id":7}`})
	assertHeader(t, retry.header, http.Header{
		"Link": {"a", "b"}, "Location": {"/7"}, "Content-Type": {jsonType}, "Set-Cookie": nil,
	})
	f.assertRunCount(1)
}

func TestResolveWithMapIsReplayed(t *testing.T) {
	f := newInDoubtFixture(t)
	assert.NoError(t, idem.Resolve(t.Context(), f.lookupRecord(), map[string]any{"status": 201, "body": "paid"}, nil))
	assertReplayed(t, f.post(""), result{status: 201, body: "paid"})
}
