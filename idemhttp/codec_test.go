package idemhttp

import (
	"testing"

	"github.com/idem/idem/internal/testsupport/assert"
)

// These bytes are in stored records, and must always be readable.
var goldenResponses = map[string]response{
	"\x01\x00\x00\xc9\x02hi" + "s\x01A\x02\x011\x00" + "a\x04Vary\x01\x01B" + "d\x01C\x00" + "t\x03Sum\x01\x012": {
		status: 201,
		body:   []byte("hi"),
		changes: []headerChange{
			{opSet, "A", []string{"1", ""}},
			{opAdd, "Vary", []string{"B"}},
			{opDelete, "C", []string{}},
			{opTrailer, "Sum", []string{"2"}},
		},
	},
	"\x01\x01\x01\xf4\x00": {status: 500, body: []byte{}, tooLarge: true},
}

func TestResponseCodecMatchesGoldenBytes(t *testing.T) {
	for stored, expected := range goldenResponses {
		assert.Equal(t, string(expected.encode()), stored)
		var actual response
		assert.NoError(t, actual.decode([]byte(stored)))
		assert.DeepEqual(t, actual, expected)
		for _, malformed := range []string{"", "\x02" + stored[1:], stored[:len(stored)-1], stored + "s"} {
			assert.ErrorIs(t, new(response).decode([]byte(malformed)), errResponseFormat)
		}
	}
}

func FuzzDecodedStatusIsWritable(f *testing.F) {
	for stored := range goldenResponses {
		f.Add([]byte(stored))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var resp response
		if resp.decode(data) == nil && (resp.status < 200 || resp.status > 999) {
			t.Errorf("got status %d, expected 200 to 999", resp.status)
		}
	})
}
