package idemadmin_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/idemadmin"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestNewPanicsIfAuthorizeIsNil(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("New accepted a nil authorize")
		}
	}()
	idemadmin.New(newFixture(t).db, nil)
}

func TestHandlerSetsSecurityHeaders(t *testing.T) {
	response := httptest.NewRecorder()
	newFixture(t).handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
	assert.Contains(t, response.Header().Get("Content-Security-Policy"), "default-src 'none'")
	assert.Equal(t, response.Header().Get("X-Frame-Options"), "DENY")
	assert.Equal(t, response.Header().Get("Cache-Control"), "no-store")
}

func TestHandlerRejectsCrossOriginAndUnauthorizedPosts(t *testing.T) {
	f := newFixture(t)
	idemtest.PutInDoubt(t, f.mail.Key("a"), nil)
	form := f.loadForm("/", "outcome", "not-done")
	for name, value := range map[string]string{"Sec-Fetch-Site": "same-site", "Origin": "https://other.example"} {
		request := newPostRequest("/", form)
		request.Header.Set(name, value)
		f.serve(request, http.StatusForbidden, "")
	}

	f.handler = idemadmin.New(f.db, func(r *http.Request) bool { return r.Method == http.MethodGet })
	if body := f.post("/", form, http.StatusForbidden, ""); strings.Contains(body, "mail") {
		t.Errorf("the response to an unauthorized request contains a scope name: %q", body)
	}
	f.assertRetryError("a", idem.ErrInDoubt)
}

func TestHandlerWorksAtAnyPathAndEscapesAnyKey(t *testing.T) {
	const (
		specialText = "<i>\"'&+ %/#?\x00\xff\u202e"
		escapedText = `<i>"'&+ %/#?\u0000\xff\u202e`
	)
	for _, mount := range []struct{ pattern, strippedPrefix string }{
		{"/a/b", ""}, {"/a/b/", ""}, {"/a/b", "/a/b"}, {"/a/b/", "/a/b"}, {"/a/b/", "/a/b/"},
	} {
		f := newFixture(t)
		mux := http.NewServeMux()
		mux.Handle(mount.pattern, http.StripPrefix(mount.strippedPrefix, f.handler))
		f.handler = mux
		key := f.db.Scope(specialText, idem.Forever).Key(specialText)
		idemtest.PutInDoubt(t, key, nil, idem.Note(specialText))
		for _, link := range findSubmatches(`(?:href|src|action)="(.*?)"`, f.get(mount.pattern, http.StatusOK, "")) {
			if !strings.HasPrefix(link, "?") {
				t.Fatalf("link %q depends on the mount path", link)
			}
			body := f.get(mount.pattern+link, http.StatusOK, escapedText+"</")
			if strings.Contains(body, "<i>") || strings.ContainsAny(body, "\x00\u202e") {
				t.Fatalf("page %s contains unescaped text: %q", link, body)
			}
		}
		f.submit(mount.pattern, http.StatusOK, "Resolved "+key.String(), "outcome", "not-done")
	}
}
