package idem

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/encoding/record"
	"github.com/idem/idem/internal/outboxcore"
	"github.com/idem/idem/internal/queue"
)

type newOperation = outboxcore.NewOperation[Key, Option]

// An enqueueRequest is a validated newOperation.
type enqueueRequest struct {
	request
	key       Key
	operation record.Operation
}

func (o *outboxCore) prepareEnqueue(added newOperation) (*enqueueRequest, error) {
	if err := o.validateKey(added.Key); err != nil {
		return nil, err
	}
	req := &enqueueRequest{key: added.Key}
	req.callOptions = o.scope.defaults
	req.apply(added.Options)
	req.fingerprint = added.Fingerprint
	req.retention = o.scope.retention
	req.operation = record.Operation{Input: added.Input, EnqueuedAt: o.db.newEnqueueTime()}
	req.operation.Position.Version = uint64(newVersion())
	if added.OrderingKey != "" {
		req.operation.Position.Lane = queue.Hash(added.OrderingKey)
	}
	if delay := added.RunAt.Sub(time.Unix(0, 0)); delay > 0 { // Sub saturates, whereas UnixNano overflows
		req.operation.RunAt = int64(delay)
	}
	req.operation.Position = buildFirstPosition(&req.operation)
	return req, nil
}

// newEnqueueTime returns the current time, made unique so that the ready queue keeps the order of the calls.
func (db *DB) newEnqueueTime() int64 {
	now := db.now()
	db.mu.Lock()
	defer db.mu.Unlock()
	if now <= db.lastEnqueueTime && db.lastEnqueueTime-now < int64(time.Second) {
		now = db.lastEnqueueTime + 1
	}
	db.lastEnqueueTime = now
	return now
}

func (o *outboxCore) Enqueue(ctx context.Context, operations []newOperation) error {
	var requests []*enqueueRequest
	var invalidErr error
	hasLanes := false
	for _, added := range operations {
		req, err := o.prepareEnqueue(added)
		if err != nil {
			invalidErr = err
			break
		}
		requests = append(requests, req)
		hasLanes = hasLanes || added.OrderingKey != ""
	}
	if len(requests) == 0 {
		return invalidErr
	}
	if err := o.beginKeyCall(ctx, requests[0].key); err != nil {
		return err
	}
	defer o.db.endCall()
	if hasLanes { // what a transaction has enqueued earlier must enter its lane first
		if err := o.linkAllArrivals(ctx); err != nil {
			return err
		}
	}
	return cmp.Or(o.enqueueBatch(ctx, requests), invalidErr)
}

// enqueueBatch stores requests in one swap or, if other writers interfere, in several.
func (o *outboxCore) enqueueBatch(ctx context.Context, requests []*enqueueRequest) error {
	if lane := requests[0].operation.Position.Lane; len(requests) == 1 && lane != "" {
		var turn waiter // concurrent appends to one lane would all conflict but one
		defer turn.leave()
		if !turn.tryLead(&o.db.waiters, o.queues.HeaderKey(lane)) && turn.waitForLeadership(ctx) != nil {
			return ctx.Err()
		}
	}
	read := readAsAbsent // most keys are new, and the swap verifies that
	for isFirstTry := true; ; isFirstTry = false {
		rejection, err := o.tryEnqueue(ctx, read, requests)
		switch {
		case err == nil:
			return rejection
		case !errors.Is(err, driver.ErrConflict):
			return newStoreError(ctx, requests[0].key, err)
		case isFirstTry:
			read = o.db.store.Get
		case len(requests) > 1:
			if err := o.enqueueBatch(ctx, requests[:len(requests)/2]); err != nil {
				return err
			}
			return o.enqueueBatch(ctx, requests[len(requests)/2:])
		}
	}
}

// tryEnqueue stores requests in one swap, up to the first that is rejected.
func (o *outboxCore) tryEnqueue(
	ctx context.Context, read entryReader, requests []*enqueueRequest,
) (rejection, err error) {
	holders := make([]*operationHolder, len(requests))
	rejections := make([]error, len(requests))
	err = runConcurrently(len(requests), func(index int) (err error) {
		holders[index], rejections[index], err = o.planHolder(ctx, read, requests[index])
		return err
	})
	if err != nil {
		return nil, err
	}
	if index := slices.IndexFunc(rejections, func(err error) bool { return err != nil }); index >= 0 {
		rejection = rejections[index]
		holders = holders[:index]
	}
	holders = slices.DeleteFunc(holders, func(holder *operationHolder) bool { return holder == nil })
	return rejection, o.appendOperations(ctx, holders, nil)
}

// appendOperations writes holders, adds their operations to their lanes or queues, and applies extraWrites, all
// in one swap.
func (o *outboxCore) appendOperations(
	ctx context.Context,
	holders []*operationHolder,
	extraWrites []driver.Write,
) error {
	headers, err := o.readLaneHeaders(ctx, holders)
	if err != nil {
		return err
	}
	appender, err := o.queues.NewAppender(headers)
	if err != nil {
		return err
	}
	var writes []driver.Write
	for _, holder := range holders {
		operation := *holder.record.Operation
		item := queue.Item{RecordKey: holder.key.id, Position: buildFirstPosition(&operation)}
		operation.Position = appender.Append(item)
		writes = append(writes, holder.buildWrites(&operation)...)
	}
	writes = slices.Concat(writes, appender.Writes(), extraWrites)
	if len(writes) == 0 {
		return nil
	}
	return o.db.swapAndNotify(ctx, writes...)
}

func (o *outboxCore) readLaneHeaders(ctx context.Context, holders []*operationHolder) (map[string]driver.Entry, error) {
	headers := make(map[string]driver.Entry)
	for _, holder := range holders {
		if lane := holder.record.Operation.Position.Lane; lane != "" {
			headers[o.queues.HeaderKey(lane)] = driver.Entry{}
		}
	}
	keys := slices.Collect(maps.Keys(headers))
	entries := make([]driver.Entry, len(keys))
	err := runConcurrently(len(keys), func(index int) (err error) {
		entries[index], err = o.db.store.Get(ctx, keys[index])
		return err
	})
	for index, key := range keys {
		headers[key] = entries[index]
	}
	return headers, err
}

// An entryReader has the signature of [Store.Get].
type entryReader func(ctx context.Context, key string) (driver.Entry, error)

func readAsAbsent(context.Context, string) (driver.Entry, error) { return driver.Entry{}, nil }

// planHolder returns the entry that is to hold the operation of req, or nil if the key is already enqueued or
// terminal.
func (o *outboxCore) planHolder(
	ctx context.Context, read entryReader, req *enqueueRequest,
) (holder *operationHolder, rejection, err error) {
	now := o.db.now()
	entry, err := read(ctx, req.key.id)
	if err != nil {
		return nil, nil, err
	}
	current, err := o.db.decodeRecord(entry, now)
	if err != nil {
		return nil, newStoreError(ctx, req.key, err), nil
	}
	holder = &operationHolder{key: req.key, record: buildPendingRecord(&req.request, uuid.New(), now)}
	holder.record.Operation = &req.operation
	holder.recordVersion = current.version
	if current.state() == absent {
		return holder, nil, nil
	}
	if action, isMatch := compareFingerprint(&req.request, &current); !isMatch {
		return nil, newRejectionError(req.key, action, &current), nil
	}
	if current.state().isTerminal() || current.Operation != nil {
		return nil, nil, nil
	}

	attachment, err := read(ctx, o.queues.AttachmentKey(req.key.id))
	switch {
	case err != nil || attachment.Version != 0:
		return nil, nil, err
	case current.state() == Running:
		holder.isAttachment = true
		holder.record.Token = current.Token
	default:
		holder.record = *replaceOperation(&current, &req.operation)
		holder.isLapsed = current.lapsed
	}
	return holder, nil, nil
}

func (o *outboxCore) EnqueueInTx(ctx context.Context, tx outboxcore.Tx, added newOperation) error {
	req, err := o.prepareEnqueue(added)
	if err != nil {
		return err
	}
	for ctx.Err() == nil {
		rejection, err := o.tryEnqueueInTx(ctx, tx, req)
		if err == nil {
			return rejection
		}
		if !errors.Is(err, driver.ErrConflict) {
			return newStoreError(ctx, req.key, err)
		}
	}
	return ctx.Err()
}

// tryEnqueueInTx does not append to a lane, which would make the transaction block everyone who uses that
// lane. The operation enters the arrivals queue instead, and linkArrivals moves it after the commit.
func (o *outboxCore) tryEnqueueInTx(ctx context.Context, tx outboxcore.Tx, req *enqueueRequest) (rejection, err error) {
	holder, rejection, err := o.planHolder(ctx, tx.Get, req)
	if holder == nil {
		return rejection, err
	}
	operation := req.operation
	if operation.Position.Lane != "" {
		operation.Position.Queue = record.QueueArrivals
		operation.Position.Time, err = tx.NextSequence(ctx)
		if err != nil {
			return nil, err
		}
	}
	holder.isLapsed = false // SwapInTx has no such precondition, and a late owner can still store its outcome
	item := queue.Item{RecordKey: req.key.id, Position: operation.Position}
	writes := append(holder.buildWrites(&operation), o.queues.PlanInsert(item))
	if err := tx.Swap(ctx, writes...); err != nil {
		return nil, err
	}
	tx.OnCommit(func() { o.db.notifyWrites(writes) })
	return nil, nil
}

// The limits of one swap that moves arrivals.
const (
	maxArrivalCount = 128
	maxArrivalBytes = 4 << 20
)

func (o *outboxCore) LinkArrivals(ctx context.Context) (hasMore bool, err error) {
	if err := o.db.beginCall(ctx, Key{}); err != nil {
		return false, err
	}
	defer o.db.endCall()
	return o.linkArrivals(ctx)
}

func (o *outboxCore) linkAllArrivals(ctx context.Context) error {
	for {
		hasMore, err := o.linkArrivals(ctx)
		if err != nil || !hasMore {
			return err
		}
	}
}

// linkArrivals moves the first operations of the arrivals queue to their lanes.
func (o *outboxCore) linkArrivals(ctx context.Context) (hasMore bool, err error) {
	items, err := o.queues.List(ctx, record.QueueArrivals, 0, maxArrivalCount)
	var holders []*operationHolder
	var deletes []driver.Write
	byteCount := 0
	for index := 0; err == nil && index < len(items) && byteCount < maxArrivalBytes; index++ {
		var holder *operationHolder
		holder, err = o.loadHolder(ctx, items[index])
		deletes = append(deletes, o.queues.PlanDelete(items[index]))
		if holder != nil { // otherwise it has been linked since, or its record is corrupt
			holders = append(holders, holder)
			byteCount += len(holder.record.Operation.Input)
		}
	}
	if err == nil {
		err = o.appendOperations(ctx, holders, deletes)
	}
	switch {
	case errors.Is(err, driver.ErrConflict):
		return true, nil
	case err != nil:
		return false, fmt.Errorf("idem: ordering the operations that transactions have enqueued: %w", err)
	}
	return len(deletes) < len(items) || len(items) == maxArrivalCount, nil
}
