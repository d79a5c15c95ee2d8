package idem_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestErrorMarkersSelectKeyState(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		ctx := t.Context()
		scope := db.Scope("s", time.Hour)
		failInnerCall := func(err error) error {
			return extractError(idem.Do(ctx, scope.Key(idem.NewID()), nil, returnError(err)))
		}
		notDone := idem.NotDone(errInjected)
		final := idem.Final("declined", errInjected)
		notSaved := extractError(idem.Do(ctx, scope.Key("nan"), nil, returnValue(math.NaN())))
		inDoubt := failInnerCall(errInjected)

		for name, test := range map[string]struct{ fnError, expected error }{
			"unmarked":                     {errInjected, idem.ErrInDoubt},
			"bare sentinel":                {idem.ErrNotDone, idem.ErrInDoubt},
			"context error":                {context.Canceled, idem.ErrInDoubt},
			"wrapped NotDone":              {fmt.Errorf("x: %w", notDone), idem.ErrNotDone},
			"wrapped Final":                {fmt.Errorf("x: %w", final), final},
			"NotDone around Final":         {idem.NotDone(final), idem.ErrNotDone},
			"Final around NotDone":         {idem.Final("declined", notDone), final},
			"NotDone joined with itself":   {errors.Join(notDone, notDone), idem.ErrNotDone},
			"NotDone joined with unmarked": {errors.Join(notDone, errInjected), idem.ErrInDoubt},
			"Final joined with unmarked":   {errors.Join(errInjected, final), idem.ErrInDoubt},
			"NotDone joined with Final":    {errors.Join(notDone, final), idem.ErrInDoubt},
			"inner NotDone":                {failInnerCall(notDone), idem.ErrInDoubt},
			"inner Final":                  {failInnerCall(final), idem.ErrInDoubt},
			"NotDone around inner NotDone": {idem.NotDone(failInnerCall(notDone)), idem.ErrNotDone},
			"NotDone around ErrInDoubt":    {idem.NotDone(fmt.Errorf("x: %w", inDoubt)), idem.ErrInDoubt},
			"NotDone around ErrNotSaved":   {idem.NotDone(notSaved), idem.ErrInDoubt},
			"Final around ErrInDoubt":      {idem.Final("declined", inDoubt), final},
		} {
			t.Log(name)
			key := scope.Key(name)
			firstError := extractError(idem.Do(ctx, key, 1, returnError(test.fnError)))
			assertErrorIs(t, firstError, test.expected)
			_, isFinal := errors.AsType[*idem.FinalError](firstError)
			assert.Equal(t, isFinal, errors.Is(test.expected, final))
			assert.Equal(t, errors.Is(firstError, final), isFinal)
			assert.Equal(t, isFinal || errors.Is(firstError, test.fnError), name != "bare sentinel")

			if errors.Is(test.expected, idem.ErrNotDone) {
				assertErrorIs(t, firstError, errInjected)
				assert.Equal(t, assert.Must(idem.Do(ctx, key, 2, returnValue(7))), 7)
				continue
			}
			retryError := extractError(idem.Do(ctx, key, 1, failIfCalled(t)))
			assertErrorIs(t, retryError, test.expected)
			assert.Equal(t, fmt.Sprint(retryError), fmt.Sprint(firstError))
			assertErrorIs(t, extractError(idem.Do(ctx, key, 2, failIfCalled(t))), idem.ErrMismatch)
		}

		_, hasCause := errors.AsType[*fs.PathError](failInnerCall(&fs.PathError{Err: errInjected}))
		assert.Equal(t, hasCause, true)
	})
}

func TestMarkersReturnNilForNilError(t *testing.T) {
	assert.Equal(t, idem.NotDone(nil), nil)
	assert.Equal(t, idem.Final("x", nil), nil)
}

func TestFinalSentinelMatchesAfterReopening(t *testing.T) {
	declined := idem.Final("declined", errors.New("card declined"))
	path := newTempPath(t)
	firstFn := returnError(fmt.Errorf("charge: %w", declined))
	for _, fn := range []func(context.Context) (int, error){firstFn, failIfCalled(t)} {
		db := assert.Must(idem.Open(path))
		key := db.Scope("s", time.Hour).Key("k")
		_, err := idem.Do(t.Context(), key, "A", fn)
		assertErrorIs(t, err, declined)
		assert.Equal(t, errors.Is(err, idem.Final("other", errInjected)), false)
		final, _ := errors.AsType[*idem.FinalError](err)
		assert.Equal(t, *final, idem.FinalError{Code: "declined", Message: "charge: card declined"})
		assertErrorIs(t, extractError(idem.Do(t.Context(), key, "B", failIfCalled(t))), idem.ErrMismatch)
		assertErrorIs(t, db.Close(), nil)
	}
}
