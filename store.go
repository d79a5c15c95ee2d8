package idem

import (
	"reflect"
	"time"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/boltstore"
	"github.com/idem/idem/internal/notify"
	"github.com/idem/idem/internal/storechain"
)

// A Store keeps the records of a [DB]: a [MemoryStore], a [BoltStore], one from package sqlstore, or your
// own implementation of package [driver].
type Store = driver.Store

const (
	// embeddedPollInterval applies to a store that only this process writes to. Every write causes a notification,
	// so polling only makes up for timers that stopped while the machine was suspended.
	embeddedPollInterval = time.Minute

	// sharedPollInterval applies to a store that other processes may write to.
	sharedPollInterval = 250 * time.Millisecond
)

// findHub returns the hub of all DBs on an embedded store, or a new one, and how often to poll for the changes
// that it does not report.
func findHub(store Store) (hub *notify.Hub, pollInterval time.Duration) {
	store = storechain.FindInnermost(store)
	if memory, ok := store.(interface{ findHub() *notify.Hub }); ok {
		return memory.findHub(), embeddedPollInterval
	}
	if file := boltstore.Of(store); file != nil {
		return boltstore.HubOf(file), embeddedPollInterval
	}
	return new(notify.Hub), sharedPollInterval
}

// sharesStoreWith reports whether db and other are known to keep their records in the same store.
func (db *DB) sharesStoreWith(other *DB) bool {
	store, otherStore := storechain.FindInnermost(db.store), storechain.FindInnermost(other.store)
	if file := boltstore.Of(store); file != nil {
		return file == boltstore.Of(otherStore)
	}
	return db == other || reflect.ValueOf(store).Comparable() && store == otherStore
}
