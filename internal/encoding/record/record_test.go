package record

import (
	"bytes"
	"errors"
	"math"
	"testing"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/testsupport/assert"
)

func newFullRecord(tagged Tagged) *Record {
	return &Record{
		State: Failed, Flow: true, Format: ManualJSON, Algorithm: 1, Fingerprint: [32]byte{1}, Token: [16]byte{2},
		Created: -1, Updated: 1 << 60, Retention: math.MaxInt64, Repeatable: 1, Attempts: 2,
		Note: "note", Owner: "owner", Parent: "parent", Code: "code", Error: "error", Result: []byte("result"),
		Tagged: tagged,
	}
}

func TestEncodeUsesVersion2OnlyForTaggedFields(t *testing.T) {
	assert.Equal(t, newFullRecord(Tagged{}).Encode()[0], version1)
	encoded := newFullRecord(Tagged{Reconcilable: true, AttemptEnded: 300}).Encode()
	assert.Equal(t, encoded[0], version2)
	assert.Contains(t, string(encoded), "error\x02\x00\x04\x02\xac\x02\x00result")
}

func TestDecodeSkipsUnknownOddTagsAndRejectsEvenOnes(t *testing.T) {
	expected := newFullRecord(Tagged{Reconcilable: true})
	insertField := func(field string) []byte {
		return bytes.Replace(expected.Encode(), []byte("error"), []byte("error"+field), 1)
	}
	var actual Record
	assert.NoError(t, actual.Decode(insertField("\x65\x03new")))
	assert.DeepEqual(t, &actual, expected)
	assert.ErrorIs(t, new(Record).Decode(insertField("\x64\x03new")), ErrNewerVersion)
}

func FuzzDecode(f *testing.F) {
	for _, tagged := range []Tagged{{}, {Reconcilable: true, AttemptEnded: 1 << 60}} {
		encoded := newFullRecord(tagged).Encode()
		for size := range len(encoded) + 1 {
			f.Add(encoded[:size])
		}
		f.Add(append(encoded[:headerSize:headerSize], bytes.Repeat([]byte{0xff}, 20)...))
	}
	f.Add([]byte{version2 + 1})
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second Record
		if err := first.Decode(data); err != nil {
			isNewer := errors.Is(err, ErrNewerVersion)
			assert.Equal(t, errors.Is(err, driver.ErrCorrupt), !isNewer)
			if len(data) == 0 || data[0] != version2 { // version 2 can have a newer tag
				assert.Equal(t, isNewer, len(data) > 0 && data[0] > version2)
			}
			return
		}
		encoded := first.Encode()
		assert.NoError(t, second.Decode(encoded))
		assert.DeepEqual(t, second, first)
		assert.Equal(t, len(encoded) <= len(data), true)
	})
}

func FuzzEncode(f *testing.F) {
	f.Add(uint8(0), int64(0), int64(0), "", "", []byte{})
	f.Add(uint8(255), int64(math.MinInt64), int64(math.MaxInt64), "\x00\xff", string(make([]byte, 200)), []byte("\x80"))
	f.Fuzz(func(t *testing.T, kind uint8, created, updated int64, note, owner string, result []byte) {
		expected := Record{
			State: Running + kind%Unfinished, Flow: kind&1 == 1, Format: Format(kind) % (ManualJSON + 1),
			Algorithm: kind, Fingerprint: [32]byte{31: kind}, Token: [16]byte{0: ^kind},
			Created: created, Updated: updated, Retention: 1, Repeatable: 2, Attempts: created ^ updated,
			Note: note, Owner: owner, Parent: note + owner, Code: owner + note, Error: note + note,
			Result:       append([]byte{}, result...),
			Reconcilable: kind&2 == 2, AttemptEnded: updated,
		}
		var actual Record
		assert.NoError(t, actual.Decode(expected.Encode()))
		assert.DeepEqual(t, actual, expected)
	})
}
