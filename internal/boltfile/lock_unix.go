//go:build unix

package boltfile

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
)

// tryLock opens path with the lock that bbolt uses, or returns ErrLocked.
func tryLock(path string, mode Mode) (*os.File, error) {
	flag := [...]int{Read: os.O_RDONLY, Write: os.O_RDWR, Create: os.O_RDWR | os.O_CREATE}[mode]
	lockType := syscall.LOCK_EX
	if mode == Read {
		lockType = syscall.LOCK_SH
	}
	file, err := os.OpenFile(path, flag, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), lockType|syscall.LOCK_NB); err != nil {
		if errors.Is(err, syscall.EWOULDBLOCK) {
			err = ErrLocked
		}
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Unlock unlocks and closes file. Closing alone is not enough, because a memory map retains the lock.
func Unlock(file *os.File) error {
	return errors.Join(syscall.Flock(int(file.Fd()), syscall.LOCK_UN), file.Close())
}

func renameAndUnlock(file *os.File, path string) error {
	return errors.Join(os.Rename(file.Name(), path), Unlock(file))
}

func removeAndUnlock(file *os.File) error { return errors.Join(os.Remove(file.Name()), Unlock(file)) }

// SyncDirectories makes the name of the file at path durable, and the names of its ancestor directories.
// It skips a directory that cannot be opened or does not support syncing: this process did not create it.
func SyncDirectories(path string) error {
	path, err := filepath.EvalSymlinks(path)
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil {
		return err
	}
	for path != filepath.Dir(path) {
		path = filepath.Dir(path)
		directory, err := os.Open(path)
		if err != nil {
			continue
		}
		err = errors.Join(directory.Sync(), directory.Close())
		if errors.Is(err, syscall.EIO) || errors.Is(err, syscall.ENOSPC) {
			return err
		}
	}
	return nil
}
