//go:build linux || darwin

package claimlock

// This file uses open file description locks.

import (
	"os"
	"syscall"
)

func lockByte(file *os.File, offset int64) error {
	return syscall.FcntlFlock(file.Fd(), setLockCommand, &syscall.Flock_t{Type: syscall.F_RDLCK, Start: offset, Len: 1})
}

func unlockByte(file *os.File, offset int64) error {
	return syscall.FcntlFlock(file.Fd(), setLockCommand, &syscall.Flock_t{Type: syscall.F_UNLCK, Start: offset, Len: 1})
}

func isByteLocked(file *os.File, offset int64) (bool, error) {
	lock := syscall.Flock_t{Type: syscall.F_WRLCK, Start: offset, Len: 1}
	err := syscall.FcntlFlock(file.Fd(), getLockCommand, &lock)
	return lock.Type != syscall.F_UNLCK, err
}

func readFileID(file *os.File) (uint64, error) {
	var stat syscall.Stat_t
	err := syscall.Fstat(int(file.Fd()), &stat)
	return stat.Ino, err
}
