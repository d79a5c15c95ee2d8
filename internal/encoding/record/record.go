// Package record encodes what idem knows about a key. Every store keeps the same bytes, whose layout
// docs/format.md specifies.
package record

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/idem/idem/driver"
)

// The format versions. A record is written as version 1 unless it has a tagged field.
const (
	version1 = 1
	version2 = 2
)

// The stored states. idem.State has the same values.
const (
	Running = 1 + iota
	Done
	Failed
	InDoubt
	Unfinished
	Pending // only with an Operation
)

// A Format specifies how the bytes of a result are decoded.
type Format uint8

// The stored formats.
const (
	None       Format = iota // there is no result
	JSON                     // encoding/json
	String                   // the bytes of a string
	Bytes                    // a []byte that is not nil
	Nil                      // a nil []byte, or a nil pointer that bypassed a codec
	Codec                    // the output of the scope's codec
	ManualJSON               // JSON that an operator entered
)

// NoFingerprint is the Algorithm of a record that replaced a corrupt one, whose fingerprint was lost.
const NoFingerprint = 0

// A Record is the Data of a [driver.Entry].
type Record struct {
	State       uint8
	Flow        bool
	Format      Format
	Algorithm   uint8 // the hash version of Fingerprint
	Fingerprint [32]byte
	Token       [16]byte

	Created, Updated int64 // Unix nanoseconds
	Retention        time.Duration
	Repeatable       time.Duration // the window of the first claim
	Attempts         int64

	Note   string
	Owner  string // host and process of the last attempt, until the record is terminal
	Parent string // for a step, the key of its flow
	Code   string
	Error  string
	Result []byte

	Tagged
}

const (
	headerSize  = 5 + 32 + 16
	varintsSize = 4*9 + 4 + 5*2 // the usual maximum; it only sizes a buffer
)

func (r *Record) listNumbers() [5]*int64 {
	return [...]*int64{&r.Created, &r.Updated, (*int64)(&r.Retention), (*int64)(&r.Repeatable), &r.Attempts}
}

func (r *Record) listStrings() [5]*string {
	return [...]*string{&r.Note, &r.Owner, &r.Parent, &r.Code, &r.Error}
}

// Encode returns the record's bytes.
func (r *Record) Encode() []byte {
	tagged := r.encodeTagged()
	size := headerSize + varintsSize + len(tagged) + len(r.Result)
	for _, text := range r.listStrings() {
		size += len(*text)
	}
	var version, kind byte = version1, 0
	if tagged != nil {
		version = version2
	}
	if r.Flow {
		kind = 1
	}
	data := append(make([]byte, 0, size), version, r.State, kind, byte(r.Format), r.Algorithm)
	data = append(data, r.Fingerprint[:]...)
	data = append(data, r.Token[:]...)
	for _, number := range r.listNumbers() {
		data = binary.AppendUvarint(data, uint64(*number))
	}
	for _, text := range r.listStrings() {
		data = appendField(data, *text)
	}
	data = append(data, tagged...)
	return append(data, r.Result...)
}

func appendField[Bytes string | []byte](data []byte, field Bytes) []byte {
	return append(binary.AppendUvarint(data, uint64(len(field))), field...)
}

var errMalformed = fmt.Errorf("%w: the record is malformed", driver.ErrCorrupt)

// ErrNewerVersion reports a record that uses a format or a feature that this package does not know.
var ErrNewerVersion = errors.New("the record was written by a newer version of idem; upgrade this program")

// Decode fills r, which must be zero, from what Encode returned. r.Result shares the memory of data.
func (r *Record) Decode(data []byte) error {
	if len(data) > 0 && data[0] > version2 {
		return ErrNewerVersion
	}
	if len(data) < headerSize || data[0] < version1 {
		return errMalformed
	}
	version, kind := data[0], data[2]
	r.State = data[1]
	r.Flow = kind == 1
	r.Format = Format(data[3])
	r.Algorithm = data[4]
	r.Fingerprint = [32]byte(data[5:])
	r.Token = [16]byte(data[37:])

	input := reader{rest: data[headerSize:]}
	for _, number := range r.listNumbers() {
		*number = int64(input.readUvarint())
	}
	for _, text := range r.listStrings() {
		*text = string(input.readField())
	}
	if version == version2 {
		if err := r.decodeTagged(&input); err != nil {
			return err
		}
	}
	isValidState := Running <= r.State && r.State <= Unfinished || r.State == Pending && r.Operation != nil
	if input.failed || !isValidState || kind > 1 || r.Format > ManualJSON {
		return errMalformed
	}
	r.Result = input.rest
	return nil
}

// A reader consumes encoded bytes. After a failure, its methods return zero values.
type reader struct {
	rest   []byte
	failed bool
}

func (r *reader) readUvarint() uint64 {
	value, width := binary.Uvarint(r.rest)
	if width <= 0 {
		*r = reader{failed: true}
		return 0
	}
	r.rest = r.rest[width:]
	return value
}

// readField returns what appendField wrote.
func (r *reader) readField() []byte {
	size := r.readUvarint()
	if size > uint64(len(r.rest)) {
		*r = reader{failed: true}
		return nil
	}
	field := r.rest[:size]
	r.rest = r.rest[size:]
	return field
}
