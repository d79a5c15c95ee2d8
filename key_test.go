package idem_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"pgregory.net/rapid"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestInvalidArgumentsAreRejectedBeforeFnRuns(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		ctx := t.Context()
		scope := db.Scope("s", time.Hour)
		for _, key := range []idem.Key{
			{},
			scope.Key(),
			scope.Key(""),
			scope.Key("a", ""),
			scope.Key(strings.Repeat("k", 1024)),
			db.Scope("", time.Hour).Key("k"),
			db.Scope("s", 0).Key("k"),
			db.Scope("s", -1).Key("k"),
			(*idem.Scope)(nil).Key("k"),
		} {
			assertFailsWithoutRunning(t, key, idem.ErrInvalid)
			assertErrorIs(t, extractError(key.Lookup(ctx)), idem.ErrInvalid)
		}
		assertErrorIs(t, extractError(idem.Do[int](ctx, scope.Key("k"), nil, nil)), idem.ErrInvalid)
		unhashable := struct{ unexported int }{1}
		assertErrorIs(t, extractError(idem.Do(ctx, scope.Key("k"), unhashable, failIfCalled(t))), idem.ErrInvalid)
		assert.Equal(t, len(collectRecords(t, db.List(ctx))), 0)

		longestKey := scope.Key(slices.Repeat([]string{"k"}, 1023)...)
		assertErrorIs(t, extractError(idem.Do(ctx, longestKey, nil, returnValue(1))), nil)
	})
}

// ambiguousNames generates a scope name followed by key parts, from the bytes that a key encoding
// could confuse with its separators and escapes.
var ambiguousNames = rapid.SliceOfN(rapid.Map(
	rapid.SliceOfN(rapid.SampledFrom([]byte("a:/%~- \x00\x01\x02\x1b\xc2\x85\xff")), 1, 3),
	func(name []byte) string { return string(name) }), 2, 4)

func TestKeysAreEqualOnlyIfTheirPartsAre(t *testing.T) {
	separators := rapid.SampledFrom([]string{"", ":", "/", "\x00", "\x01"})
	rapid.Check(t, func(t *rapid.T) {
		db := idem.New(idem.NewMemoryStore())
		firstResults := make(map[string]int)
		for _, names := range rapid.SliceOfN(ambiguousNames, 1, 30).Draw(t, "names") {
			joinedParts := strings.Join(names[1:], separators.Draw(t, "separator"))
			for _, variant := range [][]string{names, {names[0], joinedParts}, {names[0] + names[1], joinedParts}} {
				id := fmt.Sprintf("%q", variant)
				if _, seen := firstResults[id]; !seen {
					firstResults[id] = len(firstResults)
				}
				key := db.Scope(variant[0], idem.Forever).Key(variant[1:]...)
				actual, err := idem.Do(t.Context(), key, nil, returnValue(len(firstResults)-1))
				if err != nil || actual != firstResults[id] {
					t.Fatalf("key %s returned %d, %v; expected %d", id, actual, err, firstResults[id])
				}
			}
		}
	})
}

func TestKeyStringIsPrintableAndParsesBack(t *testing.T) {
	db := idem.New(idem.NewMemoryStore())
	isUnsafe := func(r rune) bool { return !unicode.IsPrint(r) || r == ' ' }
	rapid.Check(t, func(t *rapid.T) {
		names := rapid.OneOf(ambiguousNames, rapid.SliceOfN(rapid.StringN(1, 9, -1), 2, 4)).Draw(t, "names")
		text := db.Scope(names[0], idem.Forever).Key(names[1:]...).String()
		if strings.ContainsFunc(text, isUnsafe) || text[0] == '-' {
			t.Fatalf("%q has an unprintable character, a space or a leading hyphen", text)
		}
		key, err := db.ParseKey(text + "\r\n")
		if err != nil || key.Scope() != names[0] || !slices.Equal(key.Parts(), names[1:]) {
			t.Fatalf("ParseKey(%q) returned scope %q, parts %q, error %v", text, key.Scope(), key.Parts(), err)
		}
	})
}
