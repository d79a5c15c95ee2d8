package claimlock

// F_OFD_SETLK and F_OFD_GETLK of <sys/fcntl.h>, which package syscall does not define.
const (
	setLockCommand = 90
	getLockCommand = 92
)
