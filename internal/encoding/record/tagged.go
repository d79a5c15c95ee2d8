package record

import "encoding/binary"

// Tagged holds the fields of format version 2. A field is stored only if it is not zero.
type Tagged struct {
	// Reconcilable reports that every attempt whose outcome is unknown had the Reconcile option.
	Reconcilable bool

	// AttemptEnded is when the attempt in doubt ended, in Unix nanoseconds. The first lookup sets it, because
	// Updated then no longer tells, and the next attempt clears it.
	AttemptEnded int64

	// Operation is set from when the key is enqueued in an outbox until the record is terminal.
	Operation *Operation
}

// A reader rejects a record with an even tag that it does not know, and skips an odd one. So a later release
// gives an even tag to a field or a state that changes the protocol, and an odd tag to information only.
const (
	tagEnd          = 0
	tagReconcilable = 2
	tagAttemptEnded = 4
	tagOperation    = 6
)

// encodeTagged returns the fields that are not zero and then tagEnd, or nil if all are zero.
func (t *Tagged) encodeTagged() []byte {
	var data []byte
	if t.Reconcilable {
		data = appendField(append(data, tagReconcilable), "")
	}
	if t.AttemptEnded != 0 {
		data = appendNumberField(append(data, tagAttemptEnded), t.AttemptEnded)
	}
	if t.Operation != nil {
		data = appendField(append(data, tagOperation), t.Operation.encode())
	}
	if data == nil {
		return nil
	}
	return append(data, tagEnd)
}

func appendNumberField(data []byte, number int64) []byte {
	return appendField(data, binary.AppendUvarint(nil, uint64(number)))
}

// decodeTagged reads fields up to tagEnd.
func (t *Tagged) decodeTagged(input *reader) error {
	for {
		tag := input.readUvarint()
		if tag == tagEnd {
			return nil
		}
		field := reader{rest: input.readField()}
		switch {
		case tag == tagReconcilable:
			t.Reconcilable = true
		case tag == tagAttemptEnded:
			t.AttemptEnded = int64(field.readUvarint())
		case tag == tagOperation:
			t.Operation = decodeOperation(&field)
		case tag%2 == 0 && !input.failed:
			return ErrNewerVersion
		}
		if field.failed {
			return errMalformed
		}
	}
}
