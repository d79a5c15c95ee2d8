package boltstore

import (
	"bytes"
	"errors"

	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/idem/idem/internal/boltfile"
)

// largeDataSize is the size from which an entry's data gets a nested bucket of its own. bbolt keeps up to
// four values of any size in one leaf, and rewrites all of them when one changes.
const largeDataSize = 4 << 10

func encodeLargeChecksum(hash keyHash, data []byte) []byte {
	return bigEndian.AppendUint32(nil, computeChecksum(hash.toBytes(), data))
}

// readLargeData returns the committed data of a large entry, and whether it has the expected checksum.
func (t *transaction) readLargeData(hash keyHash, expectedChecksum []byte) (data []byte, ok bool) {
	data = t.openTree(largeBucket).Bucket(hash[:]).Get(hash[:])
	return data, bytes.Equal(encodeLargeChecksum(hash, data), expectedChecksum)
}

// moveToLargeBucket stores the data of entry in largeBucket, and replaces it with its checksum. If a corrupt
// bucket that could not be deleted has the same name, the data stays in the entry.
func (t *transaction) moveToLargeBucket(entry *storedEntry) error {
	name := entry.hash.toBytes()
	if err := t.validateForWrite(largeBucket, name); err != nil {
		return err
	}
	nested, err := t.openBucket(largeBucket).CreateBucket(name)
	if errors.Is(err, bolterrors.ErrBucketExists) || errors.Is(err, bolterrors.ErrIncompatibleValue) {
		return nil
	} else if err != nil {
		return err
	}
	data := entry.Data
	entry.Data = encodeLargeChecksum(entry.hash, data)
	entry.isLarge = true
	return nested.Put(name, data)
}

// deleteLargeData deletes the nested bucket for hash, if there is one. It leaves a corrupt one, because
// bbolt could free pages that belong to others.
func (t *transaction) deleteLargeData(hash keyHash) error {
	name := hash.toBytes()
	if err := t.validateForWrite(largeBucket, name); err != nil {
		return err
	}
	if committed := t.openTree(largeBucket).Bucket(name); committed.Exists() && !isValidLargeBucket(committed, name) {
		return nil
	}
	err := t.openBucket(largeBucket).DeleteBucket(name)
	if errors.Is(err, bolterrors.ErrBucketNotFound) || errors.Is(err, bolterrors.ErrIncompatibleValue) {
		return nil
	}
	return err
}

// isValidLargeBucket reports whether nested consists of one valid leaf with one value, under name.
func isValidLargeBucket(nested boltfile.Tree, name []byte) bool {
	leaf := nested.FindLeaf(name)
	return leaf.Validate() == nil && leaf.First == nil && leaf.Count() == 1 && nested.Get(name) != nil
}
