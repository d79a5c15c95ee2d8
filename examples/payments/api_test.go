package main

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestAPIChargesOncePerKeyAndCaller(t *testing.T) {
	file, err := bolt.Open(filepath.Join(t.TempDir(), "payments.db"), 0o600, nil)
	assert.NoError(t, err)
	defer file.Close()
	db := idem.New(assert.Must(idem.NewBoltStore(file)))
	defer db.Close()
	cardGateway := new(gateway)
	handler := newAPI(db, cardGateway)

	for _, step := range []struct {
		user, key, body string
		expectedStatus  int
		expectedText    string
	}{
		{"eve", "a", `{"cents":500,"card":"ok"}`, 401, "unknown token"},
		{"ann", "a", `{"cents":0,"card":"ok"}`, 400, "send JSON"},
		{"ann", "a", `{"cents":500,"card":"ok"}`, 201, `"entry":1}`},
		{"ann", "a", `{"card":"ok","cents":500}`, 201, `"entry":1}`},
		{"ann", "a", `{"cents":900,"card":"ok"}`, 422, "key-reused"},
		{"bob", "a", `{"cents":900,"card":"ok"}`, 201, `"entry":2}`},
		{"ann", "b", `{"cents":500,"card":"declined"}`, 402, "declined"},
		{"ann", "b", `{"cents":500,"card":"declined"}`, 402, "declined"},
		{"ann", "c", `{"cents":500,"card":"flaky"}`, 502, "retry"},
		{"ann", "c", `{"cents":500,"card":"flaky"}`, 201, `"entry":3}`},
	} {
		r := httptest.NewRequest(http.MethodPost, "/payments", strings.NewReader(step.body))
		r.Header.Set("Authorization", "Bearer "+step.user+"-secret")
		r.Header.Set("Idempotency-Key", step.key)
		r.Header.Set("Content-Type", "application/json")
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, r)
		if w.Code != step.expectedStatus || !strings.Contains(w.Body.String(), step.expectedText) {
			t.Errorf("%+v: got %d %s", step, w.Code, w.Body)
		}
	}
	chargeCount := 0
	for range cardGateway.charges.Range {
		chargeCount++
	}
	assert.Equal(t, chargeCount, 3)
}
