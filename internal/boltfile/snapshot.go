package boltfile

import (
	"bytes"
	"io"
	"io/fs"
	"math"
	"unsafe"

	bolt "go.etcd.io/bbolt"
)

// A Snapshot is the state of a file as of one commit. It reads either bbolt's memory map or the file.
type Snapshot struct {
	meta
	mapped []byte
	file   File
}

// A File is an *os.File. Tests substitute one that fails.
type File interface {
	io.ReaderAt
	io.WriterAt
	Stat() (fs.FileInfo, error)
	Sync() error
	Truncate(size int64) error
}

// ReadSnapshot returns the last commit of a locked file that bbolt has not opened, or [ErrNoData]. It
// checks the meta pages, the file's size and the freelist, which bbolt's Open trusts.
func ReadSnapshot(file File) (*Snapshot, error) {
	latest, err := readLatestMeta(file)
	if err != nil {
		return nil, err
	}
	snapshot := &Snapshot{meta: latest, file: file}
	if _, err := snapshot.readFreelist(); err != nil {
		return nil, err
	}
	return snapshot, nil
}

// MapSnapshot returns the commit on which tx is based, without the changes of tx. The snapshot and all
// bytes read from it are valid until tx starts to commit or ends. Reading it faults if the file has been
// truncated, so the caller must use debug.SetPanicOnFault.
func MapSnapshot(tx *bolt.Tx) Snapshot {
	info := tx.DB().Info()
	address := *(**byte)(unsafe.Pointer(&info.Data)) // the map is not Go memory, so it does not move
	snapshot := Snapshot{
		mapped:    unsafe.Slice(address, tx.Size()),
		PageSize:  uint32(info.PageSize),
		PageCount: uint64(tx.Size()) / uint64(info.PageSize),
		Root:      uint64(tx.Cursor().Bucket().Root()),
		Freelist:  noFreelist,
		TxID:      uint64(tx.ID()),
	}
	if tx.Writable() {
		snapshot.TxID--
	}
	return snapshot
}

// locateFreelist sets the Freelist of a mapped snapshot, unless later commits have overwritten its meta.
func (s *Snapshot) locateFreelist() {
	for page := range uint64(metaPageCount) {
		if stored, valid := readMeta(s.readerAt(), s.pageOffset(page)); valid && stored.TxID == s.TxID {
			s.Freelist = stored.Freelist
		}
	}
}

// HasFreelist reports whether the file stores a freelist. If not, bbolt's Open reads every page, on a
// goroutine where corruption terminates the process.
func (s *Snapshot) HasFreelist() bool { return s.Freelist != noFreelist }

// Size returns the number of bytes up to the end of the last allocated page.
func (s *Snapshot) Size() int64 { return s.pageOffset(s.PageCount) }

func (s *Snapshot) readerAt() io.ReaderAt {
	if s.mapped != nil {
		return bytes.NewReader(s.mapped)
	}
	return s.file
}

// readNode returns the node at page. It validates only the page header.
func (s *Snapshot) readNode(page uint64) (node, error) {
	if page < metaPageCount || page >= s.PageCount {
		return node{}, errOutOfRange
	}
	data, err := s.readBytes(page, uint64(s.PageSize))
	if err != nil {
		return node{}, err
	}
	result, err := parseNode(data)
	if err != nil || result.ID != page || result.Count == 0 && (page != s.Root || result.Flags == branchPage) {
		return node{}, errMalformed // any other empty bucket is inline
	}
	if result.Overflow == 0 {
		return result, nil
	}
	// Read only as far as the last element, so that a wrong overflow count cannot cause a huge allocation.
	limit := min(uint64(s.pageOffset(min(uint64(result.Overflow)+1, s.PageCount-page))), math.MaxInt32)
	result.data, err = s.readBytes(page, min(limit, uint64(result.tableEnd())))
	if err != nil {
		return node{}, err
	}
	_, _, end := result.locate(max(int(result.Count)-1, 0))
	result.data, err = s.readBytes(page, min(limit, max(end, uint64(s.PageSize))))
	return result, err
}

func (s *Snapshot) readBytes(page, size uint64) ([]byte, error) {
	if s.mapped != nil {
		return s.mapped[s.pageOffset(page):][:size], nil
	}
	data := make([]byte, size)
	_, err := s.file.ReadAt(data, s.pageOffset(page))
	return data, err
}
