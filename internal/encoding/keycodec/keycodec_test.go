package keycodec

import (
	"reflect"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"
)

// A key round-trips through its bytes and through its text, so no two keys share either.
func FuzzKeyRoundTrip(f *testing.F) {
	f.Add("mail", "user", "7", uint8(0))
	f.Add("-a/b", "~"+uuid.Max.String(), "100% \x00\xff\u202e\ufffd\u00a0", uint8(0))
	f.Add("~", strings.Repeat("é", 100), "\n", uint8(1))
	f.Add("\x00", "\x00", "+", uint8(2))
	f.Fuzz(func(t *testing.T, scope, a, b string, depth uint8) {
		if scope == "" || a == "" || b == "" {
			return // no key has an empty part
		}
		expected := Name{Scope: scope, Parts: []string{a, b}}
		prefix := Append("", scope)
		if depth > 0 {
			expected.Flows = &Flows{Root: uuid.UUID{1}, Parent: uuid.UUID{depth}}
			prefix = Steps(scope, *expected.Flows)
		}
		key := Append(prefix, a, b)
		if got := Split(key); !reflect.DeepEqual(got, expected) || IsStep(key) != (depth > 0) {
			t.Fatalf("%q is split into %#v, expected %#v", key, got, expected)
		}
		text := expected.String()
		if got, err := Parse(" " + text + "\r\n"); err != nil || !reflect.DeepEqual(got, expected) {
			t.Fatalf("%q is parsed as %#v, %v; expected %#v", text, got, err, expected)
		}
		assertPrintable(t, text)
	})
}

// assertPrintable fails unless text can be shown in a terminal, and passed as one argument.
func assertPrintable(t *testing.T, text string) {
	t.Helper()
	isUnsafe := func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }
	if !utf8.ValidString(text) || strings.HasPrefix(text, "-") || strings.ContainsFunc(text, isUnsafe) {
		t.Fatalf("%q is not a printable single argument", text)
	}
}

func FuzzParse(f *testing.F) {
	token := uuid.Max.String()
	for _, text := range []string{
		"", "a", "a/b", " a/%7e/%2F ", "a/%", "a/~b",
		"a/~" + token + "/b", "a/~" + token + "." + uuid.Nil.String() + "/b",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		first, err := Parse(text)
		if err != nil {
			return
		}
		if second, err := Parse(first.String()); err != nil || !reflect.DeepEqual(first, second) {
			t.Fatalf("%q is parsed as %#v, and its text %q as %#v, %v", text, first, first, second, err)
		}
	})
}

// The integrity check of a corrupt file formats keys that may be arbitrary bytes.
func FuzzSplit(f *testing.F) {
	for _, key := range []string{
		"", "\x05a", "\x01a\x00short", strings.Repeat("\xff", 12), Steps("a", Flows{}) + "\x01\x1b\x7f",
	} {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, key string) {
		name := Split(key)
		size := len(name.Scope) + len(strings.Join(name.Parts, ""))
		if size > len(key) || name.Flows != nil && !IsStep(key) {
			t.Fatalf("%q is split into %#v", key, name)
		}
		assertPrintable(t, name.String())
	})
}
