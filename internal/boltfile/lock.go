package boltfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"
)

// A Mode specifies what may be done to a file.
type Mode int

// The modes. Each allows more than the previous one.
const (
	Read Mode = iota
	Write
	Create
)

const lockPollInterval = 10 * time.Millisecond

// Lock opens the file at path with the lock that bbolt uses, waiting up to timeout for other processes. In
// mode Create it first creates a missing file and its directories; see [Initialize].
func Lock(path string, mode Mode, timeout time.Duration) (*os.File, error) {
	for start := time.Now(); ; {
		file, err := tryLockCurrent(path, min(mode, Write))
		if mode == Create && errors.Is(err, fs.ErrNotExist) {
			err = createAtomically(path)
			if err == nil {
				file, err = tryLockCurrent(path, Write)
			}
		}
		if !errors.Is(err, ErrLocked) {
			return file, err
		}
		remaining := timeout - time.Since(start)
		if remaining <= 0 {
			return nil, fmt.Errorf("%w; stop it first, or let processes share a file through sqlstore.SQLite", err)
		}
		time.Sleep(min(remaining, lockPollInterval))
	}
}

// tryLockCurrent is tryLock, but also returns ErrLocked if the file was replaced before it was locked.
func tryLockCurrent(path string, mode Mode) (*os.File, error) {
	file, err := tryLock(path, mode)
	if err != nil {
		return nil, err
	}
	locked, _ := file.Stat()
	current, _ := os.Stat(path)
	if !os.SameFile(locked, current) {
		return nil, errors.Join(ErrLocked, Unlock(file))
	}
	return file, nil
}
