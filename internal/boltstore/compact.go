package boltstore

import (
	"errors"
	"fmt"
	"time"

	"github.com/idem/idem/internal/boltfile"
)

// Compact shrinks the file at path, in place, to the size that its buckets need, including the
// application's. It returns the size before and after, and rejects a file that fails [Check].
func Compact(path string, lockTimeout time.Duration, callbacks CheckCallbacks) (oldSize, newSize int64, err error) {
	if _, err := Check(path, lockTimeout, callbacks); err != nil {
		return 0, 0, err
	}
	file, err := boltfile.Lock(path, Write, lockTimeout)
	if err != nil {
		return 0, 0, newOpenError(path, err)
	}
	defer func() { err = errors.Join(err, boltfile.Unlock(file)) }()
	snapshot, err := boltfile.ReadSnapshot(file)
	if err != nil {
		return 0, 0, newOpenError(path, err)
	}
	info, err := file.Stat()
	if err == nil {
		err = snapshot.Compact(callbacks.Progress)
	}
	if err != nil {
		return 0, 0, fmt.Errorf("compacting %s failed, and no data was lost: %w", path, err)
	}
	return info.Size(), snapshot.Size(), nil
}
