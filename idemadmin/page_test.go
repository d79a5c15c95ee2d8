package idemadmin_test

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestPageReportsLookupErrorsWithMatchingStatus(t *testing.T) {
	f := newFixture(t)
	f.get("/?key=mail/b", http.StatusNotFound, "no record")
	f.get("/?key=a", http.StatusBadRequest, "scope/part")
	assert.NoError(t, f.db.Close())
	f.get("/", http.StatusServiceUnavailable, "closed")
}

func TestPageTruncatesLargeResult(t *testing.T) {
	f := newFixture(t)
	_, err := idem.Do(t.Context(), f.mail.Key("a"), nil, func(context.Context) ([]byte, error) {
		return make([]byte, 5<<20), nil
	})
	assert.NoError(t, err)
	if body := f.get("/?key=mail/a", http.StatusOK, "5242880 bytes in total"); len(body) > 100<<10 {
		t.Errorf("the page has %d bytes, expected at most 100 KiB", len(body))
	}
}

func TestPageShowsEndOfAttemptAndOfRepeatWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		idemtest.PutInDoubt(t, f.mail.Key("a"), nil, idem.Repeatable(time.Hour))
		body := f.get("/?key=mail/a", http.StatusOK, "<dt>Attempt ended</dt><dd>2000-01-01T00:00:00Z</dd>")
		assert.Contains(t, body, "<dt>Repeatable until</dt><dd>2000-01-01T01:00:00Z</dd>")
	})
}
