// Package fileidentity detects that a store's file was deleted, moved or replaced while it was open.
package fileidentity

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/idem/idem/driver"
)

// An Identity records which file a path referred to when the file was opened.
type Identity struct {
	path  string // absolute
	info  fs.FileInfo
	inode inode // zero if it is unknown
}

type inode struct{ device, number uint64 }

// Identify returns the identity of the file that is at path now.
func Identify(path string) (Identity, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return Identity{}, err
	}
	info, err := os.Stat(path)
	os.SameFile(info, info) // on Windows, the first comparison loads the file's ID
	return Identity{path, info, readInode(path)}, err
}

// Verify returns a [driver.ErrPermanent] if the file has been deleted, moved or replaced. Commits to it
// would succeed, and be lost when it is closed.
func (i Identity) Verify() error {
	if i.inode != (inode{}) && readInode(i.path) == i.inode {
		return nil
	}
	current, err := os.Stat(i.path)
	isMissing := errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
	if isMissing || err == nil && !os.SameFile(i.info, current) {
		return fmt.Errorf("%w: %s was deleted, moved or replaced while it was open; restore it and restart",
			driver.ErrPermanent, i.path)
	}
	return nil // other errors, such as after the process has dropped privileges, prove nothing
}

// Open opens the file again for writing, without a lock.
func (i Identity) Open() (*os.File, error) {
	if err := i.Verify(); err != nil {
		return nil, err
	}
	return os.OpenFile(i.path, os.O_WRONLY, 0)
}
