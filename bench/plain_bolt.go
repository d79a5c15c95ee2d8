package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"slices"

	bolt "go.etcd.io/bbolt"
)

var keysBucket = []byte("keys")

// plainBoltSystem is a View, an Update to claim and an Update to complete, with bbolt's default options, on
// a file that already has keyCount keys.
func plainBoltSystem(keyCount int) system {
	name := "plain bbolt"
	if keyCount > 0 {
		name += " with " + formatCount(keyCount) + " keys"
	}
	return system{name, func(f *fixture) callFunc {
		db := f.openPlainBolt(keyCount)
		return func(keyText string) (value receipt, err error) {
			key := []byte(keyText)
			hash := hashRequest(f.order)
			var found bool
			err = db.View(func(tx *bolt.Tx) error {
				value, found, err = readResult(tx, key, hash)
				return err
			})
			if err != nil || found {
				return value, err
			}
			err = db.Update(func(tx *bolt.Tx) error {
				value, found, err = readResult(tx, key, hash)
				if found {
					return err
				}
				return tx.Bucket(keysBucket).Put(key, hash)
			})
			if err != nil || found {
				return value, err
			}
			value, _ = f.runOperation(context.Background())
			return value, db.Update(func(tx *bolt.Tx) error { return writeResult(tx, key, hash, value) })
		}
	}}
}

var plainBoltTxSystem = system{"one plain bbolt transaction", func(f *fixture) callFunc {
	db := f.openPlainBolt(0)
	return func(keyText string) (value receipt, err error) {
		key := []byte(keyText)
		hash := hashRequest(f.order)
		err = db.Update(func(tx *bolt.Tx) error {
			var found bool
			value, found, err = readResult(tx, key, hash)
			if found {
				return err
			}
			value, err = f.runOperationInTx(context.Background(), tx)
			if err != nil {
				return err
			}
			return writeResult(tx, key, hash, value)
		})
		return value, err
	}
}}

func readResult(tx *bolt.Tx, key, requestHash []byte) (value receipt, found bool, err error) {
	stored := tx.Bucket(keysBucket).Get(key)
	if stored == nil {
		return receipt{}, false, nil
	}
	value, err = decodeStoredResult(requestHash, stored[:sha256.Size], stored[sha256.Size:])
	return value, true, err
}

func writeResult(tx *bolt.Tx, key, requestHash []byte, value receipt) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return tx.Bucket(keysBucket).Put(key, slices.Concat(requestHash, encoded))
}

// openPlainBolt bulk-loads keyCount keys in sorted order, which takes seconds where calls would take many
// minutes. It fills pages as much as random inserts do, and leaves no long freelist that would slow commits.
func (f *fixture) openPlainBolt(keyCount int) *bolt.DB {
	db := must(bolt.Open(f.path, 0o600, nil))
	f.addCleanup(db.Close)
	keys := make([]string, keyCount)
	for i := range keys {
		keys[i] = generateKey(uint64(i))
	}
	slices.Sort(keys)
	mustSucceed(db.Update(func(tx *bolt.Tx) error {
		_, err := tx.CreateBucket(keysBucket)
		return err
	}))
	value := slices.Concat(hashRequest(f.order), must(json.Marshal(f.receipt)))
	for batch := range slices.Chunk(keys, 50_000) {
		mustSucceed(db.Update(func(tx *bolt.Tx) error {
			bucket := tx.Bucket(keysBucket)
			bucket.FillPercent = 0.7
			for _, key := range batch {
				mustSucceed(bucket.Put([]byte(key), value))
			}
			return nil
		}))
	}
	if keyCount > 0 {
		f.replayKeyCount = keyCount
		f.hasReplayKeys = true
	}
	return db
}
