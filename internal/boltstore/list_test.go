package boltstore

import (
	"bytes"
	"testing"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestListReportsEntryMissingFromValidLeaf(t *testing.T) {
	for _, query := range []driver.Query{{}, {PinnedOnly: true}} {
		f := newFixture(t, nil)
		editEntry(10, (*transaction).deleteEntryAndData)(f)
		_, unreadable := listAll(t, openTestFile(t, f.path).Store, query)
		assert.Equal(t, len(unreadable), 1)
	}
}

func TestBitFlipInAnyByteOfPinnedEntryAffectsOnlyItsKeyUntilDeleted(t *testing.T) {
	const pinnedCount = fixtureRecordCount / 10
	f := newFixture(t, nil)
	_, _, err := Compact(f.path, 0, CheckCallbacks{}) // so that the file has one copy of each entry
	assert.NoError(t, err)
	original := f.readFile()
	key := formatFixtureKey(200)
	start := bytes.Index(original, []byte(key))
	end := bytes.Index(original, []byte("result-200")) + len("result-200") + checksumSize
	for offset := start; offset < end && !t.Failed(); offset += 1 + (offset-start)/20 {
		content := bytes.Clone(original)
		content[offset] ^= 1 << (offset % 8)
		f.writeFile(content)
		file := openTestFile(t, f.path)
		readable, unreadable := listAll(t, file.Store, driver.Query{PinnedOnly: true})
		if len(readable) != pinnedCount-1 || len(unreadable) != 1 || unreadable[0].Key != key {
			t.Fatalf("byte %d: List returned %d readable entries and %v", offset-start, len(readable), unreadable)
		}
		for otherKey, expected := range readable {
			assert.DeepEqual(t, assert.Must(file.Get(t.Context(), otherKey)), expected)
		}
		entry := assert.Must(file.Get(t.Context(), key))
		assert.ErrorIs(t, entry.Err, driver.ErrCorrupt)
		assert.NoError(t, file.Swap(t.Context(), driver.Write{Entry: entry, Op: driver.Delete, Old: entry.Version}))
		readable, unreadable = listAll(t, file.Store, driver.Query{})
		assert.Equal(t, len(readable), fixtureRecordCount-1)
		assert.Equal(t, len(unreadable), 0)
		assert.NoError(t, file.Close())
	}
}

func TestSwapReplacesEntryWhoseLargeDataIsCorrupt(t *testing.T) {
	f := newFixture(t, nil)
	f.replaceText("result-101", "result-XXX")
	file := openTestFile(t, f.path)
	_, unreadable := listAll(t, file.Store, driver.Query{})
	assert.Equal(t, len(unreadable), 1)
	replacement := newPut(formatFixtureKey(101), 1000, driver.Never)
	replacement.Old = unreadable[0].Version
	replacement.Data = make([]byte, largeDataSize)
	assert.NoError(t, file.Swap(t.Context(), replacement))
	assert.DeepEqual(t, assert.Must(file.Get(t.Context(), replacement.Key)), replacement.Entry)
}
