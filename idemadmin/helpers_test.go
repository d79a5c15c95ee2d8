package idemadmin_test

import (
	"context"
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/idemadmin"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/internal/testsupport/recordtest"
)

// A fixture is an admin page that authorizes every request, and its DB.
type fixture struct {
	*testing.T
	db      *idem.DB
	mail    *idem.Scope
	handler http.Handler
}

func newFixture(t *testing.T) *fixture { return newFixtureWithDB(t, idem.New(idem.NewMemoryStore())) }

func newFixtureWithDB(t *testing.T, db *idem.DB) *fixture {
	t.Cleanup(func() { db.Close() })
	return &fixture{
		T:       t,
		db:      db,
		mail:    db.Scope("mail", idem.Forever),
		handler: idemadmin.New(db, func(*http.Request) bool { return true }),
	}
}

// get requests target, checks the response as serve does, and returns its body.
func (f *fixture) get(target string, expectedStatus int, expectedText string) string {
	f.Helper()
	return f.serve(httptest.NewRequest(http.MethodGet, target, nil), expectedStatus, expectedText)
}

// post submits form to target, checks the response as serve does, and returns its body.
func (f *fixture) post(target string, form url.Values, expectedStatus int, expectedText string) string {
	f.Helper()
	return f.serve(newPostRequest(target, form), expectedStatus, expectedText)
}

// submit loads the form at target, and posts it as loadForm fills it in.
func (f *fixture) submit(target string, expectedStatus int, expectedText string, namesAndValues ...string) string {
	f.Helper()
	return f.post(target, f.loadForm(target, namesAndValues...), expectedStatus, expectedText)
}

func newPostRequest(target string, form url.Values) *http.Request {
	request := httptest.NewRequest(http.MethodPost, target, strings.NewReader(form.Encode()))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return request
}

// serve stops the test unless the response has expectedStatus and contains expectedText. It returns the
// body without the stylesheet.
func (f *fixture) serve(request *http.Request, expectedStatus int, expectedText string) string {
	f.Helper()
	response := httptest.NewRecorder()
	f.handler.ServeHTTP(response, request)
	body := response.Body.String()
	if _, afterStylesheet, found := strings.Cut(body, "</style>"); found {
		body = afterStylesheet
	}
	if response.Code != expectedStatus || !strings.Contains(html.UnescapeString(body), expectedText) {
		f.Fatalf("%s %s: expected status %d and %q, got %d and %.3000s",
			request.Method, request.URL, expectedStatus, expectedText, response.Code, body)
	}
	return body
}

// loadForm returns the form of the page at target, with every record selected and the given fields set.
func (f *fixture) loadForm(target string, namesAndValues ...string) url.Values {
	f.Helper()
	body := f.get(target, http.StatusOK, "")
	form := url.Values{"record": findSubmatches(`name="record" value="(.*?)"`, body)}
	for pair := range slices.Chunk(namesAndValues, 2) {
		form.Set(pair[0], pair[1])
	}
	return form
}

// findSubmatches returns the first group of each match of pattern in body, with HTML entities decoded.
func findSubmatches(pattern, body string) []string {
	var submatches []string
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(body, -1) {
		submatches = append(submatches, html.UnescapeString(match[1]))
	}
	return submatches
}

// retry calls Do on the key mail/part, with an operation that returns "ran again".
func (f *fixture) retry(part string) (string, error) {
	return idem.Do(f.Context(), f.mail.Key(part), nil, func(context.Context) (string, error) {
		return "ran again", nil
	})
}

func (f *fixture) assertRetryResult(part, expected string) {
	f.Helper()
	result, err := f.retry(part)
	assert.NoError(f, err)
	assert.Equal(f, result, expected)
}

func (f *fixture) assertRetryError(part string, expected error) {
	f.Helper()
	_, err := f.retry(part)
	assert.ErrorIs(f, err, expected)
}

// A fixtureFactory returns a fixture with the unreadable record mail/broken, and otherCount keys in doubt.
type fixtureFactory func(t *testing.T, otherCount int) *fixture

// forEachUnreadableCause runs test once for a record of a newer version, and once for a corrupt record.
func forEachUnreadableCause(t *testing.T, test func(t *testing.T, factory fixtureFactory, expectedCause string)) {
	const note = "note of the unreadable record"
	putKeysInDoubt := func(t *testing.T, mail *idem.Scope, otherCount int) {
		for i := range otherCount {
			idemtest.PutInDoubt(t, mail.Key(strconv.Itoa(i)), nil)
		}
		idemtest.PutInDoubt(t, mail.Key("broken"), nil, idem.Note(note))
	}
	t.Run("newer version", func(t *testing.T) {
		test(t, func(t *testing.T, otherCount int) *fixture {
			store := idem.NewMemoryStore()
			f := newFixtureWithDB(t, idem.New(store))
			putKeysInDoubt(t, f.mail, otherCount)
			recordtest.SetNewerVersion(t, store, "mail", "broken")
			return f
		}, "newer version")
	})
	t.Run("flipped bit", func(t *testing.T) {
		test(t, func(t *testing.T, otherCount int) *fixture {
			path := filepath.Join(t.TempDir(), "idem.db")
			db := assert.Must(idem.Open(path))
			putKeysInDoubt(t, db.Scope("mail", idem.Forever), otherCount)
			assert.NoError(t, db.Close())
			recordtest.FlipBit(t, path, note)
			return newFixtureWithDB(t, assert.Must(idem.Open(path)))
		}, idem.ErrCorrupt.Error())
	})
}
