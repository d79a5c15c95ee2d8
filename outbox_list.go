package idem

import (
	"context"
	"fmt"
	"iter"
	"strings"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/outboxcore"
)

// findAttention returns why the record of key, which is not terminal, needs an operator, or nil.
func (o *outboxCore) findAttention(key Key, current *recordSnapshot, handler outboxHandler) error {
	operation := current.Operation
	switch {
	case current.decodeErr != nil:
		return &keyError{key: key, cause: current.decodeErr, reason: current.decodeErr.Error()}
	case current.state() == Running:
		return nil
	case operation == nil && current.state() == InDoubt:
		return &keyError{key: key, kind: ErrInDoubt, reason: current.Error, advice: "enqueue it, or " + resolveAdvice}
	case operation == nil:
		return &keyError{key: key, reason: "a direct call has left the flow unfinished", advice: "enqueue or retry it"}
	case operation.Attention != "":
		return &storedAttention{operation.Attention, operation.AttentionKinds}
	}
	if err := o.checkAttemptLimits(key, current); err != nil {
		return err
	}
	opts, _, err := handler(operation.Input)
	if err != nil {
		return newInvalidError(key, err)
	}
	c := &call{db: o.db, key: key}
	c.applyOptions(opts)
	if current.state() == InDoubt {
		if err := c.buildInDoubtError(&current.Record, current.Error, nil); !err.retryable {
			return err
		}
	}
	return nil
}

type listedOperation = outboxcore.Listed[Record]

func (o *outboxCore) List(ctx context.Context, handler outboxHandler) iter.Seq2[listedOperation, error] {
	return func(yield func(listedOperation, error) bool) {
		attachmentPrefix := o.queues.AttachmentKey("")
		for _, prefix := range []string{attachmentPrefix, o.scope.prefix} {
			for entry, err := range listEntries(ctx, driver.Query{Prefix: prefix, PinnedOnly: true}, o.db.readPage) {
				var listed *listedOperation
				if err == nil {
					listed, err = o.describeEntry(ctx, entry, attachmentPrefix, handler)
				}
				if err != nil {
					yield(listedOperation{}, err)
					return
				}
				if listed != nil && !yield(*listed, nil) {
					return
				}
			}
		}
	}
}

// describeEntry returns the operation of entry, which is a record or an attachment, or nil if it has none.
func (o *outboxCore) describeEntry(
	ctx context.Context, entry driver.Entry, attachmentPrefix string, handler outboxHandler,
) (*listedOperation, error) {
	if entry.Key == "" { // the store cannot tell which records it has lost
		return &listedOperation{Attention: fmt.Errorf("idem: listing: %w", entry.Err)}, nil
	}
	id, isAttachment := strings.CutPrefix(entry.Key, attachmentPrefix)
	key := Key{scope: o.scope, id: id}
	if key.isStep() {
		return nil, nil
	}
	current, decodeErr := o.db.decodeRecord(entry, 0)
	operation := current.Operation
	if operation == nil && decodeErr == nil {
		return nil, nil
	}
	if isAttachment && decodeErr == nil {
		direct, err := o.db.loadRecord(ctx, key)
		if err != nil || direct.state().isTerminal() || direct.Operation != nil {
			return nil, err
		}
		if direct.state() != absent {
			current = direct
			current.Operation = operation
		}
	}
	listed := &listedOperation{Attention: o.findAttention(key, &current, handler)}
	listed.Record, _ = current.export(key) // Attention has the error
	if operation != nil {
		listed.Input = operation.Input
	}
	return listed, nil
}
