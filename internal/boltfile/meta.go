package boltfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/fnv"
	"io"
	"math"
	"os"
)

const (
	boltMagic     = 0xED0CDAED
	boltVersion   = 2
	metaPageCount = 2
	metaSize      = pageHeaderSize + 64
	noFreelist    = math.MaxUint64 // the file was written with NoFreelistSync
)

// A meta is the start of a meta page. Commits overwrite the two meta pages alternately.
type meta struct {
	Header                          pageHeader
	Magic, Version, PageSize, Flags uint32
	Root, Sequence, Freelist        uint64
	PageCount, TxID, Checksum       uint64
}

func (m *meta) encode() []byte {
	encoded, _ := binary.Append(nil, nativeEndian, m) // it fails only for types that have no fixed size
	return encoded
}

func (m *meta) computeChecksum() uint64 {
	hash := fnv.New64a()
	hash.Write(m.encode()[pageHeaderSize : metaSize-8])
	return hash.Sum64()
}

func (m *meta) pageOffset(page uint64) int64 { return int64(page) * int64(m.PageSize) }

func readMeta(file io.ReaderAt, offset int64) (m meta, valid bool) {
	err := binary.Read(io.NewSectionReader(file, offset, metaSize), nativeEndian, &m)
	return m, err == nil && m.Magic == boltMagic && m.Version == boltVersion && m.Checksum == m.computeChecksum()
}

// readLatestMeta returns the meta of the last commit, or ErrNoData. It rejects files on which bbolt's Open
// would fault, or would silently fall back to the previous commit.
func readLatestMeta(file File) (meta, error) {
	info, err := file.Stat()
	if err != nil {
		return meta{}, err
	}
	if !info.Mode().IsRegular() {
		return meta{}, errors.New("not a regular file")
	}
	start := make([]byte, min(info.Size(), metaSize))
	if _, err := file.ReadAt(start, 0); err != nil {
		return meta{}, err
	}
	latest, valid := readMeta(file, 0)
	switch {
	case info.Size() == 0:
		return meta{}, &CorruptionError{
			"the file is empty, so any records that it held are lost",
			"restore a backup, or remove the file to start anew",
		}
	case valid && latest.TxID == 0, info.Size() == metaSize && bytes.Equal(start, make([]byte, metaSize)):
		return meta{}, ErrNoData // creation was interrupted: the first commit overwrites this page
	case !valid && latest.Magic != boltMagic:
		return meta{}, &CorruptionError{"the file does not start like a bbolt database", "check the path"}
	}
	// A meta lies within one sector, so a crash cannot tear it.
	other, otherValid := readMeta(file, latest.pageOffset(1))
	if !valid || !otherValid {
		return meta{}, NewCorruptionError("a meta page fails its checksum, so the last commit may be lost")
	}
	if other.TxID > latest.TxID {
		latest = other
	}
	if expectedSize := latest.pageOffset(latest.PageCount); info.Size() < expectedSize {
		return meta{}, NewCorruptionError("the file is truncated to %d of %d bytes", info.Size(), expectedSize)
	}
	return latest, nil
}

// RewriteMeta makes the last commit durable, even if its sync once failed. After such a failure the kernel
// returns the new meta page to readers but marks it clean, so another sync alone would not write it.
func RewriteMeta(file *os.File) error {
	latest, err := readLatestMeta(file)
	if err != nil {
		return err
	}
	return writeAndSync(file, latest.encode(), latest.pageOffset(latest.TxID%metaPageCount))
}

// A freelist is the list of free pages.
type freelist struct {
	pageHeader
	freePages []uint64 // ascending
}

// readFreelist returns the snapshot's freelist, which is zero if the file stores none.
func (s *Snapshot) readFreelist() (list freelist, err error) {
	if s.Freelist == noFreelist {
		return list, nil
	}
	malformed := NewCorruptionError("the freelist is malformed")
	reader := io.NewSectionReader(s.readerAt(), s.pageOffset(s.Freelist), math.MaxInt32)
	err = binary.Read(reader, nativeEndian, &list.pageHeader)
	lastPage := list.ID + uint64(list.Overflow)
	if err != nil || list.ID != s.Freelist || list.Flags != freelistPage || lastPage >= s.PageCount {
		return list, malformed
	}
	count := uint64(list.Count)
	if count == math.MaxUint16 && binary.Read(reader, nativeEndian, &count) != nil { // a larger count follows
		return list, malformed
	}
	if count > uint64(s.pageOffset(uint64(list.Overflow)+1))/8 {
		return list, malformed
	}
	list.freePages = make([]uint64, count)
	if binary.Read(reader, nativeEndian, list.freePages) != nil {
		return list, malformed
	}
	previous := uint64(metaPageCount - 1)
	for _, page := range list.freePages {
		if page <= previous || page >= s.PageCount || page == s.Root || page >= list.ID && page <= lastPage {
			return list, malformed
		}
		previous = page
	}
	return list, nil
}
