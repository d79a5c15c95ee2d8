package claimlock

// F_OFD_SETLK and F_OFD_GETLK of <fcntl.h>, which package syscall does not define.
const (
	setLockCommand = 37
	getLockCommand = 36
)
