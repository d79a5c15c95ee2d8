// Package fingerprint hashes a Go value so that equivalent requests have the same
// hash, on every platform and in every release, and different requests do not.
//
// # Encoding, version 1
//
// The hash is the SHA-256 of the value's item, once pointers and interfaces at
// the top have been followed. An item is a payload, then a length byte, then a
// tag byte. A payload of more than 254 bytes is replaced by its SHA-256, with
// 255 for the length. A sequence of items can be parsed from its end
// in only one way, so the encoding is unambiguous.
//
//	tag  value                      payload
//	n    nil pointer or interface   none
//	b    bool                       the byte 0 or 1
//	j    integer of any type        its decimal digits, after "-" if negative
//	j    json.Number, MarshalJSON   the text in package canonjson's form
//	x    the same, if not JSON      the text as it is
//	f    float                      the value as a big-endian IEEE 754 double;
//	                                -0 as 0, every NaN as 0x7ff8000000000000
//	c    complex                    two such doubles: real, imaginary
//	s    string, MarshalText        the bytes
//	s    url.URL                    what its String method returns
//	y    slice or array of bytes    the bytes
//	t    time.Time                  big-endian Unix seconds (8 bytes), nanoseconds (4)
//	l    other slice or array       each element's item
//	m    map                        for each entry the key's item and the value's;
//	                                entries sorted by those bytes
//	o    struct                     for each field that is not zero, sorted by JSON
//	                                name, that name as an s item and the value's item
//	p    pointer to a nil pointer
//	     or to a nil interface      the item of what it points to
//	i    interface that holds a     "import/path.Name" of that struct as an s item,
//	     named struct, or pointers, then the value's item
//	     slices, arrays or map
//	     values (up to 16) that
//	     lead to one
//
// Any other pointer or interface has the item of what it holds. A nil slice or
// map has the item of an empty one. MarshalJSON comes before MarshalText, and
// either is used with any receiver. A struct whose only field is an embedded
// type with such a method has the item of that type. An empty json.RawMessage
// or json.Number is an x item.
//
// Embedded structs are flattened as in encoding/json. An embedded pointer to a
// struct that is zero adds, after the fields and in the order of declaration,
// its Go name as a p item, so that it differs from nil.
//
// A field is zero if it is Go's zero value; an empty slice or map; a time at
// the zero instant; or a struct or array whose parts are all zero. A field that
// marshals itself is zero if it is Go's zero value, or an empty slice or map,
// or marshals as that zero value does. That last case excludes null, and fields
// tagged omitzero: both are ways to tell "absent" from "present but empty".
//
// A type's name is the one that package reflect reports. As a type argument,
// json.RawMessage is "encoding/json.RawMessage" in Go 1.26 and
// "encoding/json/jsontext.Value" in Go 1.27. A version 1 hash matches with either.
//
// # Encoding, version 2
//
// Version 2 is version 1 with these changes:
//
//   - Methods and tags follow Go 1.27, as package typeinfo describes. MarshalJSONTo
//     gives a j item and AppendText an s item. A struct field tagged embed is
//     flattened; a map or json.RawMessage tagged embed remains an ordinary field.
//   - If a type with a marshal method wraps one string or byte slice, and the value
//     cannot be recovered from the method's output, the value is a u item. Its
//     payload is the wrapped bytes.
//
// # Choice of version
//
// A record states the version of its hash, and is compared by that version. A new
// record gets version 1 if both versions give the same hash, so that programs which
// know only version 1 can read it. The exception is a type whose data version 1 may
// drop: it always gets version 2, because otherwise the record of a request with a
// zero field would match every other value of that field.
//
// A value is hashed more than once only if it contains a type for which the versions
// or the type names differ.
package fingerprint
