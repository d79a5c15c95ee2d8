package boltstore

import (
	"bytes"
	"slices"
	"testing"
)

func FuzzDecodeEntry(f *testing.F) {
	f.Add([]byte("key"), append(make([]byte, entryHeaderSize-1), "\x03keydata"...), uint(0))
	f.Add([]byte("key"), append(make([]byte, entryHeaderSize-1), "\x04key"...), uint(99))
	f.Add([]byte{}, make([]byte, entryHeaderSize-1), uint(7))
	f.Fuzz(func(t *testing.T, address, value []byte, bit uint) {
		stored := appendChecksum(address, slices.Clone(value))
		entry, key, ok := decodeEntry(address, stored)
		if ok && !bytes.Equal(slices.Concat(key, entry.Data), value[entryHeaderSize:]) {
			t.Fatalf("%x is decoded as key %x and data %x", value, key, entry.Data)
		}
		flipped := slices.Concat(address, stored)
		flipped[bit/8%uint(len(flipped))] ^= 1 << (bit % 8)
		if _, _, ok := decodeEntry(flipped[:len(address)], flipped[len(address):]); ok {
			t.Fatalf("%x is accepted with bit %d flipped", value, bit)
		}
	})
}
