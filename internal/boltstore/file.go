package boltstore

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"os"
	"runtime"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem/internal/boltfile"
)

// ErrLocked is idem.ErrLocked.
var ErrLocked = boltfile.ErrLocked

// A Mode specifies what [Open] may do to a file.
type Mode = boltfile.Mode

// The modes. Each allows more than the previous one.
const (
	Read   = boltfile.Read
	Write  = boltfile.Write
	Create = boltfile.Create
)

// A File is a store that is the only user of its bbolt file.
type File struct{ *Store }

// Open opens the store in the file at path, waiting up to lockTimeout for other processes.
func Open(path string, mode Mode, lockTimeout time.Duration) (*File, error) {
	file, err := openFile(path, mode, lockTimeout)
	if err != nil {
		return nil, newOpenError(path, err)
	}
	return file, nil
}

func newOpenError(path string, err error) error { return fmt.Errorf("opening %s: %w", path, err) }

func openFile(path string, mode Mode, lockTimeout time.Duration) (*File, error) {
	db, locked, err := openBolt(path, mode, lockTimeout, selectMapSize())
	if errors.Is(err, syscall.ENOMEM) { // the address space is limited
		db, locked, err = openBolt(path, mode, lockTimeout, 0)
	}
	if err != nil {
		return nil, err
	}
	db.AllocSize = 0 // otherwise the first commit would extend the file to 16 MiB
	file := &File{newStore(db)}
	err = file.open(mode == Create)
	file.ownedFile = locked // not earlier: an idle reader would block the commit that creates the buckets
	if err == nil && mode != Read {
		err = boltfile.RewriteMeta(locked)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	file.saveClockCorrection()
	return file, nil
}

// selectMapSize returns the address space to reserve, so that growth does not stall callers with a remap.
// On Windows, bbolt would extend the file to that size.
func selectMapSize() int {
	if runtime.GOOS == "windows" || bits.UintSize < 64 {
		return 0
	}
	return 1 << (bits.UintSize/2 + 2)
}

func openBolt(path string, mode Mode, lockTimeout time.Duration, mapSize int) (*bolt.DB, *os.File, error) {
	file, err := boltfile.Lock(path, mode, lockTimeout)
	if err != nil {
		return nil, nil, err
	}
	snapshot, err := boltfile.ReadSnapshot(file)
	if errors.Is(err, boltfile.ErrNoData) && mode == Create {
		err = boltfile.Initialize(file)
	} else if err == nil && !snapshot.HasFreelist() {
		_, err = checkPages(snapshot, nil)
	}
	if err != nil {
		return nil, nil, errors.Join(err, boltfile.Unlock(file))
	}
	db, err := openLocked(file, bolt.Options{
		ReadOnly: mode == Read, FreelistType: bolt.FreelistMapType, InitialMmapSize: mapSize, NoStatistics: true,
	})
	return db, file, err
}

// openLocked opens a locked file with bbolt, which takes ownership of it.
func openLocked(file *os.File, options bolt.Options) (*bolt.DB, error) {
	options.OpenFile = func(string, int, os.FileMode) (*os.File, error) { return file, nil }
	return bolt.Open(file.Name(), 0o600, &options)
}

// checkPages reads every page, and returns the bytes that buckets use, or the first defect.
func checkPages(snapshot *boltfile.Snapshot, progress boltfile.ProgressFunc) (usedBytes int64, err error) {
	result := snapshot.Check(func(detail string) {
		err = cmp.Or(err, boltfile.NewCorruptionError("%s", detail))
	}, progress)
	return result.UsedBytes, err
}

// Close closes the file. No call may be in progress.
func (f *File) Close() error {
	if f.locksLeaked.Load() {
		return boltfile.Unlock(f.ownedFile) // bbolt's Close would wait for its locks forever
	}
	f.idleReaders.closeAll()
	return f.db.Close()
}
