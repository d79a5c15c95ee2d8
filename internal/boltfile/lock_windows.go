package boltfile

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
)

const errSharingViolation syscall.Errno = 32

// tryLock opens path so that no other process can write to it, or returns ErrLocked.
func tryLock(path string, mode Mode) (*os.File, error) {
	var access uint32 = syscall.GENERIC_READ
	if mode >= Write {
		access |= syscall.GENERIC_WRITE
	}
	var disposition uint32 = syscall.OPEN_EXISTING
	if mode == Create {
		disposition = syscall.OPEN_ALWAYS
	}
	name, err := syscall.UTF16PtrFromString(path)
	if err != nil {
		return nil, err
	}
	handle, err := syscall.CreateFile(
		name, access, syscall.FILE_SHARE_READ, nil, disposition, syscall.FILE_ATTRIBUTE_NORMAL, 0)
	if errors.Is(err, errSharingViolation) {
		return nil, ErrLocked
	} else if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(handle), path), nil
}

// Unlock unlocks and closes file.
func Unlock(file *os.File) error { return file.Close() }

// renameAndUnlock closes file first, because Windows cannot rename an open file. Another creator may
// therefore intervene, so it uses MoveFile, which never replaces path.
func renameAndUnlock(file *os.File, path string) error {
	from, fromErr := syscall.UTF16PtrFromString(file.Name())
	to, toErr := syscall.UTF16PtrFromString(path)
	if err := errors.Join(fromErr, toErr, file.Close()); err != nil {
		return err
	}
	err := syscall.MoveFile(from, to)
	if errors.Is(err, errSharingViolation) || errors.Is(err, fs.ErrExist) || errors.Is(err, fs.ErrNotExist) {
		return ErrLocked
	}
	return os.NewSyscallError("MoveFile", err)
}

func removeAndUnlock(file *os.File) error {
	err := file.Close()
	_ = os.Remove(file.Name()) // it fails if another creator has opened the file, which then removes it
	return err
}

// SyncDirectories does nothing: Windows cannot sync a directory, and NTFS journals names.
func SyncDirectories(string) error { return nil }
