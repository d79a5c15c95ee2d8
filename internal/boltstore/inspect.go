package boltstore

//nolint:depguard // Check and Usage report on records and keys; only this file interprets them
import (
	"fmt"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/encoding/keycodec"
	"github.com/idem/idem/internal/encoding/record"
	"github.com/idem/idem/internal/queue"
)

// describeKey names the entry under key in a report.
func describeKey(key string) string {
	if queue.IsInternalKey(key) {
		return fmt.Sprintf("queue entry %x", key)
	}
	return fmt.Sprintf("key %s", keycodec.Split(key))
}

// validateData returns the error from decoding the record or the queue position in entry.
func validateData(entry driver.Entry) error {
	if !queue.HoldsPosition(entry.Key) {
		return new(record.Record).Decode(entry.Data)
	}
	_, err := record.DecodePosition(entry.Data)
	return err
}

// countRecords returns the number of records, given the number of entries in pinnedBucket and datedBucket. It
// subtracts the queue entries, which are all pinned, and adds the records that are only in the staging log.
func (t *transaction) countRecords(entryCount uint64) (uint64, error) {
	count := entryCount
	for element := range t.openTree(pinnedBucket).Elements() {
		if count > 0 && queue.IsInternalKey(string(element.Key[:1])) {
			count--
		}
	}
	staged, err := t.loadStagingIndex()
	if err != nil {
		return 0, err
	}
	for key := range staged.keysFrom(queue.FirstRecordKey) {
		stored, err := t.findLocation(t.store.hashKey(key))
		if err != nil {
			return 0, err
		}
		if stored == locationNone {
			count++
		}
	}
	return count, nil
}
