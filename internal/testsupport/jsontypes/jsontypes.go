// Package jsontypes holds types with unusual JSON encodings, for the tests of fingerprints and results.
// The samples in the root package's testdata depend on their names, fields and import path.
package jsontypes

import (
	"encoding/hex"
	"encoding/json"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"errors"
	"strconv"
	"strings"
)

// Money has only the JSON methods that Go 1.27 added, over a field that reflection ignores.
type Money struct {
	Cents int64 `json:"-"`
}

// MarshalJSONTo writes a number.
func (m Money) MarshalJSONTo(encoder *jsontext.Encoder) error {
	return encoder.WriteToken(jsontext.Int(m.Cents))
}

// UnmarshalJSONFrom reads a number.
func (m *Money) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	return jsonv2.UnmarshalDecode(decoder, &m.Cents)
}

// Serial has AppendText but not MarshalText, over a field that reflection ignores.
type Serial struct {
	Number int `json:"-"`
}

// AppendText appends the number in decimal.
func (s Serial) AppendText(dst []byte) ([]byte, error) {
	return strconv.AppendInt(dst, int64(s.Number), 10), nil
}

// UnmarshalText parses a decimal number.
func (s *Serial) UnmarshalText(text []byte) (err error) {
	s.Number, err = strconv.Atoi(string(text))
	return err
}

// Code is a string whose JSON, written by a method that Go 1.27 added, is a different string.
type Code string

// MarshalJSONTo writes the code after "code:".
func (c Code) MarshalJSONTo(encoder *jsontext.Encoder) error {
	return encoder.WriteToken(jsontext.String("code:" + string(c)))
}

// UnmarshalJSONFrom drops everything up to the first colon.
func (c *Code) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	var text string
	err := jsonv2.UnmarshalDecode(decoder, &text)
	_, code, _ := strings.Cut(text, ":")
	*c = Code(code)
	return err
}

// Declining has JSON methods that ask for the default encoding.
type Declining struct{ Count int }

// MarshalJSONTo returns errors.ErrUnsupported.
func (Declining) MarshalJSONTo(*jsontext.Encoder) error { return errors.ErrUnsupported }

// UnmarshalJSONFrom returns errors.ErrUnsupported.
func (*Declining) UnmarshalJSONFrom(*jsontext.Decoder) error { return errors.ErrUnsupported }

// Secret is a string that marshals as "REDACTED".
type Secret string

// MarshalText returns "REDACTED".
func (Secret) MarshalText() ([]byte, error) { return []byte("REDACTED"), nil }

// UnmarshalText stores text.
func (s *Secret) UnmarshalText(text []byte) error {
	*s = Secret(text)
	return nil
}

// Card wraps a number in an unexported field, and marshals only its last four digits.
type Card struct{ number []byte }

// NewCard returns the Card with that number.
func NewCard(number string) Card { return Card{[]byte(number)} }

// MarshalJSON returns a string such as "****1111".
func (c Card) MarshalJSON() ([]byte, error) {
	return json.Marshal("****" + string(c.number[max(0, len(c.number)-4):]))
}

// UnmarshalJSON reads a string.
func (c *Card) UnmarshalJSON(data []byte) error {
	var number string
	err := json.Unmarshal(data, &number)
	c.number = []byte(number)
	return err
}

// Hex is a byte slice that round-trips through hexadecimal text.
type Hex []byte

// MarshalText returns hexadecimal digits.
func (h Hex) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, h), nil }

// UnmarshalText parses hexadecimal digits.
func (h *Hex) UnmarshalText(text []byte) (err error) {
	*h, err = hex.AppendDecode(nil, text)
	return err
}

// Hostname marshals in lower case, and so round-trips only according to its Equal method.
type Hostname string

// MarshalText returns the name in lower case.
func (h Hostname) MarshalText() ([]byte, error) { return []byte(strings.ToLower(string(h))), nil }

// UnmarshalText stores text.
func (h *Hostname) UnmarshalText(text []byte) error {
	*h = Hostname(text)
	return nil
}

// Equal ignores case.
func (h Hostname) Equal(other Hostname) bool { return strings.EqualFold(string(h), string(other)) }

// Address is the struct that Tagged embeds.
type Address struct{ City string }

// Tagged uses the tag syntax that Go 1.27 added.
type Tagged struct {
	Price   int               `json:"€"`
	Address Address           `json:",embed"`
	Extra   map[string]string `json:",embed"`
}

// Invoice embeds Money, whose promoted methods hide Note.
type Invoice struct {
	Money
	Note string
}

// Envelope has a name that includes the name of its type argument.
type Envelope[T any] struct{ Body T }
