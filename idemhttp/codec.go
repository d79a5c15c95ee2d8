package idemhttp

import (
	"encoding/binary"
	"errors"
)

// A response is stored without its cookies. Version 1 of the format is
//
//	version  byte
//	tooLarge byte, 0 or 1
//	status   uint16, big-endian
//	body     string
//	changes  until the end: op byte, name string, count uvarint, count strings
//
// where a string is a uvarint length followed by that many bytes.
const (
	responseVersion = 1
	fixedPrefixSize = 4
)

var errResponseFormat = errors.New("the stored result is not a response in format version 1")

func (resp *response) encode() []byte {
	var tooLarge byte
	if resp.tooLarge {
		tooLarge = 1
	}
	data := make([]byte, 0, len(resp.body)+8+48*len(resp.changes))
	data = append(data, responseVersion, tooLarge)
	data = binary.BigEndian.AppendUint16(data, uint16(resp.status))
	data = binary.AppendUvarint(data, uint64(len(resp.body)))
	data = append(data, resp.body...)
	for _, change := range resp.changes {
		if !change.isCookie() {
			data = append(data, byte(change.op))
			data = appendString(data, change.name)
			data = appendStrings(data, change.values)
		}
	}
	return data
}

func (resp *response) decode(data []byte) error {
	if len(data) < fixedPrefixSize || data[0] != responseVersion {
		return errResponseFormat
	}
	resp.tooLarge = data[1] == 1
	resp.status = int(binary.BigEndian.Uint16(data[2:]))
	bodySize, rest, ok := cutCount(data[fixedPrefixSize:])
	if !ok || resp.status < minFinalStatus || resp.status > maxWritableStatus {
		return errResponseFormat
	}
	resp.body = rest[:bodySize:bodySize]

	decoder := changeDecoder{rest: rest[bodySize:], text: string(rest[bodySize:])}
	for len(decoder.rest) > 0 {
		resp.changes = append(resp.changes, decoder.readChange())
	}
	if decoder.failed {
		return errResponseFormat
	}
	return nil
}

// A changeDecoder reads the header changes of a stored response.
type changeDecoder struct {
	rest   []byte // the unread input; empty after a failure
	text   string // one copy of the whole input, of which every name and value is a substring
	failed bool
}

func (d *changeDecoder) readChange() headerChange {
	change := headerChange{op: headerOp(d.rest[0])}
	d.rest = d.rest[1:]
	change.name = d.readString()
	change.values = make([]string, d.readCount())
	for i := range change.values {
		change.values[i] = d.readString()
	}
	return change
}

func (d *changeDecoder) readCount() int {
	count, rest, ok := cutCount(d.rest)
	d.rest = rest
	d.failed = d.failed || !ok
	return count
}

func (d *changeDecoder) readString() string {
	size := d.readCount()
	start := len(d.text) - len(d.rest)
	d.rest = d.rest[size:]
	return d.text[start : start+size]
}

// cutCount splits data after its leading uvarint. It fails if count exceeds the number of remaining bytes.
func cutCount(data []byte) (count int, rest []byte, ok bool) {
	value, width := binary.Uvarint(data)
	if width <= 0 || value > uint64(len(data)-width) {
		return 0, nil, false
	}
	return int(value), data[width:], true
}

func appendString(dst []byte, text string) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(text))), text...)
}

func appendStrings(dst []byte, list []string) []byte {
	dst = binary.AppendUvarint(dst, uint64(len(list)))
	for _, text := range list {
		dst = appendString(dst, text)
	}
	return dst
}
