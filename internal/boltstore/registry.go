package boltstore

import (
	"fmt"
	"runtime"
	"sync"
	"weak"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/boltfile"
)

// registry maps each *bolt.DB of the application to its Store. A Store keeps the memtable and the holds in
// memory, so all users of one *bolt.DB must share it.
var registry struct {
	sync.Mutex
	stores      map[weak.Pointer[bolt.DB]]weak.Pointer[Store]
	fatalErrors sync.Map // from weak.Pointer[bolt.DB] to error; a fatal error outlives its Store
}

// Attach returns the store inside the application's db, and creates it if necessary.
func Attach(db *bolt.DB) (*Store, error) {
	s, err := attach(db)
	if err != nil {
		return nil, newOpenError(db.Path(), err)
	}
	return s, nil
}

func attach(db *bolt.DB) (*Store, error) {
	key := weak.Make(db)
	registry.Lock()
	defer registry.Unlock()
	if err, hasFailed := registry.fatalErrors.Load(key); hasFailed {
		return nil, err.(error)
	}
	registered, isRegistered := registry.stores[key]
	if s := registered.Value(); s != nil {
		return s, s.view(func(*transaction) error { return nil }) // it fails if db is closed
	}
	s := newStore(db)
	if err := s.open(true); err != nil {
		return nil, err
	}
	if err := boltfile.SyncDirectories(db.Path()); err != nil { // bbolt does not, when it creates a file
		return nil, err
	}
	s.saveClockCorrection()
	if registry.stores == nil {
		registry.stores = make(map[weak.Pointer[bolt.DB]]weak.Pointer[Store])
	}
	registry.stores[key] = weak.Make(s)
	if !isRegistered {
		runtime.AddCleanup(db, unregister, key)
	}
	return s, nil
}

func unregister(key weak.Pointer[bolt.DB]) {
	registry.Lock()
	defer registry.Unlock()
	delete(registry.stores, key)
	registry.fatalErrors.Delete(key)
}

// Of returns the Store that store is or embeds, or nil.
func Of(store driver.Store) *Store {
	if embedding, ok := store.(interface{ self() *Store }); ok {
		return embedding.self()
	}
	return nil
}

func (s *Store) self() *Store { return s }

// setFatalError makes all further operations on s.db fail, and returns their error.
func (s *Store) setFatalError(cause error) error {
	err := fmt.Errorf("%w: %w", driver.ErrPermanent, cause)
	if s.fatalError.CompareAndSwap(nil, &err) && s.ownedFile == nil {
		registry.fatalErrors.Store(weak.Make(s.db), err)
	}
	return err
}
