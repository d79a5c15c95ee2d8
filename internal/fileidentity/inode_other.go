//go:build !linux

package fileidentity

// readInode returns zero, so that the caller uses [os.Stat].
func readInode(string) inode { return inode{} }
