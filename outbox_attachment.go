package idem

// An operation is normally held by its key's record. But a claim that is held cannot be changed without taking
// it from its owner. So an operation that is enqueued during a direct call is held by an attachment: a separate
// entry with a pending record. When the call has ended, whoever comes first moves the operation to the record,
// or removes it if that is terminal. A record is never released from under its attachment: the same swap makes it
// pending instead.

import (
	"cmp"
	"context"
	"errors"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/encoding/record"
	"github.com/idem/idem/internal/queue"
)

// An operationHolder is the record or the attachment that holds an operation, as it is about to be written.
type operationHolder struct {
	key           Key
	record        record.Record
	recordVersion driver.Version
	isLapsed      bool // the record is a claim that must not be held

	isAttachment      bool
	attachmentVersion driver.Version
}

// buildWrites returns the writes that store the holder with operation.
func (h *operationHolder) buildWrites(operation *record.Operation) []driver.Write {
	updated := h.record
	updated.Operation = operation
	write := buildWrite(h.key, &updated, h.recordVersion, newVersion())
	if !h.isAttachment {
		write.Lapsed = h.isLapsed
		return []driver.Write{write}
	}
	write.Key = h.key.scope.findQueues().AttachmentKey(h.key.id)
	write.Old = h.attachmentVersion
	// The check ensures that the call has not ended yet, so its owner will find the attachment.
	return []driver.Write{write, {Key: h.key.id, Op: driver.Check, Old: h.recordVersion}}
}

// loadHolder returns the holder of the operation that is in the position of item, or nil if there is none.
func (o *outboxCore) loadHolder(ctx context.Context, item queue.Item) (*operationHolder, error) {
	key := Key{scope: o.scope, id: item.RecordKey}
	current, err := o.db.loadRecord(ctx, key)
	if err != nil {
		return nil, err
	}
	if !isInPosition(current.Operation, item.Position) {
		attached, err := o.db.loadAttachment(ctx, key)
		if err != nil {
			return nil, err
		}
		if isInPosition(attached.Operation, item.Position) {
			return &operationHolder{
				key: key, record: attached.Record, recordVersion: current.version,
				isAttachment: true, attachmentVersion: attached.version,
			}, nil
		}
		current, err = o.db.loadRecord(ctx, key) // the record may have adopted the operation between the reads
		if err != nil || !isInPosition(current.Operation, item.Position) {
			return nil, err
		}
	}
	rec := buildRevertedRecord(&current)
	return &operationHolder{key: key, record: rec, recordVersion: current.version, isLapsed: true}, nil
}

// isInPosition reports whether operation, which may be nil, is the one with the queue entry at position.
func isInPosition(operation *record.Operation, position record.Position) bool {
	return operation != nil && operation.Position.Queue == position.Queue && operation.Position.Time == position.Time
}

// loadAttachment reads the attachment of key. Its Operation is nil if there is none.
func (db *DB) loadAttachment(ctx context.Context, key Key) (recordSnapshot, error) {
	return db.loadRecord(ctx, Key{scope: key.scope, id: key.scope.findQueues().AttachmentKey(key.id)})
}

// releaseRecord applies removal, which deletes the record of key, unless an operation is attached. The record then
// becomes pending, so that no other call or input can take the key in between.
func (db *DB) releaseRecord(ctx context.Context, key Key, removal driver.Write) error {
	removal.NoDependents = false // the write of an attachment checks the record
	var attached recordSnapshot  // the first swap assumes that there is none
	for {
		recordWrite := removal
		attachmentWrite := driver.Write{Key: key.scope.findQueues().AttachmentKey(key.id), Old: attached.version}
		if attached.Operation != nil {
			released, err := db.loadRecord(ctx, key)
			if err != nil {
				return err
			}
			pending := buildReleasedRecord(&released.Record, attached.Record)
			recordWrite = buildWrite(key, pending, removal.Old, newVersion())
			recordWrite.Lapsed = removal.Lapsed
			attachmentWrite.Op = driver.Delete
		}
		swapErr := db.swapAndNotify(ctx, recordWrite, attachmentWrite)
		if !errors.Is(swapErr, driver.ErrConflict) {
			return swapErr
		}
		latest, err := db.loadAttachment(ctx, key)
		if err != nil || latest.version == attached.version {
			return cmp.Or(err, swapErr)
		}
		attached = latest
	}
}

// adoptAttachment moves the operation that is attached to key, if there is one, to its record. It returns true
// if the attachment has to stay, because the call is still running.
func (db *DB) adoptAttachment(ctx context.Context, key Key) (isStillAttached bool, err error) {
	for {
		attached, err := db.loadAttachment(ctx, key)
		if err != nil || attached.Operation == nil {
			return false, err
		}
		entry, err := db.store.Get(ctx, key.id)
		if err != nil {
			return true, newStoreError(ctx, key, err)
		}
		current, decodeErr := db.decodeRecord(entry, 0) // an expired outcome still shows that the effect happened
		if current.state() == Running || decodeErr != nil {
			return true, nil
		}

		recordWrite := driver.Write{Key: key.id, Op: driver.Check, Old: current.version}
		var adopted *record.Operation
		if !current.state().isTerminal() && current.Operation == nil {
			adopted = attached.Operation
			adoptedRecord := buildAdoptedRecord(&current, &attached.Record)
			recordWrite = buildWrite(key, &adoptedRecord, current.version, newVersion())
			recordWrite.Lapsed = true
		}
		attachmentKey := key.scope.findQueues().AttachmentKey(key.id)
		removal := driver.Write{Key: attachmentKey, Op: driver.Delete, Old: attached.version}
		err = db.swapRecord(ctx, key, attached.Operation, adopted, removal, recordWrite)
		if err == nil {
			return false, nil
		}
		if !errors.Is(err, driver.ErrConflict) {
			return true, newStoreError(ctx, key, err)
		}
	}
}

// adoptAfterCall is adoptAttachment for the owner of a claim that has ended. It reads nothing unless the scope
// has an outbox in this process. If it fails or does nothing, a worker adopts the attachment.
func (cl *claim) adoptAfterCall(ctx context.Context) {
	db, key := cl.call.db, cl.call.key
	if cl.record.Operation != nil || key.steps != nil {
		return
	}
	if _, hasOutbox := db.outboxScopes.Load(key.scope.name); hasOutbox {
		_, _ = db.adoptAttachment(ctx, key)
	}
}
