package idem_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"

	"github.com/idem/idem"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestRepeatableRerunsOnlyInsideWindowOfBothCalls(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		ctx := t.Context()
		scope := db.Scope("s", time.Minute)
		repeatable := idem.Repeatable(time.Hour)
		notRepeatable := idemtest.PutInDoubt(t, scope.Key("plain"), nil)
		assertFailsWithoutRunning(t, notRepeatable.Key, idem.ErrInDoubt, repeatable)

		inWindow := idemtest.PutInDoubt(t, scope.Key("k"), nil, repeatable)
		afterWindow := idemtest.PutInDoubt(t, scope.Key("late"), nil, repeatable)
		time.Sleep(time.Hour - 1)
		assertFailsWithoutRunning(t, inWindow.Key, idem.ErrInDoubt)
		assertFailsWithoutRunning(t, inWindow.Key, idem.ErrInDoubt, idem.Repeatable(time.Minute))
		_, err := idem.Do(ctx, inWindow.Key, "other", failIfCalled(t), repeatable)
		assertErrorIs(t, err, idem.ErrMismatch)

		// NotDone from a rerun says nothing about the first attempt.
		for _, record := range []idem.Record{inWindow, afterWindow} {
			_, err := idem.Do(ctx, record.Key, nil, returnError(idem.NotDone(errInjected)), repeatable)
			assertErrorIs(t, err, idem.ErrInDoubt)
		}
		returnToken := func(ctx context.Context) (string, error) { return idem.Token(ctx), nil }
		token := assert.Must(idem.Do(ctx, inWindow.Key, nil, returnToken, repeatable))
		assert.Equal(t, token, uuid.MustParse(inWindow.Token).String())
		assert.Equal(t, assert.Must(inWindow.Key.Lookup(ctx)).Attempts, 3)

		time.Sleep(time.Nanosecond)
		assertFailsWithoutRunning(t, afterWindow.Key, idem.ErrInDoubt, idem.Repeatable(idem.Forever))
		assert.Equal(t, idem.Token(ctx), "")
	})
}

func TestRepeatableDoesNotRerunIfWindowClosesDuringClaim(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &hookedStore{Store: idem.NewMemoryStore()}
		key := newKeyOnStore(store, idem.Repeatable(time.Minute))
		idemtest.PutInDoubt(t, key, nil)
		store.afterSwap = func() error {
			time.Sleep(time.Minute)
			return nil
		}
		assertFailsWithoutRunning(t, key, idem.ErrInDoubt)
	})
}
