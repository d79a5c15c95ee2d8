package record

import "encoding/binary"

// An Operation is the part of a record that an outbox adds. Records share it, so a change needs a copy.
type Operation struct {
	Position Position

	EnqueuedAt int64 // Unix nanoseconds
	RunAt      int64 // Unix nanoseconds; zero for as soon as possible

	Attempts       int64 // by workers, since the operation was enqueued or requeued
	OpenAttempts   int64 // the latest attempts in a row that have started and have not stored their end
	Attention      string
	AttentionKinds int64 // the errors that Attention matches, as a bit set

	Input []byte
}

// A Queue is one of the queues of a scope. Every operation is in exactly one.
type Queue byte

// The queues, and the meaning of [Position.Time] in each.
const (
	QueueReady       Queue = 'r' // due now; when it was enqueued or requeued
	QueueBackoff     Queue = 'b' // an attempt has failed; when the next is due
	QueueScheduled   Queue = 's' // not attempted yet; its RunAt
	QueueArrivals    Queue = 'n' // enqueued in a transaction, and not in its lane yet; the store's sequence number
	QueueUndecodable Queue = 'u' // some process cannot decode its input; when that was found
	QueueAttention   Queue = 'a' // needs an operator; since when
)

// A Position locates the queue entry of an operation.
type Position struct {
	Queue    Queue
	Time     int64  // orders the queue
	Version  uint64 // of the queue entry; it stays the same when the entry moves
	Lane     string // the hash of the ordering key; empty if there is none
	Sequence int64  // orders the lane
}

// Encode returns the data of a queue entry. It starts with version 2, like a record, so that a release
// without queues reports a newer format and not corruption.
func (p *Position) Encode() []byte { return p.appendTo([]byte{version2}) }

// DecodePosition decodes what [Position.Encode] returned.
func DecodePosition(data []byte) (Position, error) {
	if len(data) == 0 || data[0] != version2 {
		return Position{}, errMalformed
	}
	input := reader{rest: data[1:]}
	position := readPosition(&input)
	if input.failed {
		return Position{}, errMalformed
	}
	return position, nil
}

func (p *Position) appendTo(data []byte) []byte {
	for _, number := range [...]uint64{uint64(p.Queue), uint64(p.Time), p.Version, uint64(p.Sequence)} {
		data = binary.AppendUvarint(data, number)
	}
	return appendField(data, p.Lane)
}

func readPosition(input *reader) Position {
	return Position{
		Queue:    Queue(input.readUvarint()),
		Time:     int64(input.readUvarint()),
		Version:  input.readUvarint(),
		Sequence: int64(input.readUvarint()),
		Lane:     string(input.readField()),
	}
}

func (o *Operation) listNumbers() [5]*int64 {
	return [...]*int64{&o.EnqueuedAt, &o.RunAt, &o.Attempts, &o.OpenAttempts, &o.AttentionKinds}
}

func (o *Operation) encode() []byte {
	data := o.Position.appendTo(make([]byte, 0, 96+len(o.Attention)+len(o.Input)))
	for _, number := range o.listNumbers() {
		data = binary.AppendUvarint(data, uint64(*number))
	}
	return append(appendField(data, o.Attention), o.Input...)
}

func decodeOperation(input *reader) *Operation {
	operation := &Operation{Position: readPosition(input)}
	for _, number := range operation.listNumbers() {
		*number = int64(input.readUvarint())
	}
	operation.Attention = string(input.readField())
	operation.Input = input.rest
	return operation
}
