package idem

import (
	"context"
	"errors"
	"slices"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/encoding/record"
	"github.com/idem/idem/internal/queue"
)

// swapRecord applies writes, which change the operation of key from before to after, atomically with the
// matching change to its queue. Either operation may be nil; if before is, writes is only that of the record. It
// returns [driver.ErrConflict] only if the precondition of one of writes does not hold.
func (db *DB) swapRecord(ctx context.Context, key Key, before, after *record.Operation, writes ...driver.Write) error {
	if before == nil {
		if writes[0].Op == driver.Delete && !key.isStep() {
			return db.releaseRecord(ctx, key, writes[0])
		}
		return db.swapAndNotify(ctx, writes...)
	}
	queues := key.scope.findQueues()
	item := queue.Item{RecordKey: key.id, Position: before.Position}
	for isRepeat := false; ; isRepeat = true {
		queueWrites, err := planQueueWrites(ctx, queues, item, after)
		if err == nil && isRepeat {
			queueWrites, err = queues.RefreshVersions(ctx, key.id, queueWrites)
		}
		if err != nil {
			return err
		}
		err = db.swapAndNotify(ctx, slices.Concat(writes, queueWrites)...)
		if !errors.Is(err, driver.ErrConflict) {
			return err
		}
		if err := db.checkPreconditions(ctx, writes); err != nil {
			return err
		}
	}
}

func planQueueWrites(
	ctx context.Context, queues queue.Set, item queue.Item, after *record.Operation,
) ([]driver.Write, error) {
	if after == nil {
		return queues.PlanRemoval(ctx, item)
	}
	return queues.PlanMove(item, after.Position), nil
}

// checkPreconditions returns [driver.ErrConflict] unless the preconditions of writes still hold.
func (db *DB) checkPreconditions(ctx context.Context, writes []driver.Write) error {
	for _, write := range writes {
		entry, err := db.store.Get(ctx, write.Key)
		if err != nil {
			return err
		}
		if entry.Version != write.Old || write.Lapsed && entry.Held {
			return driver.ErrConflict
		}
	}
	return nil
}

func (db *DB) swapAndNotify(ctx context.Context, writes ...driver.Write) error {
	err := db.store.Swap(ctx, writes...)
	if err == nil {
		db.notifyWrites(writes)
	}
	return err
}

// notifyWrites wakes whoever waits for a record that writes have changed or unblocked, or for its queue.
func (db *DB) notifyWrites(writes []driver.Write) {
	for _, write := range writes {
		topic, recordKey, isItem := queue.ParseItemKey(write.Key)
		switch {
		case isItem && write.Op == driver.Put:
			db.hub.Publish(topic, driver.Entry{})
			db.hub.Publish(recordKey, driver.Entry{})
		case !isItem && write.Op != driver.Check:
			db.hub.Publish(write.Key, write.Entry)
		}
	}
}

// updateRecord replaces the record of key, which must not be held, with what update returns for it. It starts
// again if the record changes in between. If update returns nil, nothing is written.
func (db *DB) updateRecord(
	ctx context.Context, key Key, update func(current *recordSnapshot) (*record.Record, error),
) error {
	for {
		current, err := db.loadRecord(ctx, key)
		if err != nil {
			return err
		}
		if current.decodeErr != nil {
			return newStoreError(ctx, key, current.decodeErr)
		}
		updated, err := update(&current)
		if updated == nil {
			return err
		}
		write := buildWrite(key, updated, current.version, newVersion())
		write.Lapsed = true
		err = db.swapRecord(ctx, key, current.Operation, updated.Operation, write)
		if err == nil {
			return nil
		}
		if !errors.Is(err, driver.ErrConflict) {
			return newStoreError(ctx, key, err)
		}
	}
}

// replaceOperation returns the record of current, which is not held, with operation.
func replaceOperation(current *recordSnapshot, operation *record.Operation) *record.Record {
	updated := buildRevertedRecord(current)
	updated.Operation = operation
	return &updated
}
