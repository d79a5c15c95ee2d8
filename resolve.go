package idem

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/encoding/record"
)

// Resolve stores the outcome of a record that is in doubt, as if fn had returned value and err:
//
//   - with a nil err, the effect happened, and retries get value;
//   - with [Final], retries get that failure;
//   - with [NotDone], the effect did not happen, and the next retry runs fn.
//
// Any other error is [ErrInvalid], as is a value that does not fit the result type of the call that claimed
// the key. On an SQL store, use NotDone only when rec.Owner is known to have exited.
//
// A [json.RawMessage] is treated as manually entered JSON: retries decode it into their own type, whatever
// the codec, and another RawMessage can replace it.
//
// Resolve replaces or removes a corrupt record in the same way. Its fingerprint is lost, so every call with
// the key then gets the new outcome.
//
// Resolve also ends an Unfinished flow whose steps are all terminal, with a value or Final. It returns
// [ErrStale] if the record has changed since it was read.
func Resolve[T any](ctx context.Context, rec Record, value T, err error) error {
	db, beginErr := beginKeyCall(ctx, rec.Key)
	if beginErr != nil {
		return beginErr
	}
	defer db.endCall()
	result, invalidErr := classifyResolution(value, err, rec.Key.scope.defaults.codec)
	if invalidErr != nil {
		return newInvalidError(rec.Key, invalidErr)
	}
	return db.storeResolution(ctx, rec.Key, driver.Version(rec.Version), result, reflect.TypeFor[T]())
}

// classifyResolution returns the outcome for the arguments of Resolve, or why they are invalid.
func classifyResolution[T any](value T, resolution error, codec Codec) (outcome, error) {
	if resolution != nil {
		result := classifyError(resolution, nil)
		if result.state == InDoubt {
			return result, fmt.Errorf("err %q has no marker; expected nil, Final or NotDone", result.message)
		}
		return result, nil
	}

	typed := &resultOf[T]{returned: value}
	if err := typed.validateType(codec); err != nil {
		return outcome{}, err
	}
	result := classifyResult(typed, nil, codec, nil)
	if result.unstorable {
		return result, fmt.Errorf("value cannot be stored: %w", result.err)
	}
	if reflect.TypeFor[T]() == reflect.TypeFor[json.RawMessage]() {
		result.format = record.ManualJSON
		if !json.Valid(result.data) || !utf8.Valid(result.data) {
			return result, errors.New("value is not valid JSON")
		}
	}
	return result, nil
}

// storeResolution applies result to the record of key, provided that it still has version seen.
func (db *DB) storeResolution(
	ctx context.Context, key Key, seen driver.Version, result outcome, valueType reflect.Type,
) error {
	current, err := db.loadRecord(ctx, key)
	if err != nil {
		return err
	}
	if err := checkResolvable(key, &current, seen, result); err != nil {
		return err
	}
	if current.decodeErr != nil {
		current.Record = buildReplacementRecord(key, uuid.New(), db.now())
	}
	if err := checkResultFits(&current.Record, result, valueType, key.scope.defaults.codec); err != nil {
		return newInvalidError(key, fmt.Errorf("calls with this key cannot decode value: %w", err))
	}
	if current.state() == Unfinished {
		if err := db.prepareFlowResolution(ctx, key, &current); err != nil {
			return err
		}
	}
	completion := buildCompletion(current.Record, result, db.now())
	if completion.Operation != nil {
		completion.Operation = requeueOperation(completion.Operation, completion.Updated)
	}
	write := buildWrite(key, &completion, current.version, newVersion())
	if current.state().isTerminal() {
		write.Expires = current.expires // a correction does not move the expiry
	}
	if err := db.swapIfUnowned(ctx, key, current.Operation, completion.Operation, write); err != nil {
		return err
	}
	if key.isStep() {
		return db.requeueEnclosingFlow(ctx, key, current.Parent)
	}
	if current.Operation == nil {
		_, _ = db.adoptAttachment(ctx, key) // if this fails, a worker does it
	}
	return nil
}

// prepareFlowResolution checks that all steps of flow are terminal, and ensures that no other can start.
func (db *DB) prepareFlowResolution(ctx context.Context, key Key, flow *recordSnapshot) error {
	summary, err := db.summarizeSteps(ctx, key, flow.Token)
	switch {
	case err != nil:
		return newStoreError(ctx, key, err)
	case summary.blocker != "":
		return &keyError{
			key:    key,
			kind:   ErrInvalid,
			cause:  summary.blockerKind,
			reason: summary.blocker,
			advice: "resolve that first",
		}
	case !flow.lapsed:
		return nil
	}
	// A late owner could still claim a step. Replace its claim, and check the steps again.
	write := buildWrite(key, &flow.Record, flow.version, newVersion())
	if err := db.swapIfUnowned(ctx, key, nil, nil, write); err != nil {
		return err
	}
	flow.version = write.Version
	flow.lapsed = false
	return db.prepareFlowResolution(ctx, key, flow)
}
