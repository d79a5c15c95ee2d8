// Package recordtest makes stored records unreadable, for the tests of the admin page and the command.
package recordtest

import (
	"bytes"
	"math"
	"os"
	"testing"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/encoding/keycodec"
	"github.com/idem/idem/internal/testsupport/assert"
)

// SetNewerVersion gives the record of the key scope/part a format version that no release has.
func SetNewerVersion(tb testing.TB, store driver.Store, scope, part string) {
	tb.Helper()
	entry, err := store.Get(tb.Context(), keycodec.Append("", scope, part))
	assert.NoError(tb, err)
	write := driver.Write{Entry: entry, Op: driver.Put, Old: entry.Version}
	write.Version++
	write.Data = bytes.Clone(entry.Data)
	write.Data[0] = math.MaxUint8
	assert.NoError(tb, store.Swap(tb.Context(), write))
}

// FlipBit flips one bit in every occurrence of text in the closed bbolt file at path. Free pages can contain
// old copies of a record, so the first occurrence need not be the current one.
func FlipBit(tb testing.TB, path, text string) {
	tb.Helper()
	content, err := os.ReadFile(path)
	assert.NoError(tb, err)
	if !bytes.Contains(content, []byte(text)) {
		tb.Fatalf("file %s does not contain %q", path, text)
	}
	flipped := []byte(text)
	flipped[0] ^= 1
	assert.NoError(tb, os.WriteFile(path, bytes.ReplaceAll(content, []byte(text), flipped), 0o600))
}
