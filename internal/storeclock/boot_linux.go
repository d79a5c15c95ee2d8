package storeclock

import (
	"crypto/sha256"
	"os"
	"sync"
	"syscall"
	"time"
	"unsafe"
)

const clockBoottime = 7 // CLOCK_BOOTTIME, which package syscall does not define

var readBootID = sync.OnceValues(func() ([16]byte, error) {
	text, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	sum := sha256.Sum256(text)
	return [16]byte(sum[:]), err
})

// readBootClock returns the current bootReading, or zero if a sandbox hides the boot ID or the clock.
func readBootClock() bootReading {
	id, err := readBootID()
	var uptime syscall.Timespec
	_, _, errno := syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, clockBoottime, uintptr(unsafe.Pointer(&uptime)), 0)
	if err != nil || errno != 0 {
		return bootReading{}
	}
	return bootReading{ID: id, Uptime: time.Duration(uptime.Nano())}
}
