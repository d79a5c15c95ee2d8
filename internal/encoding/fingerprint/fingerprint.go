package fingerprint

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"

	"github.com/idem/idem/internal/encoding/typeinfo"
)

// LatestVersion is the highest version of the encoding that this package can compare.
const LatestVersion = 2

// maxPooledSize is the capacity of the largest buffer that is reused.
const maxPooledSize = 64 << 10

var encoderPool = sync.Pool{New: func() any { return new(encoder) }}

// A Fingerprint is the hash of a value.
type Fingerprint struct {
	// Hash and Version are what a new record stores. Version is 0 if [Compute] failed.
	Hash    [32]byte
	Version uint8

	version1Hashes [][32]byte // other hashes that a version 1 record of the value may hold
}

// Matches reports whether a record with this version and hash was stored for the same value.
func (f *Fingerprint) Matches(version uint8, hash [32]byte) bool {
	return f.Version != 0 && hash == f.Hash || version == 1 && slices.Contains(f.version1Hashes, hash)
}

// ListHashes returns every hash that a record of the same value may hold.
func (f *Fingerprint) ListHashes() [][32]byte { return append([][32]byte{f.Hash}, f.version1Hashes...) }

// CanMatch reports whether any record can match f. After an error from [Compute], it is true if
// version 1 accepts the value, so that the records stored with it remain readable.
func (f *Fingerprint) CanMatch() bool { return f.Version != 0 || len(f.version1Hashes) > 0 }

// Compute returns the fingerprint of value. It returns an error that names the field if value's type
// contains data that cannot be encoded, or if value is cyclic or more than 1,000 levels deep.
func Compute(value any) (fingerprint Fingerprint, _ error) {
	observed, err := hashValue(&fingerprint.Hash, value, options{})
	if err == nil && observed == (observations{}) {
		fingerprint.Version = 1
		return fingerprint, nil
	}
	fingerprint.version1Hashes = computeVersion1Hashes(value)
	versionsAgree := slices.Contains(fingerprint.version1Hashes, fingerprint.Hash)
	switch {
	case err != nil:
		err = typeinfo.PrependPath(fmt.Sprintf("(%T)", value), err)
		return fingerprint, fmt.Errorf("fingerprint %w; %s", err, errorAdvice)
	case observed.divergence != typeinfo.LegacyDropsData && versionsAgree:
		fingerprint.Version = 1
	default:
		fingerprint.Version = 2
	}
	return fingerprint, nil
}

const errorAdvice = "pass the exported fields that identify the request, or its bytes " +
	"(for protobuf, marshaled with Deterministic set), or tag an irrelevant field `json:\"-\"`"

// computeVersion1Hashes returns the version 1 hashes of value under Go 1.27 and, if it differs, Go 1.26.
func computeVersion1Hashes(value any) [][32]byte {
	var hash [32]byte
	observed, err := hashValue(&hash, value, options{version1: true})
	if err != nil {
		return nil
	}
	hashes := [][32]byte{hash}
	if observed.hasRenamedType {
		_, err = hashValue(&hash, value, options{version1: true, go126TypeNames: true})
		if err == nil {
			hashes = append(hashes, hash)
		}
	}
	return hashes
}

// hashValue sets *hash to the hash of value in the variant of the encoding that opts select.
func hashValue(hash *[32]byte, value any, opts options) (observed observations, err error) {
	if text, ok := value.(string); ok && len(text) <= maxPayloadSize { // a common case that needs no encoder
		var buffer [maxPayloadSize + 2]byte
		*hash = sha256.Sum256(appendShortItem(buffer[:0], tagString, typeinfo.StringBytes(text)))
		return observed, nil
	}
	e := encoderPool.Get().(*encoder)
	e.options = opts
	err = e.encodeRoot(value)
	if err == nil {
		*hash = sha256.Sum256(e.buffer)
	}
	observed = e.observations
	if cap(e.buffer) <= maxPooledSize {
		*e = encoder{buffer: e.buffer[:0]}
		encoderPool.Put(e)
	}
	return observed, err
}
