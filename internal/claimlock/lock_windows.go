package claimlock

import (
	"errors"
	"os"
	"syscall"
	"unsafe"
)

// Package syscall does not define these parts of the Windows API.
const (
	flagFailImmediately = 1
	flagExclusive       = 2

	errLockViolation syscall.Errno = 33
)

var (
	kernel32     = syscall.NewLazyDLL("kernel32.dll")
	lockFileEx   = kernel32.NewProc("LockFileEx")
	unlockFileEx = kernel32.NewProc("UnlockFileEx")
)

func buildPosition(offset int64) *syscall.Overlapped {
	return &syscall.Overlapped{Offset: uint32(offset), OffsetHigh: uint32(offset >> 32)}
}

func tryLockByte(file *os.File, offset int64, flags uintptr) error {
	position := buildPosition(offset)
	ok, _, err := lockFileEx.Call(file.Fd(), flags|flagFailImmediately, 0, 1, 0, uintptr(unsafe.Pointer(position)))
	if ok == 0 {
		return err
	}
	return nil
}

func lockByte(file *os.File, offset int64) error { return tryLockByte(file, offset, flagExclusive) }

func unlockByte(file *os.File, offset int64) error {
	ok, _, err := unlockFileEx.Call(file.Fd(), 0, 1, 0, uintptr(unsafe.Pointer(buildPosition(offset))))
	if ok == 0 {
		return err
	}
	return nil
}

// isByteLocked tries a shared lock, which does not conflict with another probe. It cannot make the owner's lock
// fail either, because nobody knows of a claim before that is locked.
func isByteLocked(file *os.File, offset int64) (bool, error) {
	err := tryLockByte(file, offset, 0)
	if errors.Is(err, errLockViolation) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	return false, unlockByte(file, offset)
}

func readFileID(file *os.File) (uint64, error) {
	var info syscall.ByHandleFileInformation
	err := syscall.GetFileInformationByHandle(syscall.Handle(file.Fd()), &info)
	return uint64(info.FileIndexHigh)<<32 | uint64(info.FileIndexLow), err
}
