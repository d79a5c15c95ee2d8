package idem

import (
	"fmt"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem/internal/boltstore"
)

// A BoltStore keeps records in a bbolt file, in the buckets whose names begin with "idem.". Concurrent
// calls share commits, and every commit is synced.
type BoltStore struct{ *boltStore }

// boltStore provides the methods of BoltStore. The alias keeps the embedded field unexported.
type boltStore = boltstore.Store

// Open opens the bbolt file at path. If the file does not exist, Open creates it and its directories, with
// access for the owner only.
//
// One process has the file open at a time, so a claim that Open finds is immediately in doubt. A second
// process waits (see [LockWait]) and then gets [ErrLocked].
//
// Open returns [ErrCorrupt], and leaves the file unchanged, if the file is empty or truncated or its tree
// structure is corrupt. A corrupt record affects only its own key.
func Open(path string, opts ...DBOption) (*DB, error) {
	file, err := boltstore.Open(path, boltstore.Create, buildDBOptions(opts).lockWait)
	if err != nil {
		return nil, fmt.Errorf("idem: %w", err)
	}
	return newDB(&BoltStore{file.Store}, file, opts), nil
}

// NewBoltStore returns a store, for [New], inside the application's own bbolt file. It changes only its own
// buckets, and the application can continue to commit. All BoltStores on one *bolt.DB share their keys. It
// returns [ErrInvalid] if db is read-only or has NoSync set.
//
// A call writes to the file, so it can block on one of the application's own transactions until its
// context ends; use [DoTx] instead of making a call inside one. Close the [DB] before db.
func NewBoltStore(db *bolt.DB) (*BoltStore, error) {
	if db == nil || db.IsReadOnly() {
		return nil, fmt.Errorf("%w: db is nil or read-only; expected one that is open for writing", ErrInvalid)
	}
	if db.NoSync {
		return nil, fmt.Errorf("%w: db.NoSync is true; expected false, because a power failure after an unsynced "+
			"commit can corrupt the file and lose records", ErrInvalid)
	}
	store, err := boltstore.Attach(db)
	if err != nil {
		return nil, fmt.Errorf("idem: %w", err)
	}
	return &BoltStore{store}, nil
}
