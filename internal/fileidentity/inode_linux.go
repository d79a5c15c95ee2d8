package fileidentity

import (
	"runtime"
	"syscall"
	"unsafe"
)

// statxTrap is the number of the statx system call, which package syscall does not define, or zero.
var statxTrap = map[string]uintptr{"386": 383, "amd64": 332, "arm": 397, "arm64": 291, "riscv64": 291}[runtime.GOARCH]

// statxResult is the kernel's struct statx.
type statxResult struct {
	_      [32]byte
	inode  uint64
	_      [96]byte
	device uint64 // major and minor
	_      [112]byte
}

// readInode returns the inode of the file at path, or zero if that fails.
//
// It asks for no timestamp. After a stat, which does, Linux 6.13 and later record the exact time of the file's
// next write, and that makes the following sync up to twice as slow.
func readInode(path string) inode {
	const currentDirectory, maskInode = -100, 0x100
	name, err := syscall.BytePtrFromString(path)
	if err != nil || statxTrap == 0 {
		return inode{}
	}
	var result statxResult
	directory := currentDirectory
	_, _, errno := syscall.Syscall6(statxTrap, uintptr(directory), uintptr(unsafe.Pointer(name)), 0, maskInode,
		uintptr(unsafe.Pointer(&result)), 0)
	if errno != 0 {
		return inode{}
	}
	return inode{result.device, result.inode}
}
