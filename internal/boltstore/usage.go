package boltstore

import "github.com/idem/idem/internal/boltfile"

// A Usage describes how full a file is.
type Usage struct {
	Size    int64  // of the file, in bytes
	Used    int64  // by the pages of all buckets, in bytes
	Records uint64 // including expired records, and excluding queue entries
}

// Usage reads every page of the file. No call may be in progress.
func (f *File) Usage(callbacks CheckCallbacks) (Usage, error) {
	info, err := f.ownedFile.Stat()
	if err != nil {
		return Usage{}, err
	}
	snapshot, err := boltfile.ReadSnapshot(f.ownedFile)
	if err != nil {
		return Usage{}, err
	}
	usedBytes, err := checkPages(snapshot, callbacks.Progress)
	if err != nil {
		return Usage{}, err
	}
	usage := Usage{Size: info.Size(), Used: usedBytes}
	err = f.view(func(t *transaction) (err error) {
		usage.Records, err = t.countRecords(f.header.entryCount)
		return err
	})
	return usage, err
}
