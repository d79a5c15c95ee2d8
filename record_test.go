package idem_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/testsupport/assert"
)

// overwriteRecord replaces the data of one pinned entry.
func overwriteRecord(t *testing.T, store idem.Store, modify func(*driver.Entry)) {
	page, _, err := store.List(t.Context(), driver.Query{PinnedOnly: true})
	assert.NoError(t, err)
	entry := page[len(page)/2]
	write := driver.Write{Entry: entry, Op: driver.Put, Old: entry.Version}
	write.Version += 1 << 40
	write.Data = append([]byte(nil), entry.Data...)
	modify(&write.Entry)
	assert.NoError(t, store.Swap(t.Context(), write))
}

func TestListContinuesAfterUnreadableRecordWhichCanBeResolved(t *testing.T) {
	corruptions := map[string]func(*driver.Entry){
		"truncated":     func(entry *driver.Entry) { entry.Data = entry.Data[:10] },
		"newer version": func(entry *driver.Entry) { entry.Data[0] = 99 },
	}
	for name, corrupt := range corruptions {
		for _, resolution := range []error{nil, errNotDone} {
			t.Run(fmt.Sprint(name, ", resolved with ", resolution), func(t *testing.T) {
				store := idem.NewMemoryStore()
				scope := idem.New(store).Scope("s", time.Hour)
				for index := range 100 {
					idemtest.PutInDoubt(t, scope.Key(fmt.Sprint(index)), nil)
				}
				overwriteRecord(t, store, corrupt)

				var readable, unreadable []idem.Record
				for record, err := range scope.List(t.Context(), idem.InDoubt) {
					if err == nil {
						readable = append(readable, record)
						continue
					}
					assert.ErrorContains(t, err, record.Key.String())
					unreadable = append(unreadable, record)
				}
				if len(readable) != 99 || len(unreadable) != 1 {
					t.Fatalf("got %d records and %d errors, expected 99 and 1", len(readable), len(unreadable))
				}
				key := unreadable[0].Key
				assert.ErrorContains(t, extractError(idem.Do(t.Context(), key, nil, failIfCalled(t))), "record")
				record, err := key.Lookup(t.Context())
				assert.ErrorContains(t, err, "record")
				assert.Equal(t, record.Version, unreadable[0].Version)

				assert.NoError(t, idem.Resolve(t.Context(), record, 7, resolution))
				if resolution == nil {
					assertReplays(t, key, 7)
				} else {
					assert.Equal(t, assert.Must(idem.Do(t.Context(), key, nil, returnValue(8))), 8)
				}
			})
		}
	}
}

func TestResolveRejectsTerminalRecordOfNewerVersion(t *testing.T) {
	store := idem.NewMemoryStore()
	key := idemtest.PutInDoubt(t, newKeyOnStore(store), nil).Key
	overwriteRecord(t, store, func(entry *driver.Entry) {
		entry.Data[0] = 99
		entry.Expires = driver.Never
	})
	record, _ := key.Lookup(t.Context())
	assert.ErrorContains(t, idem.Resolve(t.Context(), record, 0, errNotDone), "upgrade")
}

// A skewedClockStore has a clock of its own, as a database server does.
type skewedClockStore struct {
	idem.Store
	offset time.Duration
}

func (s *skewedClockStore) Now() int64 { return time.Now().Add(s.offset).UnixNano() }

func TestStoreClockDecidesExpiryAndRepeatWindow(t *testing.T) {
	store := &skewedClockStore{idem.NewMemoryStore(), 365 * 24 * time.Hour}
	scope := idem.New(store).Scope("s", time.Hour, idem.Repeatable(time.Hour))
	assert.Must(idem.Do(t.Context(), scope.Key("done"), nil, returnValue(1)))
	record := idemtest.PutInDoubt(t, scope.Key("in doubt"), nil)
	assert.Equal(t, record.RepeatableUntil, record.Created.Add(time.Hour))
	assertReplays(t, scope.Key("done"), 1)

	store.offset += 2 * time.Hour
	assert.Equal(t, assert.Must(idem.Do(t.Context(), scope.Key("done"), nil, returnValue(2))), 2)
	assertFailsWithoutRunning(t, record.Key, idem.ErrInDoubt)
	store.offset = 0 // the claim is now a year in the future, so its age is unknown
	assertFailsWithoutRunning(t, record.Key, idem.ErrInDoubt)
}
