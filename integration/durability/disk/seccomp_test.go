//go:build linux && (amd64 || arm64)

package disk

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The code under test is not changed or wrapped. This process installs a seccomp filter that
// suspends its own writes, truncations and syncs until a goroutine responds; see seccomp_unotify(2).
// That needs no privilege, and unlike a file system served by this process it cannot deadlock on a
// page fault.

// A seccompNotification is the kernel's struct seccomp_notif.
type seccompNotification struct {
	id            uint64
	_, _          uint32
	syscallNumber uint32
	_             uint32
	_             uint64
	args          [6]uint64
}

// A seccompResponse is the kernel's struct seccomp_notif_resp. The zero value makes the system call
// return success without executing it.
type seccompResponse struct {
	id           uint64
	_            int64
	negatedErrno int32
	flags        uint32
}

var (
	executeSyscall = seccompResponse{flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
	skipSyscall    = seccompResponse{}
)

// activeDisk receives the system calls on the paths that it tracks.
var activeDisk atomic.Pointer[disk]

// requireInterception installs the filter for the lifetime of the process, or skips the test.
func requireInterception(t *testing.T) {
	if err := installFilter(); err != nil {
		t.Skipf("cannot install a seccomp filter, which needs Linux 5.19 and permission to do so: %v", err)
	}
}

var installFilter = sync.OnceValue(func() error {
	syscallNumbers := []uint32{unix.SYS_PWRITE64, unix.SYS_FTRUNCATE, unix.SYS_FSYNC, unix.SYS_FDATASYNC}
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}} // Load the system call number.
	for i, number := range syscallNumbers {
		jumpToNotify := uint8(len(syscallNumbers) - i)
		filter = append(filter, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ, K: number, Jt: jumpToNotify})
	}
	filter = append(filter,
		unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
		unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_USER_NOTIF})

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER |
		unix.SECCOMP_FILTER_FLAG_TSYNC |
		unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH |
		unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV // Otherwise the Go runtime's signals duplicate notifications.
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	listener, _, errno := unix.Syscall(
		unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return errno
	}
	// This flag only reduces latency, so a kernel that lacks it is fine.
	_ = unix.IoctlSetInt(int(listener), unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	go serveNotifications(listener)
	return nil
})

func serveNotifications(listener uintptr) {
	for {
		var notification seccompNotification
		errno := callIoctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&notification))
		if errno == unix.ENOENT {
			continue
		}
		if errno == 0 {
			response := notification.buildResponse()
			response.id = notification.id
			errno = callIoctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&response))
		}
		if errno != 0 {
			panic(errno)
		}
	}
}

// callIoctl calls ioctl(2), and retries it after EINTR.
func callIoctl(fd, request uintptr, argument unsafe.Pointer) unix.Errno {
	for {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, request, uintptr(argument)); errno != unix.EINTR {
			return errno
		}
	}
}

// buildResponse logs the system call on the active disk, and applies the failure that its hook
// injects. A sync is never executed, since the disk's log determines what is durable.
func (n *seccompNotification) buildResponse() seccompResponse {
	var op operation
	response := executeSyscall
	switch n.syscallNumber {
	case unix.SYS_PWRITE64: // pwrite(fd, buffer, size, offset)
		op = operation{kind: writeOperation, offset: int(n.args[3])}
	case unix.SYS_FTRUNCATE: // ftruncate(fd, size)
		op = operation{kind: resizeOperation, offset: int(n.args[1])}
	default:
		op = operation{kind: syncOperation}
		response = skipSyscall
	}
	d := activeDisk.Load()
	if d == nil {
		return response
	}
	fd := int(n.args[0])
	op.path, _ = os.Readlink(fmt.Sprint("/proc/self/fd/", fd))
	if !d.tracksPath(op.path) {
		return response
	}
	if op.kind == writeOperation {
		op.data = readOwnMemory(uintptr(n.args[1]), n.args[2])
	}
	op = d.logOperation(op)
	if op.errno == 0 {
		return response
	}
	if len(op.data) > 0 { // Perform the partial write.
		if _, err := unix.Pwritev(fd, [][]byte{op.data}, int64(op.offset)); err != nil {
			panic(err)
		}
	}
	return seccompResponse{negatedErrno: -int32(op.errno)}
}

// readOwnMemory returns a copy of size bytes at address in this process.
func readOwnMemory(address uintptr, size uint64) []byte {
	data := make([]byte, size)
	local := []unix.Iovec{{Base: &data[0], Len: size}}
	remote := []unix.RemoteIovec{{Base: address, Len: len(data)}}
	if _, err := unix.ProcessVMReadv(os.Getpid(), local, remote, 0); err != nil {
		panic(err)
	}
	return data
}
