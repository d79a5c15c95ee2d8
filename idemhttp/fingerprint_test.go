package idemhttp

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/idem/idem/internal/testsupport/assert"
)

const (
	multipartType = "multipart/form-data; boundary=X"
	partA         = "--X\r\nContent-Disposition: form-data; name=a\r\n\r\n1\r\n"
	partB         = "--X\r\nContent-Disposition: form-data; name=b; filename=f\r\n\r\n2\r\n"
)

// These digests are in stored records, and must never change.
func TestFingerprintMatchesGoldenDigests(t *testing.T) {
	for _, tc := range []struct {
		target, contentType, body string
		isParsed                  bool
		expected                  string
	}{
		{"/", "", "", false, "d9ceb14474042ce58aab7bf9df499ac6"},
		{
			"/a%2Fb?y=2&x=1&x=0", jsonMediaType, `{"b":[1.0,"\u00e9"], "a":null}`, false,
			"1e8169e22fba6d8978bfdbcb68d7311e",
		},
		{"http://example.com/a?%", "text/plain; charset=Latin1; v=1", "a", false, "850bc04c4b8bdb91c1413cd159e5a9a2"},
		{"/", formMediaType, "b=+&a=1", false, "9a18bf8863bba42192b2f125694c91fa"},
		{"/", multipartType, partB + partA + "--X--", false, "46dc4172e374e313250b01a1c2bbfc7a"},
		{"/", multipartType, partB, false, "a9e5f6e136f145a7eaa6719548ff03af"},
		{"/", multipartType, partB + partA + "--X--", true, "a3a0153e793da7bdcc6a363eaabfffca"},
	} {
		r := httptest.NewRequest(http.MethodPost, tc.target, strings.NewReader(tc.body))
		r.Header.Set("Content-Type", tc.contentType)
		if tc.isParsed {
			r.FormValue("a")
		}
		body, _ := io.ReadAll(r.Body)
		digest, err := computeFingerprint(r, body)
		assert.NoError(t, err)
		assert.Equal(t, fmt.Sprintf("%x", digest[:16]), tc.expected)
	}
}

// describeParsedBody describes all that a handler can learn from a body of this contentType type.
func describeParsedBody(contentType string, body []byte) string {
	r := httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(body))
	r.Header.Set("Content-Type", contentType)
	var observations []string
	decode := func(v any) {
		decoder := json.NewDecoder(bytes.NewReader(body))
		decoder.UseNumber()
		failed := decoder.Decode(v) != nil
		text, _ := json.Marshal(v)
		observations = append(observations, fmt.Sprint(failed, string(text)))
	}
	switch contentType {
	case jsonMediaType:
		decode(new(any))
		decode(new(struct{ A, K, S any })) // matches names whatever their case
	case formMediaType:
		failed := r.ParseForm() != nil
		if json.Valid(body) && bytes.ContainsRune(body, '"') {
			decode(new(any))
		} else {
			observations = append(observations, fmt.Sprintf("%v %q", failed, r.PostForm))
		}
	default:
		reader, _ := r.MultipartReader()
		nameCounts := map[string]int{}
		for {
			part, err := reader.NextPart()
			if err != nil {
				return fmt.Sprint(slices.Sorted(slices.Values(observations)), err)
			}
			content, err := io.ReadAll(part)
			nameCounts[part.FormName()]++
			observation := fmt.Sprintf("%d %q %q %v", nameCounts[part.FormName()], part.Header, content, err)
			observations = append(observations, observation)
		}
	}
	return fmt.Sprint(observations)
}

// The second body is the first with two adjacent ranges swapped and one of them
// replaced. Similar bodies expose collisions that two unrelated bodies would not.
func FuzzDifferentlyParsedBodiesHaveDifferentFingerprints(f *testing.F) {
	f.Add(uint8(0), []byte(`{"a":1,"A":2,"k":3}`), uint8(1), uint8(7), uint8(13), []byte(nil))
	f.Add(uint8(0), []byte(`{"a":"x","s":1e2}`), uint8(6), uint8(7), uint8(7), []byte(`\u0078`))
	f.Add(uint8(1), []byte(`a=1&a=2&b=+`), uint8(0), uint8(4), uint8(8), []byte(nil))
	f.Add(uint8(1), []byte(`{"a":"+"}`), uint8(6), uint8(7), uint8(7), []byte(" "))
	f.Add(uint8(2), []byte(partA+partB+"--X--"), uint8(0), uint8(len(partA)), uint8(len(partA+partB)), []byte(nil))
	f.Fuzz(func(t *testing.T, typeIndex uint8, a []byte, i, j, k uint8, replacement []byte) {
		offsets := []int{min(int(i), len(a)), min(int(j), len(a)), min(int(k), len(a))}
		slices.Sort(offsets)
		if len(replacement) == 0 {
			replacement = a[offsets[0]:offsets[1]]
		}
		b := slices.Concat(a[:offsets[0]], a[offsets[1]:offsets[2]], replacement, a[offsets[2]:])
		contentType := []string{jsonMediaType, formMediaType, multipartType}[typeIndex%3]
		r := httptest.NewRequest(http.MethodPost, "/", nil)
		r.Header.Set("Content-Type", contentType)
		digestA, errA := computeFingerprint(r, a)
		digestB, errB := computeFingerprint(r, b)
		if errA != nil || errB != nil || digestA != digestB {
			return
		}
		parsedA := describeParsedBody(contentType, a)
		parsedB := describeParsedBody(contentType, b)
		if parsedA != parsedB {
			t.Errorf("%q and %q have one fingerprint but parse as\n%s\n%s", a, b, parsedA, parsedB)
		}
	})
}
