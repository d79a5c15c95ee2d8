package idem

import (
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/idem/idem/internal/encoding/keycodec"
)

// maxKeyBytes limits the scope's name and the parts of a key together.
const maxKeyBytes = 1 << 10

// A Key is an idempotency key: it identifies one operation in one store. Get one from [Scope.Key] or
// [Steps.Key].
type Key struct {
	scope           *Scope
	id              string // the key in the store
	steps           *Steps // for a step, the run of the flow that may use the key
	validationError string // why the parts are invalid, if they are
}

// Key returns the key with these parts. They are compared one by one and byte for byte, and may contain
// any bytes. There must be at least one, none may be empty, and together with the scope's name they may
// take 1 KiB. Otherwise, using the key returns [ErrInvalid].
func (s *Scope) Key(parts ...string) Key {
	if s == nil {
		return Key{}
	}
	return s.newKey(s.prefix, parts)
}

func (s *Scope) newKey(prefix string, parts []string) Key {
	size := len(s.name)
	for _, part := range parts {
		size += len(part)
	}
	key := Key{scope: s}
	if size > maxKeyBytes {
		key.id = keycodec.Append("", s.name[:min(len(s.name), 64)], "...")
		key.validationError = fmt.Sprintf(
			"the key has %d bytes and the limit is %d; use a hash of its longest part", size, maxKeyBytes)
		return key
	}
	key.id = keycodec.Append(prefix, parts...)
	if len(parts) == 0 {
		key.validationError = "the key has no parts; pass the ID of the operation"
	} else if index := slices.Index(parts, ""); index >= 0 {
		key.validationError = fmt.Sprintf("parts[%d] is empty; every key part must be a non-empty string", index)
	}
	return key
}

func (k Key) isZero() bool { return k.scope == nil || k.scope.db == nil }

func (k Key) validate() error {
	if k.isZero() {
		return fmt.Errorf("%w: key is the zero Key; get one from DB.Scope and Scope.Key", ErrInvalid)
	}
	if k.validationError != "" {
		return &keyError{key: k, kind: ErrInvalid, reason: k.validationError}
	}
	if err := k.scope.validate(); err != nil {
		return newInvalidError(k, err)
	}
	return nil
}

// Scope returns the name of the key's scope.
func (k Key) Scope() string { return keycodec.Split(k.id).Scope }

// Parts returns the key's parts. For a step, they are those given to [Steps.Key].
func (k Key) Parts() []string { return keycodec.Split(k.id).Parts }

// String returns the key as "scope/part/part", with "~" and its flow's token before the parts of a step.
// It is percent-encoded where needed, so it contains no control character or space. [DB.ParseKey] parses it.
func (k Key) String() string { return keycodec.Split(k.id).String() }

// ParseKey returns the key that [Key.String] formatted as text, for [Key.Lookup].
func (db *DB) ParseKey(text string) (Key, error) {
	name, err := keycodec.Parse(text)
	if err != nil {
		return Key{}, fmt.Errorf("%w: %.200q is not a key: %w", ErrInvalid, text, err)
	}
	scope := db.findScope(name.Scope)
	prefix := scope.prefix
	if name.Flows != nil {
		prefix = keycodec.Steps(name.Scope, *name.Flows)
	}
	key := scope.newKey(prefix, name.Parts)
	return key, key.validate()
}

// describe returns the key as an error message names it.
func (k Key) describe() string {
	if k.steps == nil {
		return "key " + k.String()
	}
	outermost := k
	for outermost.steps != nil {
		outermost = outermost.steps.flow.call.key
	}
	return fmt.Sprintf("step %s of flow %s", formatStepName(k.id), outermost)
}

// formatStepName returns the parts of the step with this store key, as [Key.String] formats them.
func formatStepName(id string) string {
	return keycodec.Name{Parts: keycodec.Split(id).Parts}.String()[len("/"):]
}

func (k Key) isStep() bool { return keycodec.IsStep(k.id) }

// buildStepPrefix returns the prefix of the store keys of the steps of flow k, whose token is given.
func (k Key) buildStepPrefix(token uuid.UUID) string {
	flows := keycodec.Flows{Root: token, Parent: token}
	if enclosing := keycodec.Split(k.id).Flows; enclosing != nil {
		flows.Root = enclosing.Root
	}
	return keycodec.Steps(k.scope.name, flows)
}

// NewID returns a new UUIDv7, for use as a part of a key. Generate it once, when the operation is created,
// and store it before the first call: an ID that is generated again for each retry prevents no duplicates.
func NewID() string { return uuid.Must(uuid.NewV7()).String() }
