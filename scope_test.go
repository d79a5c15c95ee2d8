package idem_test

import (
	"context"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestRetentionCountsFromCompletionAndSkipsKeysInDoubt(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		ctx := t.Context()
		scope := db.Scope("s", time.Hour)
		assert.Must(idem.Do(ctx, db.Scope("long", idem.Forever-1).Key("k"), nil, returnValue(1)))
		inDoubt := idemtest.PutInDoubt(t, scope.Key("doubt"), nil)
		assert.Must(idem.Do(ctx, scope.Key("k"), nil, func(context.Context) (int, error) {
			time.Sleep(5 * time.Hour)
			return 1, nil
		}))
		assert.Must(idem.Do(ctx, scope.Key("other"), nil, returnValue(1)))

		time.Sleep(time.Hour - 1)
		assert.Equal(t, assert.Must(db.Purge(ctx)), 0)
		assertReplays(t, db.Scope("s", time.Second).Key("k"), 1)
		time.Sleep(time.Nanosecond)
		assertErrorIs(t, extractError(scope.Key("k").Lookup(ctx)), idem.ErrNotFound)
		assert.Equal(t, len(collectRecords(t, scope.List(ctx))), 1)
		assert.Equal(t, assert.Must(idem.Do(ctx, scope.Key("k"), "other", returnValue(2))), 2)

		time.Sleep(100 * 365 * 24 * time.Hour)
		assert.Equal(t, assert.Must(db.Purge(ctx)), 1) // The previous Do swept the key "other".
		assert.Equal(t, assert.Must(inDoubt.Key.Lookup(ctx)).State, idem.InDoubt)
		assertReplays(t, db.Scope("long", time.Second).Key("k"), 1)
	})
}

func TestRetentionWithoutUnitIsRejected(t *testing.T) {
	db := idem.New(idem.NewMemoryStore())
	for _, retention := range []time.Duration{1, 86400, 30 * 86400} {
		key := db.Scope("s", retention).Key("k")
		assertFailsWithoutRunning(t, key, idem.ErrInvalid)
		assert.ErrorContains(t, extractError(key.Lookup(t.Context())), "unit")
	}
	for _, retention := range []time.Duration{time.Millisecond, time.Second + 1} {
		assert.NoError(t, extractError(idem.Do(t.Context(), db.Scope("s", retention).Key("k"), nil, returnValue(1))))
	}
}

func TestScopeKeepsCodecWhenDeclaredAgain(t *testing.T) {
	type codecOnly struct {
		Count  int
		hidden int
	}
	db := idem.New(idem.NewMemoryStore())
	key := db.Scope("s", time.Hour, idem.WithCodec(gobCodec{})).Key("k")
	idemtest.PutInDoubt(t, key, nil)
	record := collectRecords(t, db.Scope("s", time.Hour).List(t.Context()))[0]
	assert.NoError(t, idem.Resolve(t.Context(), record, codecOnly{Count: 7, hidden: 1}, nil))
	assert.Equal(t, assert.Must(idem.Do(t.Context(), key, nil, returnValue(codecOnly{}))).Count, 7)
}
