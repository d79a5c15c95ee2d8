package idem_test

import (
	"encoding/json"
	"math"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestResolveStoresOneValidOutcome(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		ctx := t.Context()
		scope := db.Scope("s", time.Hour)
		record := idemtest.PutInDoubt(t, scope.Key("value"), nil)
		assertErrorIs(t, idem.Resolve(ctx, record, 0, errInjected), idem.ErrInvalid)
		assertErrorIs(t, idem.Resolve(ctx, record, math.NaN(), nil), idem.ErrInvalid)
		assertErrorIs(t, idem.Resolve(ctx, idem.Record{}, 0, nil), idem.ErrInvalid)
		assertErrorIs(t, idem.Resolve(ctx, record, 7, nil), nil)
		assertErrorIs(t, idem.Resolve(ctx, record, 8, nil), idem.ErrStale)

		done := assert.Must(record.Key.Lookup(ctx))
		assertErrorIs(t, idem.Resolve(ctx, done, 0, errNotDone), idem.ErrInvalid)
		assertErrorIs(t, idem.Resolve(ctx, done, json.RawMessage("8"), nil), idem.ErrInvalid)
		assertReplays(t, record.Key, 7)

		final := idem.Final("gone", errInjected)
		assertErrorIs(t, idem.Resolve(ctx, idemtest.PutInDoubt(t, scope.Key("final"), nil), 0, final), nil)
		assertFailsWithoutRunning(t, scope.Key("final"), final)
	})
}

func TestResolveRejectsRecordOfReleasedAndReusedKey(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		record := idemtest.PutInDoubt(t, db.Scope("s", time.Hour).Key("k"), nil)
		assertErrorIs(t, idem.Resolve(t.Context(), record, 0, errNotDone), nil)
		assert.Equal(t, idemtest.PutInDoubt(t, record.Key, "other").Token == record.Token, false)
		assertErrorIs(t, idem.Resolve(t.Context(), record, 0, errNotDone), idem.ErrStale)
	})
}

func TestManualResultCanBeCorrected(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		ctx := t.Context()
		key := db.Scope("s", time.Hour, idem.WithCodec(gobCodec{})).Key("k")
		record := idemtest.PutInDoubt(t, key, nil)
		assertErrorIs(t, idem.Resolve(ctx, record, json.RawMessage(`{`), nil), idem.ErrInvalid)
		assertErrorIs(t, idem.Resolve(ctx, record, json.RawMessage(`"7"`), nil), nil)
		assertFailsWithoutRunning(t, key, idem.ErrResultType)

		time.Sleep(time.Minute)
		record = assert.Must(key.Lookup(ctx))
		assertErrorIs(t, idem.Resolve(ctx, record, 0, errNotDone), idem.ErrInvalid)
		assertErrorIs(t, idem.Resolve(ctx, record, json.RawMessage(`7`), nil), nil)
		assertReplays(t, key, 7)
		assert.Equal(t, assert.Must(key.Lookup(ctx)).Expires, record.Expires)
	})
}

// A codecOnlyResult has an unexported field, as a protobuf message does, so JSON cannot store it.
type codecOnlyResult struct {
	N    int
	size int
}

func TestManualResultDecodesIntoTypeThatNeedsCodec(t *testing.T) {
	ctx := t.Context()
	key := newKeyOnStore(idem.NewMemoryStore(), idem.WithCodec(gobCodec{}))
	idemtest.PutInDoubt(t, key, nil)
	resolveManually := func(text string) {
		t.Helper()
		assertErrorIs(t, idem.Resolve(ctx, assert.Must(key.Lookup(ctx)), json.RawMessage(text), nil), nil)
	}
	base64Gob := assert.Must(json.Marshal(assert.Must(gobCodec{}.Marshal(codecOnlyResult{N: 7, size: 1}))))
	for text, expected := range map[string]error{
		`{"N": 7}`:        nil,
		string(base64Gob): nil,
		`{"M": 7}`:        idem.ErrResultType,
		`"seven"`:         idem.ErrResultType,
	} {
		resolveManually(text)
		result, err := idem.Do(ctx, key, nil, returnValue(&codecOnlyResult{}))
		assertErrorIs(t, err, expected)
		if err == nil {
			assert.Equal(t, result.N, 7)
		}
	}

	resolveManually(`{"N": 8}`)
	assert.Equal(t, assert.Must(idem.Do(ctx, key, nil, returnValue(&codecOnlyResult{}))).N, 8)
	assertErrorIs(t, idem.Resolve(ctx, assert.Must(key.Lookup(ctx)), &codecOnlyResult{N: 9}, nil), idem.ErrInvalid)
}
