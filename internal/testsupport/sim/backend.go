package sim

import (
	"fmt"
	"os"
	"path/filepath"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
)

// A Backend is a kind of store whose transactions have the type Tx.
type Backend[Tx any] struct {
	// OpenStore returns the store as a new process finds it. The first call returns an empty store.
	// Each later call means that the previous process has crashed.
	OpenStore func() driver.Store

	// WriteMarker is the effect of a DoTx, and ListMarkers returns the committed markers. Both are nil
	// for a store without transactions.
	WriteMarker func(tx Tx, marker string) error
	ListMarkers func() []string

	// hasFakeClock means that the test runs in a synctest bubble. Only then can the simulation advance
	// the time, and detect that a goroutine is blocked anywhere but at a suspension point.
	hasFakeClock bool

	extraRounds   int  // lengthens random schedules, for a store that is cheap
	hasLocklessTx bool // transactions take no lock, so no actor may be suspended inside one
}

// NewMemoryBackend returns a backend on a memory store that survives crashes. It must be used in a
// synctest bubble.
func NewMemoryBackend() Backend[struct{}] {
	store := idem.NewMemoryStore()
	return Backend[struct{}]{OpenStore: func() driver.Store { return store }, hasFakeClock: true, extraRounds: 1}
}

// A TB is the part of testing.TB and rapid.T that [NewBoltBackend] needs.
type TB interface {
	Cleanup(func())
	Fatal(...any)
}

// NewBoltBackend returns a backend on bbolt files in directory. Each new process gets a copy of the
// file, so a crash loses whatever was not committed. It must be used in a synctest bubble.
func NewBoltBackend(tb TB, directory string) Backend[*bolt.Tx] {
	files := &boltFiles{tb: tb, directory: directory}
	return Backend[*bolt.Tx]{
		OpenStore:    files.openCopy,
		WriteMarker:  writeBoltMarker,
		ListMarkers:  files.listMarkers,
		hasFakeClock: true,
	}
}

var markersBucket = []byte("markers")

// boltFiles holds one bbolt file for each simulated process.
type boltFiles struct {
	tb        TB
	directory string
	count     int
	current   *bolt.DB
}

func (f *boltFiles) requireNoError(err error) {
	if err != nil {
		f.tb.Fatal(err)
	}
}

func (f *boltFiles) openCopy() driver.Store {
	f.count++
	path := filepath.Join(f.directory, fmt.Sprint(f.count, ".db"))
	if f.current != nil {
		content, err := os.ReadFile(f.current.Path())
		f.requireNoError(err)
		f.requireNoError(os.WriteFile(path, content, 0o600))
	}
	file, err := bolt.Open(path, 0o600, nil)
	f.requireNoError(err)
	f.tb.Cleanup(func() {
		f.requireNoError(file.Close())
		f.requireNoError(os.Remove(path))
	})
	f.current = file
	store, err := idem.NewBoltStore(file)
	f.requireNoError(err)
	return store
}

func writeBoltMarker(tx *bolt.Tx, marker string) error {
	bucket, err := tx.CreateBucketIfNotExists(markersBucket)
	if err != nil {
		return err
	}
	return bucket.Put([]byte(marker), nil)
}

func (f *boltFiles) listMarkers() []string {
	var markers []string
	f.requireNoError(f.current.View(func(tx *bolt.Tx) error {
		bucket := tx.Bucket(markersBucket)
		if bucket == nil {
			return nil
		}
		return bucket.ForEach(func(marker, _ []byte) error {
			markers = append(markers, string(marker))
			return nil
		})
	}))
	return markers
}
