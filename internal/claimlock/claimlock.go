// Package claimlock tells the processes of one machine whether the owner of a claim is alive. The owner locks one
// byte of an empty file, and the operating system releases that lock when the process exits.
//
// A lock belongs to an open file, not to a process. Any number of [File] values in one process therefore see each
// other's locks, and closing one does not release the locks of another.
package claimlock

import (
	"encoding/binary"
	"hash/fnv"
	"os"
	"sync"

	"github.com/idem/idem/driver"
)

// A Tag distinguishes a lock file from one that has replaced it, or that another process sees under the same
// path. The absence of a lock proves something only in the file that the owner used.
type Tag int

// The range of tags.
const (
	NoTag    Tag = 0 // there is no usable lock file
	TagLimit Tag = 512
)

// A File is a lock file. It is created by the first lock, and never removed.
type File struct {
	path string

	mu      sync.Mutex
	file    *os.File // nil while it is closed
	tag     Tag
	offsets map[int64]bool // the bytes that are locked through file
}

// New returns the lock file at path, without opening it.
func New(path string) *File { return &File{path: path, offsets: make(map[int64]bool)} }

// computeOffset returns the byte of a claim. Other versions of idem on the same file depend on it.
func computeOffset(key string, version driver.Version) int64 {
	hash := fnv.New64a()
	hash.Write(binary.BigEndian.AppendUint64([]byte(key), uint64(version)))
	return int64(hash.Sum64() >> 2)
}

// Lock locks a claim until unlock is called or the process exits.
func (f *File) Lock(key string, version driver.Version) (unlock func(), err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.file == nil {
		f.file, f.tag, err = openFile(f.path, os.O_CREATE)
		if err != nil {
			return nil, err
		}
	}
	offset := computeOffset(key, version)
	if err := lockByte(f.file, offset); err != nil {
		return nil, err
	}
	f.offsets[offset] = true
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		_ = unlockByte(f.file, offset) // fails only for a byte that is not locked
		delete(f.offsets, offset)
	}, nil
}

// FindTag returns the tag of the file in which f has locked a claim, or [NoTag] if it has not.
func (f *File) FindTag(key string, version driver.Version) Tag {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.offsets[computeOffset(key, version)] {
		return NoTag
	}
	return f.tag
}

// Probe reports whether any process has locked a claim, and in which file it looked. It returns [NoTag] if it
// cannot tell.
func (f *File) Probe(key string, version driver.Version) (isLocked bool, tag Tag) {
	file, tag, err := openFile(f.path, 0)
	if err != nil {
		return false, NoTag
	}
	defer file.Close()
	isLocked, err = isByteLocked(file, computeOffset(key, version))
	if err != nil {
		return false, NoTag
	}
	return isLocked, tag
}

// CloseIfIdle closes the file unless f has a lock in it. f stays usable.
func (f *File) CloseIfIdle() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.file != nil && len(f.offsets) == 0 {
		_ = f.file.Close() // nothing was written
		f.file = nil
	}
}

// openFile needs only read permission, so that the processes of different users can share the file.
func openFile(path string, flag int) (*os.File, Tag, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|flag, 0o644)
	if err != nil {
		return nil, NoTag, err
	}
	id, err := readFileID(file)
	if err != nil {
		_ = file.Close()
		return nil, NoTag, err
	}
	return file, 1 + Tag(id%uint64(TagLimit-1)), nil
}
