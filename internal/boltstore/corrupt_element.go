package boltstore

import (
	"bytes"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/boltfile"
)

// A corruptElement is an element of pinnedBucket or datedBucket that fails its checksum.
type corruptElement struct {
	bucket        bucket
	address       []byte
	candidateKeys []string // the copy of the key in the value and, if it is pinned, the address
	isValueIntact bool     // only the address is corrupt, so the first candidate is certain
}

func (s *Store) newCorruptElement(b bucket, element boltfile.Element) corruptElement {
	corrupt := corruptElement{bucket: b, address: bytes.Clone(element.Key)}
	if value := element.Value; len(value) >= entryHeaderSize {
		keyEnd := min(entryHeaderSize+int(bigEndian.Uint16(value[entryKeySizeOffset:])), len(value))
		key := string(value[entryHeaderSize:keyEnd])
		corrupt.candidateKeys = append(corrupt.candidateKeys, key)
		expected := slot{s.hashKey(key), location(bigEndian.Uint64(value[8:]))}
		if b == pinnedBucket {
			expected.location = locationPinned
		} else if expected.location == location(driver.Never) && len(element.Key) >= 8 {
			expected.location = location(bigEndian.Uint64(element.Key)) // the value lacks the serial number
		}
		_, address := expected.address(key)
		_, _, corrupt.isValueIntact = decodeElement(b, boltfile.Element{Key: address, Value: value})
	}
	if b == pinnedBucket {
		corrupt.candidateKeys = append(corrupt.candidateKeys, string(element.Key))
	}
	return corrupt
}

// identify returns the unreadable entry that the element is, which has no Key if that cannot be determined.
// It returns the zero Entry if the element is the remainder of an entry that has since been replaced.
func (e corruptElement) identify(get func(key string) (driver.Entry, error)) driver.Entry {
	for _, key := range e.candidateKeys {
		entry, err := get(key)
		if err == nil && entry.Err != nil {
			return entry
		}
		if err == nil && e.isValueIntact {
			return driver.Entry{}
		}
	}
	return driver.Entry{Err: boltfile.NewCorruptionError(
		"a record with an unreadable key, in bucket %q under %.32x, fails its checksum",
		bucketNames[e.bucket], e.address)}
}
