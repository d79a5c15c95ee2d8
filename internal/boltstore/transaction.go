package boltstore

import (
	"bytes"
	"fmt"
	"slices"
	"sort"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem/internal/boltfile"
)

// A transaction is a bbolt transaction on idem's buckets.
type transaction struct {
	tx       *bolt.Tx
	store    *Store
	snapshot boltfile.Snapshot
	trees    [bucketCount]boltfile.Tree // opened on first use

	appliedTxID int64 // a commit that the snapshot includes, and that has left no staging log

	*writeState // nil in a read transaction
}

// writeState is the part of a transaction that only a write transaction has.
type writeState struct {
	header     header               // as it will be committed
	changes    map[keyHash]location // to the index
	mustCommit bool                 // even if changes is empty

	leavesNoLog bool       // the staging log has been applied, or there is none
	effectKey   string     // the key of SwapTx
	effectState *stagingTx // what the effect of SwapTx has written through driver.TxWriter, or nil

	buckets         [bucketCount]*bolt.Bucket     // opened on first use
	validatedLeaves [bucketCount][]*boltfile.Leaf // in key order
	checkedEntries  []storedEntry                 // reused by checkPreconditions
}

func (s *Store) newTransaction(tx *bolt.Tx) *transaction {
	t := &transaction{tx: tx, store: s, snapshot: boltfile.MapSnapshot(tx)}
	if tx.Writable() {
		t.writeState = &writeState{header: s.header, changes: make(map[keyHash]location)}
		t.appliedTxID = s.staging.appliedTxID.Load()
	}
	return t
}

// openTree returns a bucket as it was when the transaction began.
func (t *transaction) openTree(b bucket) boltfile.Tree {
	if !t.trees[b].Exists() {
		t.trees[b] = t.snapshot.Bucket(bucketNames[b])
	}
	return t.trees[b]
}

// openBucket returns a bucket with the changes of this write transaction. Only keys that have passed
// validateForWrite may be accessed through it.
func (t *transaction) openBucket(b bucket) *bolt.Bucket {
	if t.buckets[b] == nil {
		opened := t.tx.Bucket(bucketNames[b])
		if opened == nil {
			panic(fmt.Sprintf("bucket %s is missing", bucketNames[b])) // recoverCorruption reports it
		}
		if b == datedBucket || b == journalBucket {
			opened.FillPercent = 1 // they are only appended to
		}
		t.buckets[b] = opened
	}
	return t.buckets[b]
}

// validateForWrite returns nil if bbolt can safely change key, and a corruptLeafError if a leaf must be
// repaired first.
func (t *transaction) validateForWrite(b bucket, key []byte) error {
	_, err := t.validateLeaf(b, key)
	return err
}

// validateLeaf is validateForWrite, and also returns the leaf of key.
func (t *transaction) validateLeaf(b bucket, key []byte) (*boltfile.Leaf, error) {
	leaves := t.validatedLeaves[b]
	next := sort.Search(len(leaves), func(index int) bool { return bytes.Compare(leaves[index].First, key) > 0 })
	if next > 0 && leaves[next-1].Covers(key) {
		return leaves[next-1], nil
	}
	leaf, valid := t.store.writeGuard.Validate(t.openTree(b), key)
	if !valid {
		return nil, t.store.newLeafError(b, leaf)
	}
	t.validatedLeaves[b] = slices.Insert(leaves, next, leaf)
	return leaf, nil
}

// putWithChecksum appends the checksum to value and stores it.
func (t *transaction) putWithChecksum(b bucket, key, value []byte) error {
	if err := t.validateForWrite(b, key); err != nil {
		return err
	}
	return t.openBucket(b).Put(key, appendChecksum(key, value))
}

func (t *transaction) deleteKey(b bucket, key []byte) error {
	if err := t.validateForWrite(b, key); err != nil {
		return err
	}
	return t.openBucket(b).Delete(key)
}
