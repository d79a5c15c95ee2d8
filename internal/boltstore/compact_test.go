package boltstore

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem/internal/boltfile"
	"github.com/idem/idem/internal/testsupport/assert"
)

// changeApplicationBuckets makes random changes to nested buckets, with sequences, and with keys and values
// from empty to several pages.
func (f fixture) changeApplicationBuckets(options *bolt.Options, seed uint64, changeCount int) {
	random := rand.New(rand.NewPCG(seed, 0))
	f.withBolt(options, func(db *bolt.DB) error {
		return db.Update(func(tx *bolt.Tx) error {
			for range changeCount {
				b := assert.Must(tx.CreateBucketIfNotExists(fmt.Append(nil, "app", random.IntN(2))))
				for random.IntN(4) == 0 {
					b = assert.Must(b.CreateBucketIfNotExists(fmt.Append(nil, "inner", random.IntN(3))))
				}
				key := bytes.Repeat(fmt.Append(nil, random.IntN(300)), 1+random.IntN(100)/99*2000)
				switch random.IntN(8) {
				case 0:
					assert.NoError(f, b.SetSequence(random.Uint64()))
				case 1, 2, 3:
					assert.NoError(f, b.Delete(key))
				default:
					assert.NoError(f, b.Put(key, bytes.Repeat(key[:1], random.IntN(1<<random.IntN(14)))))
				}
			}
			return nil
		})
	})
}

// addFreePages adds 1 MiB of free pages.
func (f fixture) addFreePages(options *bolt.Options) {
	name := []byte("temporary")
	f.withBolt(options, func(db *bolt.DB) error {
		assert.NoError(f, db.Update(func(tx *bolt.Tx) error {
			return assert.Must(tx.CreateBucket(name)).Put([]byte("k"), make([]byte, 1<<20))
		}))
		return db.Update(func(tx *bolt.Tx) error { return tx.DeleteBucket(name) })
	})
}

func TestCompactPreservesAllBuckets(t *testing.T) {
	for i, options := range boltOptionVariants {
		f := newFixture(t, options)
		for round := range 2 { // in the second, bbolt changes the trees that Compact built
			f.changeApplicationBuckets(options, uint64(10*i+round), 1000)
			f.addFreePages(options)
			expectedDigest, expectedSize := f.computeDigest(), int64(len(f.readFile()))
			oldSize, newSize, err := Compact(f.path, 0, CheckCallbacks{})
			if err != nil || oldSize != expectedSize || newSize != int64(len(f.readFile())) || newSize > oldSize-1<<20 {
				t.Fatalf("with %v, Compact returned %d, %d, %v", options, oldSize, newSize, err)
			}
			assert.Equal(t, f.computeDigest(), expectedDigest)
			assert.Equal(t, f.listDefects(), "")
		}
		compacted := f.readFile()
		if _, _, err := Compact(f.path, 0, CheckCallbacks{}); err != nil || !bytes.Equal(compacted, f.readFile()) {
			t.Errorf("with %v, a second Compact returned %v, or changed the file", options, err)
		}
	}
}

func TestCompactPreservesModeAndLinks(t *testing.T) {
	f := newFixture(t, nil)
	f.addFreePages(nil)
	assert.NoError(t, os.Chmod(f.path, 0o640))
	link := f.path
	if runtime.GOOS != "windows" { // where a symbolic link requires privileges
		link = filepath.Join(t.TempDir(), "link")
		assert.NoError(t, os.Symlink(f.path, link))
	}
	before := assert.Must(os.Stat(f.path))
	_, _, err := Compact(link, 0, CheckCallbacks{})
	assert.NoError(t, err)
	after := assert.Must(os.Stat(link))
	if !os.SameFile(before, after) || after.Mode() != before.Mode() || after.Size() >= before.Size() {
		t.Errorf("the file changed from %v to %v", before, after)
	}
}

func TestCompactKeepsCommitOfProcessThatWaitsForLock(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("on Windows, opening a locked file fails immediately")
	}
	f := newFixture(t, nil)
	f.addFreePages(nil)
	opened, done := make(chan struct{}), make(chan error, 1)
	openAndCommit := func() {
		openFile := func(path string, flag int, mode os.FileMode) (*os.File, error) {
			defer close(opened)
			return os.OpenFile(path, flag, mode)
		}
		db := assert.Must(bolt.Open(f.path, 0o600, &bolt.Options{OpenFile: openFile}))
		done <- errors.Join(db.Update(func(tx *bolt.Tx) error {
			_, err := tx.CreateBucket([]byte("late"))
			return err
		}), db.Close())
	}
	started := false
	_, _, err := Compact(f.path, 0, CheckCallbacks{Progress: func(task string, _, _ uint64) {
		if task == "packing" && !started {
			started = true
			go openAndCommit()
			<-opened
		}
	}})
	assert.NoError(t, errors.Join(err, <-done))
	f.withView(func(tx *bolt.Tx) error {
		assert.Equal(t, tx.Bucket([]byte("late")) != nil, true)
		return nil
	})
}

// A failingFile fails after a number of operations. If the disk is full, it can still be truncated.
// Otherwise the power has failed, which can lose the writes since the last sync.
type failingFile struct {
	*os.File
	remainingCount int
	isDiskFull     bool
	undoWrites     []func()
}

func (f *failingFile) countOperation() error {
	f.remainingCount--
	if f.remainingCount < 0 {
		return syscall.ENOSPC
	}
	return nil
}

func (f *failingFile) WriteAt(data []byte, offset int64) (int, error) {
	if err := f.countOperation(); err != nil {
		return 0, err
	}
	old := make([]byte, len(data))
	_, _ = f.ReadAt(old, offset) // past the end, it stays zero
	f.undoWrites = append(f.undoWrites, func() { _, _ = f.File.WriteAt(old, offset) })
	return f.File.WriteAt(data, offset)
}

func (f *failingFile) Sync() error {
	err := f.countOperation()
	if err == nil {
		f.undoWrites = nil
	}
	return err
}

func (f *failingFile) Truncate(size int64) error {
	if err := f.countOperation(); err != nil && !f.isDiskFull {
		return err
	}
	return f.File.Truncate(size)
}

func TestCompactLosesNothingIfAnyOperationFails(t *testing.T) {
	options := &bolt.Options{PageSize: 16384} // few pages, so few operations
	f := newFixture(t, options)
	f.changeApplicationBuckets(options, 1, 50)
	f.addFreePages(options)
	original, expectedDigest := f.readFile(), f.computeDigest()
	for _, isDiskFull := range []bool{true, false} {
		for operationCount, finished := 0, false; !finished; operationCount++ {
			f.writeFile(original)
			file := &failingFile{remainingCount: operationCount, isDiskFull: isDiskFull}
			file.File = assert.Must(os.OpenFile(f.path, os.O_RDWR, 0))
			finished = assert.Must(boltfile.ReadSnapshot(file)).Compact(nil) == nil
			assert.Equal(t, finished, file.remainingCount >= 0)
			for i := 0; !isDiskFull && i < len(file.undoWrites)-1; i++ { // the worst case keeps only the last write
				file.undoWrites[i]()
			}
			assert.NoError(t, file.Close())
			if defects := f.listDefects(); defects != "" || f.computeDigest() != expectedDigest {
				t.Fatalf("after %d operations (disk full: %t), the contents changed or Check reports %q",
					operationCount, isDiskFull, defects)
			}
		}
	}
}
