package admin

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"

	"pgregory.net/rapid"

	"github.com/idem/idem/internal/testsupport/assert"
)

func TestEscapeTruncatedEscapesControlsAndKeepsCharactersWhole(t *testing.T) {
	for _, test := range []struct{ text, expected string }{
		{"naïve 東京", "naïve 東京"},
		{"a\x1b[2J\r\n\x7f", `a\u001b[2J\u000d\n\u007f`},
		{"\u009b\u202e\u2066\u2028", `\u009b\u202e\u2066\u2028`},
		{"\xff\U000e0041", `\xff\udb40\udc41`},
		{"می\u200cرود", "می\u200cرود"},
		{"0123456789東京都", "0123456789東…"},
	} {
		assert.Equal(t, EscapeTruncated(test.text, 15), test.expected)
	}
}

func TestEscapeKeepsJSONValid(t *testing.T) {
	isControl := func(char rune) bool { return unicode.In(char, unicode.Cc, unicode.Bidi_Control) }
	rapid.Check(t, func(t *rapid.T) {
		original := rapid.String().Draw(t, "original")
		escaped := Escape(string(assert.Must(json.Marshal(original))))
		var decoded string
		if err := json.Unmarshal([]byte(escaped), &decoded); err != nil || decoded != original {
			t.Fatalf("%s decodes to %q with error %v, expected %q", escaped, decoded, err, original)
		}
		if strings.ContainsFunc(escaped, isControl) {
			t.Fatalf("%q contains a control character", escaped)
		}
	})
}
