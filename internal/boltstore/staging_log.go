package boltstore

import (
	"bytes"
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/boltfile"
)

// A transaction of the application cannot update the index, because the store does not learn of a rollback,
// and cannot wait for the write lock, whose holder may be waiting for that transaction. So its writes are
// appended to the staging log. They take precedence in every read, and the store's next commit applies them
// before its own changes and deletes the log.
//
// The log is keyed by record number, because bbolt takes quadratic time to insert unordered keys in one
// transaction.

// The buckets that exist only in a file that has been used through [driver.TxWriter].
var (
	stagingBucketName  = []byte("idem.staged")   // its bbolt sequence is the number of its records
	sequenceBucketName = []byte("idem.sequence") // empty; its bbolt sequence is the last result of NextSequence
)

// stagingState is what a Store knows about the staging log. The IDs are those of bbolt transactions.
type stagingState struct {
	stagedTxID  atomic.Int64 // the last that has appended to the log, whether or not it has committed
	syncedTxID  atomic.Int64 // one that is known to be durable
	appliedTxID atomic.Int64 // the last durable one that has left no log

	isApplyQueued atomic.Bool // see finishStagedCommit

	mu     sync.Mutex
	cached *stagingIndex // or nil
}

// A stagingIndex locates the latest record for each key in one committed state of the log. It is immutable.
type stagingIndex struct {
	serial      uint64 // of the header; with recordCount, it identifies the state
	recordCount uint64
	byteCount   int
	numbers     map[string]uint64
	sortedKeys  []string
}

var emptyStagingIndex = new(stagingIndex)

// loadStagingIndex returns the index of the committed log that t sees, once that log is durable.
func (t *transaction) loadStagingIndex() (*stagingIndex, error) {
	state := &t.store.staging
	if state.stagedTxID.Load() <= t.appliedTxID {
		return emptyStagingIndex, nil
	}
	tree := t.snapshot.Bucket(stagingBucketName)
	if !tree.Exists() {
		return emptyStagingIndex, nil
	}
	serial := t.openTree(headerBucket).Sequence()
	state.mu.Lock()
	defer state.mu.Unlock()
	if cached := state.cached; cached != nil && cached.serial == serial && cached.recordCount == tree.Sequence() {
		return cached, nil
	}
	if err := t.syncStagingLog(); err != nil {
		return nil, err
	}
	index, err := buildStagingIndex(tree, serial)
	state.cached = index
	return index, err
}

// syncStagingLog syncs the file if t may see a commit of the application that has not finished its own sync.
func (t *transaction) syncStagingLog() error {
	s := t.store
	if s.db.IsReadOnly() || min(int64(t.snapshot.TxID), s.staging.stagedTxID.Load()) <= s.staging.syncedTxID.Load() {
		return nil
	}
	return s.syncStagedCommit()
}

func buildStagingIndex(tree boltfile.Tree, serial uint64) (*stagingIndex, error) {
	index := &stagingIndex{serial: serial, numbers: make(map[string]uint64)}
	for leaf := range tree.Leaves(nil) {
		if err := leaf.Validate(); err != nil {
			return nil, boltfile.NewCorruptionError("page %d in bucket %q: %v", leaf.Page, stagingBucketName, err)
		}
		for element := range leaf.Elements() {
			index.recordCount++
			_, key, ok := decodeEntry(encodeNumberKey(index.recordCount), element.Value)
			if !ok || !bytes.Equal(element.Key, encodeNumberKey(index.recordCount)) {
				return nil, newStagingRecordError(index.recordCount)
			}
			index.numbers[string(key)] = index.recordCount
			index.byteCount += len(element.Value)
		}
	}
	if index.recordCount != tree.Sequence() {
		return nil, newStagingRecordError(index.recordCount + 1)
	}
	index.sortedKeys = slices.Sorted(maps.Keys(index.numbers))
	return index, nil
}

func newStagingRecordError(number uint64) error {
	return boltfile.NewCorruptionError("record %d of the staging log is missing or fails its checksum", number)
}

func (i *stagingIndex) contains(key string) bool { return i.numbers[key] != 0 }

// keysFrom yields, in order, the keys that are not less than start.
func (i *stagingIndex) keysFrom(start string) iter.Seq[string] {
	first, _ := slices.BinarySearch(i.sortedKeys, start)
	return slices.Values(i.sortedKeys[first:])
}

// readStagedEntry returns a copy of the entry under key, which index contains.
func (t *transaction) readStagedEntry(index *stagingIndex, key string) (driver.Entry, error) {
	address := encodeNumberKey(index.numbers[key])
	entry, storedKey, ok := decodeEntry(address, t.snapshot.Bucket(stagingBucketName).Get(address))
	if !ok || string(storedKey) != key {
		return driver.Entry{}, newStagingRecordError(index.numbers[key])
	}
	entry.Key = key
	return t.exportEntry(entry), nil
}

// findStagedEntry returns the entry that the committed log has for key, or the zero Entry.
func (t *transaction) findStagedEntry(key string) (driver.Entry, error) {
	index, err := t.loadStagingIndex()
	if err != nil || !index.contains(key) {
		return driver.Entry{}, err
	}
	return t.readStagedEntry(index, key)
}

// applyStagingLog moves the committed log, if any, into the store.
func (t *transaction) applyStagingLog() error {
	index, err := t.loadStagingIndex()
	t.leavesNoLog = err == nil
	if err != nil || index == emptyStagingIndex {
		return err
	}
	for _, key := range index.sortedKeys {
		entry, err := t.readStagedEntry(index, key)
		if err != nil {
			return err
		}
		if err := t.overwriteEntry(entry); err != nil {
			return err
		}
	}
	return t.tx.DeleteBucket(stagingBucketName)
}

// overwriteEntry stores an entry whose precondition was tested when it was staged. If the key's index block has
// become corrupt since, the entry is stored as a new one, so that the writes of other keys can continue.
func (t *transaction) overwriteEntry(entry driver.Entry) error {
	old, err := t.findEntry(entry.Key)
	if err != nil {
		old.hash = t.store.hashKey(entry.Key)
	}
	return t.replaceEntry(old, entry)
}

// markApplied records that the durable commit txID has left no log.
func (s *stagingState) markApplied(txID int64) {
	if s.stagedTxID.Load() > s.appliedTxID.Swap(txID) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.cached = nil
	}
}
