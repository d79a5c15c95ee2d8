package idemhttp

import (
	"errors"
	"regexp"
	"strings"
	"testing"
)

func TestParseKeyAcceptsOneValidKey(t *testing.T) {
	longestKey := strings.Repeat("k", 255)
	for _, tc := range []struct {
		header, expected string // a newline separates the header's lines
		err              error
	}{
		{header: "order/7:a=b;c", expected: "order/7:a=b;c"},
		{header: " order 7\t", expected: "order 7"},
		{header: `"order 7"`, expected: "order 7"},
		{header: `"a,\"b\"\\"`, expected: `a,"b"\`},
		{header: `"a";v=1; w="x,y";z`, expected: "a"},
		{header: "a, \"a\"\na", expected: "a"},
		{header: longestKey, expected: longestKey},
		{header: `"` + strings.Repeat(`\\`, 255) + `"`, expected: strings.Repeat(`\`, 255)},
		{header: "", err: errKeyLength},
		{header: `""`, err: errKeyLength},
		{header: "a,", err: errKeyLength},
		{header: longestKey + "k", err: errKeyLength},
		{header: "a\nb", err: errMultipleKeys},
		{header: "a,b", err: errMultipleKeys},
		{header: "é", err: errKeyASCII},
		{header: "\"a\tb\"", err: errKeyASCII},
		{header: `"a`, err: errKeyQuoting},
		{header: `a"`, err: errKeyQuoting},
		{header: `"a\`, err: errKeyQuoting},
		{header: `"a\n"`, err: errKeyQuoting},
		{header: `"a"b`, err: errKeyQuoting},
		{header: `"a";`, err: errKeyQuoting},
		{header: `'a'`, err: errKeyQuoting},
	} {
		actual, err := parseKey(strings.Split(tc.header, "\n"))
		if actual != tc.expected || !errors.Is(err, tc.err) {
			t.Errorf("%q: got %q, %v; expected %q, %v", tc.header, actual, err, tc.expected, tc.err)
		}
	}
}

func FuzzParseKey(f *testing.F) {
	for _, seed := range []string{"a", `"a\"b"`, `"a";b=1, a`, `"\`} {
		f.Add(seed)
	}
	validKey := regexp.MustCompile(`^[ -~]{1,255}$`)
	escaper := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	f.Fuzz(func(t *testing.T, text string) {
		if key, err := parseKey([]string{text}); err == nil && !validKey.MatchString(key) {
			t.Errorf("%q: got invalid key %q", text, key)
		}
		key, err := parseKey([]string{`"` + escaper.Replace(text) + `"`})
		if (err == nil) != validKey.MatchString(text) || err == nil && key != text {
			t.Errorf("quoted %q: got key %q and error %v", text, key, err)
		}
	})
}
