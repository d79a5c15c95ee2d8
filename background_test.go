package idem_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/testsupport/assert"
)

// A frozenStore blocks every Swap, whatever its context, until thawed is closed, and then applies it.
type frozenStore struct {
	idem.Store
	thawed chan struct{}
}

func (s frozenStore) Swap(ctx context.Context, writes ...driver.Write) error {
	<-s.thawed
	return s.Store.Swap(context.WithoutCancel(ctx), writes...)
}

func TestCallReturnsAtDeadlineAndClaimIsRevertedInBackground(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := frozenStore{idem.NewMemoryStore(), make(chan struct{})}
		db := idem.New(store)
		time.AfterFunc(time.Minute, func() { close(store.thawed) })
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		_, err := idem.Do(ctx, db.Scope("s", time.Hour).Key("k"), nil, failIfCalled(t))
		assertErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, time.Since(start) < 2*time.Second, true)

		assert.NoError(t, db.Close())
		assert.Equal(t, time.Since(start), time.Minute)
		assertErrorIs(t, extractError(newKeyOnStore(store).Lookup(t.Context())), idem.ErrNotFound)
	})
}

// An outageStore fails every Swap while isDown is set.
type outageStore struct {
	idem.Store
	isDown atomic.Bool
}

func (s *outageStore) Swap(ctx context.Context, writes ...driver.Write) error {
	if s.isDown.Load() {
		return driver.ErrUnavailable
	}
	return s.Store.Swap(ctx, writes...)
}

func TestOutcomeIsSavedAfterOutage(t *testing.T) {
	for name, observe := range map[string]func(*idem.DB, idem.Store) idem.Key{
		"by an immediate retry": func(db *idem.DB, _ idem.Store) idem.Key { return db.Scope("s", time.Hour).Key("k") },
		"in the background": func(_ *idem.DB, store idem.Store) idem.Key {
			time.Sleep(time.Second)
			return newKeyOnStore(store)
		},
		"by Close": func(db *idem.DB, store idem.Store) idem.Key {
			db.Close()
			return newKeyOnStore(store)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := &outageStore{Store: idem.NewMemoryStore()}
				db := idem.New(store)
				defer db.Close()
				key := db.Scope("s", time.Hour).Key("k")
				value, err := idem.Do(t.Context(), key, nil, func(context.Context) (int, error) {
					store.isDown.Store(true)
					return 7, nil
				})
				assertErrorIs(t, err, idem.ErrNotSaved)
				assert.Equal(t, value, 7)
				time.Sleep(2*time.Hour + time.Millisecond) // longer than the retention
				store.isDown.Store(false)
				assertReplays(t, observe(db, store), 7)
			})
		})
	}
}

func TestBackgroundSaveIsUnaffectedByChangeToReturnedSlice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &outageStore{Store: idem.NewMemoryStore()}
		key := newKeyOnStore(store)
		fn := func(context.Context) ([]byte, error) {
			store.isDown.Store(true)
			return []byte("receipt"), nil
		}
		buffer, err := idem.Do(t.Context(), key, nil, fn)
		assertErrorIs(t, err, idem.ErrNotSaved)
		clear(buffer)
		store.isDown.Store(false)
		time.Sleep(time.Second)
		assert.Equal(t, string(assert.Must(idem.Do(t.Context(), key, nil, fn))), "receipt")
	})
}

func TestCloseEndsBackgroundSavesDuringOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &outageStore{Store: idem.NewMemoryStore()}
		db := idem.New(store)
		_, _ = idem.Do(t.Context(), db.Scope("s", time.Hour).Key("k"), nil, func(context.Context) (int, error) {
			store.isDown.Store(true)
			return 7, nil
		})
		assert.NoError(t, db.Close())
		store.isDown.Store(false)
		time.Sleep(time.Minute)
		assertFailsWithoutRunning(t, newKeyOnStore(store), idem.ErrInDoubt)
	})
}

func TestStorePanicOnBackgroundGoroutineFailsOnlyTheCall(t *testing.T) {
	store := &hookedStore{Store: idem.NewMemoryStore(), afterSwap: func() error { panic("driver bug") }}
	key := newKeyOnStore(store)
	assert.ErrorContains(t, extractError(idem.Do(t.Context(), key, nil, failIfCalled(t))), "driver bug")
	store.afterSwap = nil
	assert.Equal(t, assert.Must(idem.Do(t.Context(), key, nil, returnValue(7))), 7)
}
