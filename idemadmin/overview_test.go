package idemadmin_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestOverviewListsUnreadableRecordAndAllOthers(t *testing.T) {
	forEachUnreadableCause(t, func(t *testing.T, newUnreadableFixture fixtureFactory, expectedCause string) {
		f := newUnreadableFixture(t, 99)
		firstPage := f.get("/", http.StatusOK, "Needs attention (100)")
		firstRow, _, _ := strings.Cut(firstPage, "</li>")
		assert.Contains(t, firstRow, `data-state="unreadable"`)
		assert.Contains(t, firstRow, ">mail/broken</a>")
		assert.Equal(t, strings.Count(firstRow, expectedCause), 1)

		secondPage := f.get("/"+findSubmatches(`rel="next" href="(.*?)"`, firstPage)[0], http.StatusOK, "")
		selectableKeys := findSubmatches(`aria-label="(mail/.*?)"`, firstPage+secondPage)
		assert.Equal(t, len(selectableKeys), 99)
		assert.Equal(t, slices.Contains(selectableKeys, "mail/broken"), false)

		if body := f.get("/?scope=other", http.StatusOK, "Nothing is in doubt"); strings.Contains(body, "broken") {
			t.Errorf("the page of another scope lists the unreadable record:\n%s", body)
		}
	})
}

// A keylessEntryStore begins every listing with an entry whose key is unreadable.
type keylessEntryStore struct{ idem.Store }

func (s keylessEntryStore) List(ctx context.Context, query driver.Query) ([]driver.Entry, string, error) {
	entries, cursor, err := s.Store.List(ctx, query)
	if query.Cursor == "" {
		entries = slices.Insert(entries, 0, driver.Entry{Err: fmt.Errorf("%w: page 7 is zeroed", driver.ErrCorrupt)})
	}
	return entries, cursor, err
}

func TestOverviewReportsRecordsWithUnreadableKeys(t *testing.T) {
	f := newFixtureWithDB(t, idem.New(keylessEntryStore{idem.NewMemoryStore()}))
	f.get("/", http.StatusOK, "There are no readable keys")

	idemtest.PutInDoubt(t, f.mail.Key("a"), nil)
	body := f.get("/", http.StatusOK, "page 7 is zeroed")
	assert.DeepEqual(t, findSubmatches(`aria-label="(mail/.*?)"`, body), []string{"mail/a"})
}
