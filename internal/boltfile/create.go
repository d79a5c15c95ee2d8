package boltfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

const (
	newPageSize = 4096

	// temporarySuffix is appended to the name of a file while it is created.
	temporarySuffix = ".creating"

	maxSymlinkCount = 40
)

// encodeEmptyDatabase returns the pages of a bbolt database without buckets.
func encodeEmptyDatabase() []byte {
	const freelistID, rootID = metaPageCount, metaPageCount + 1
	metaPages := make([]byte, metaPageCount*newPageSize)
	for page := range uint64(metaPageCount) {
		m := meta{
			Header: pageHeader{ID: page, Flags: metaPage}, Magic: boltMagic, Version: boltVersion,
			PageSize: newPageSize, Root: rootID, Freelist: freelistID, PageCount: rootID + 1, TxID: page,
		}
		m.Checksum = m.computeChecksum()
		copy(metaPages[m.pageOffset(page):], m.encode())
	}
	return slices.Concat(metaPages,
		encodeNode(freelistID, freelistPage, nil, newPageSize), encodeNode(rootID, leafPage, nil, newPageSize))
}

// createAtomically creates a file at path for which ReadSnapshot returns ErrNoData, unless one exists. The
// file never appears empty, so an empty file always means that data was lost. It returns ErrLocked if
// another process is creating the file.
func createAtomically(path string) error {
	path = resolveDanglingSymlink(path)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	// The name is fixed, so that its lock serializes creators, and a file left by a crash is reused.
	temporary, err := tryLockCurrent(path+temporarySuffix, Create)
	if err != nil {
		return err
	}
	_, err = os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = writeAndSync(temporary, encodeEmptyDatabase()[:metaSize], 0)
		if err == nil {
			return renameAndUnlock(temporary, path)
		}
	}
	return errors.Join(err, removeAndUnlock(temporary))
}

// resolveDanglingSymlink returns the path at which opening path with O_CREATE would create a file.
func resolveDanglingSymlink(path string) string {
	for range maxSymlinkCount {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if directory, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil && !filepath.IsAbs(target) {
			target = filepath.Join(directory, target)
		}
		path = target
	}
	return path
}

// Initialize turns a file for which [ReadSnapshot] returns [ErrNoData] into an empty bbolt database, and
// makes its name durable. If it is interrupted, ReadSnapshot still returns ErrNoData.
func Initialize(file *os.File) error {
	pages := encodeEmptyDatabase()
	if err := writeAndSync(file, pages[:metaSize], 0); err != nil {
		return err
	}
	if err := writeAndSync(file, pages[metaSize:], metaSize); err != nil {
		return err
	}
	return SyncDirectories(file.Name())
}

func writeAndSync(file File, data []byte, offset int64) error {
	if _, err := file.WriteAt(data, offset); err != nil {
		return err
	}
	return file.Sync()
}
