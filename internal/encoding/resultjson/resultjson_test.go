package resultjson

import (
	"bytes"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/idem/idem/internal/testsupport/assert"
)

type (
	field[T any] struct{ A T }

	Base            struct{ ID int }
	Other           struct{ ID int }
	inner           struct{ N int }
	unexported      struct{ n int }
	timeWrapper     struct{ time.Time }
	timeWithSibling struct {
		time.Time
		Note string
	}
	// promotedUnmarshaler declares MarshalJSON, but its promoted UnmarshalJSON reads only the time.
	promotedUnmarshaler timeWithSibling
	writeOnly           int
	readOnly            int
	// nullableJSON marshals as null when it is zero, and retains the slice that it is unmarshaled from.
	nullableJSON struct{ text []byte }
	node         struct{ Next *node }
)

func (decoder promotedUnmarshaler) MarshalJSON() ([]byte, error) { return json.Marshal(decoder.Note) }
func (*readOnly) UnmarshalText([]byte) error                     { return nil }

func (w writeOnly) MarshalText() ([]byte, error) {
	if w < 0 {
		panic("s3cret")
	}
	return []byte("w"), nil
}

func (m nullableJSON) MarshalJSON() ([]byte, error) {
	if m.text == nil {
		return []byte("null"), nil
	}
	return m.text, nil
}

func (m *nullableJSON) UnmarshalJSON(b []byte) error {
	if string(b) != "null" {
		m.text = b
	}
	return nil
}

func wrapInField[T any](value T) field[T] { return field[T]{value} }

var noon = time.Date(2024, 2, 29, 12, 0, 0, 5, time.UTC)

// assertErrorOmitsValue checks that err contains expected, and neither of the tests' secret values.
func assertErrorOmitsValue(t *testing.T, err error, expected string) {
	t.Helper()
	assert.ErrorContains(t, err, expected)
	if message := fmt.Sprint(err); strings.Contains(message, "s3cret") || strings.Contains(message, "777") {
		t.Errorf("error %q contains the value", message)
	}
}

func TestCheckTypeRejectsLossyTypeAndNamesField(t *testing.T) {
	for expected, value := range map[string]any{
		"(resultjson.unexported).n is unexported": unexported{},
		".A[].n is unexported":                    wrapInField([]*unexported{}),
		".User.username is unexported":            url.URL{},
		".A has the interface type error":         field[error]{},
		".A is a func":                            field[func()]{},
		"[] is a chan":                            map[int]chan int{},
		".A is a complex":                         wrapInField(1i),
		".Note is hidden by the marshaling":       timeWithSibling{},
		"promotedUnmarshaler).Note is hidden":     promotedUnmarshaler{},
		"but no unmarshal method":                 wrapInField(writeOnly(0)),
		"UnmarshalText but no MarshalText":        wrapInField(readOnly(0)),
		"keys of type float64":                    map[float64]int{},
		"keys of type resultjson.Base":            map[Base]int{},
		"keys of type *time.Time":                 map[*time.Time]int{},
		"keys of type resultjson.writeOnly":       map[writeOnly]int{},
		`.Base.ID shares the JSON name "ID"`: struct {
			Base
			Other
		}{},
	} {
		assertErrorOmitsValue(t, CheckType(reflect.TypeOf(value)), expected)
	}
}

// roundTrip returns value after encoding and decoding, and its JSON.
func roundTrip[T any](t interface{ Fatalf(string, ...any) }, value T) (decoded T, text string) {
	data, err := Marshal(&value)
	text = string(data)
	err = errors.Join(CheckType(reflect.TypeFor[T]()), err, Unmarshal(data, &decoded))
	if err != nil || string(data) != text {
		t.Fatalf("%T as %s: %v", value, text, err)
	}
	clear(data)
	return decoded, text
}

func assertRoundTrips[T any](t *testing.T, value T, expected string) {
	t.Helper()
	if decoded, text := roundTrip(t, value); text != expected || !reflect.DeepEqual(decoded, value) {
		t.Errorf("%#v was decoded from %s as %#v; expected it from %s", value, text, decoded, expected)
	}
}

func TestValuesRoundTripThroughExpectedJSON(t *testing.T) {
	assertRoundTrips(t, 0, "0")
	assertRoundTrips(t, struct{}{}, "{}")
	assertRoundTrips(t, (*node)(nil), "null")
	assertRoundTrips(t, any(nil), "null")
	assertRoundTrips(t, []float64{0.1, 1e21, 5e-324, math.MaxFloat64}, "[0.1,1e+21,5e-324,1.7976931348623157e+308]")
	assertRoundTrips(t, wrapInField("<\"\n\x00é\ufffd"), `{"A":"<\"\n\u0000é`+"\ufffd\"}")
	assertRoundTrips(t, [][]byte{nil, {}, {0xff}}, `[null,"","\u002fw=="]`)
	assertRoundTrips(t, [2]byte{1, 2}, "[1,2]")
	assertRoundTrips(t, *big.NewInt(7), "7")
	assertRoundTrips(t, map[int8]big.Int{-1: *big.NewInt(7)}, `{"-1":7}`)
	assertRoundTrips(t, map[netip.Addr]net.IP{netip.IPv6Loopback(): nil}, `{"::1":""}`)
	assertRoundTrips(t, map[time.Time]timeWrapper{noon: {}},
		`{"2024-02-29T12:00:00.000000005Z":"0001-01-01T00:00:00Z"}`)
	assertRoundTrips(t, struct{ *big.Int }{}, "null")
	assertRoundTrips(t, []nullableJSON{{}, {[]byte("12")}}, "[null,12]")
	assertRoundTrips(t, wrapInField(json.RawMessage(`{"b": "<", "a": 1.50}`)), `{"A":{"b": "<", "a": 1.50}}`)
	assertRoundTrips(t, []json.Number{"", "1.50"}, "[null,1.50]")
	assertRoundTrips(t, wrapInField(any(json.Number("9007199254740993"))), `{"A":9007199254740993}`)
	assertRoundTrips(t, sql.NullString{Valid: true}, `{"String":"","Valid":true}`)
	type tagged struct {
		*inner
		Skipped func()      `json:"-"`
		Dash    int         `json:"a-b"`
		Gone    int         `json:",omitempty"`
		Never   timeWrapper `json:",omitzero"`
		Empty   []int       `json:",omitempty"`
		Quoted  int64       `json:"q,string"`
		Text    string      `json:",string"`
		Nil     *uint16     `json:",string"`
	}
	assertRoundTrips(t, tagged{inner: &inner{}, Empty: []int{}, Quoted: 5, Text: "null"},
		`{"N":0,"a-b":0,"Empty":[],"q":"5","Text":"\"null\"","Nil":null}`)
}

func TestRoundTripChangesOnlyRepresentation(t *testing.T) {
	got, _ := roundTrip(t, []any{int64(9007199254740993), *big.NewInt(7), Base{1}, writeOnly(0), json.RawMessage{}})
	assert.DeepEqual(t, got, []any{
		json.Number("9007199254740993"), json.Number("7"), map[string]any{"ID": json.Number("1")}, "w", nil,
	})
	if got, text := roundTrip(t, new([]int)); got == nil {
		t.Errorf("a pointer to a nil slice was decoded as nil from %s", text)
	}
	if got, _ := roundTrip(t, big.NewFloat(0.1)); got.Text('g', -1) != "0.1" {
		t.Errorf("got %v", got)
	}
}

func nestInSlices(levels int, value any) any {
	for range levels {
		value = []any{value}
	}
	return value
}

func TestMarshalRejectsLossyValueWithoutQuotingIt(t *testing.T) {
	roundTrip(t, nestInSlices(1000, 1))
	cyclicNode := &node{}
	cyclicNode.Next = cyclicNode
	cyclicPointer := new(any)
	*cyclicPointer = cyclicPointer
	doubling := any(strings.Repeat("x", 1<<20))
	for range 100 {
		doubling = []any{doubling, doubling}
	}
	for _, test := range []struct {
		value    any
		expected string
	}{
		{wrapInField(math.NaN()), ".A is NaN"},
		{[]float32{0, float32(math.Inf(1))}, "[1] is NaN or infinite"},
		{wrapInField("s3cret\xff"), ".A is not valid UTF-8"},
		{map[string]int{"s3cret\xff": 1}, "[key] is not valid UTF-8"},
		{map[string]any{"s3cret": unexported{777}}, "[].n is unexported"},
		{wrapInField(errors.New("s3cret")), ".A.s is unexported"},
		{map[writeOnly]int{1: 1, 2: 2}, "two keys with the same text"},
		{wrapInField(writeOnly(-1)), ".A failed to marshal itself"},
		{noon.AddDate(20000, 0, 0), "failed to marshal itself"},
		{noon.In(time.FixedZone("", 61)), "zone offset"},
		{new(big.Float).SetPrec(200).Quo(big.NewFloat(1), big.NewFloat(3)), "more digits"},
		{json.Number(`"s3cret"`), "holds no number"},
		{wrapInField(json.RawMessage("1,2")), ".A: JSON is invalid"},
		{wrapInField(new(*int)), ".A points to nil"},
		{cyclicNode, "cycle"}, {cyclicPointer, "cycle"}, {nestInSlices(1001, 1), "1,000 levels"},
		{nestInSlices(1000, json.RawMessage("[]")), "1,000 levels"},
		{doubling, "64 MiB"},
	} {
		_, err := Marshal(&test.value)
		assertErrorOmitsValue(t, err, test.expected)
	}
}

func assertRejects[T any](t *testing.T, data, expected string) {
	t.Helper()
	var value T
	assertErrorOmitsValue(t, Unmarshal([]byte(data), &value), expected)
	if !reflect.ValueOf(&value).Elem().IsZero() {
		t.Errorf("%s left %#v", data, value)
	}
}

func TestUnmarshalRejectsMismatchWithoutQuotingIt(t *testing.T) {
	assertRejects[Base](t, `{"ID":1,"Old":"s3cret"}`, `no field for the JSON member "Old"`)
	assertRejects[[]field[*Base]](t, `[{},{"A":{"Old":0}}]`, "[1].A has no field")
	assertRejects[Base](t, `{"ID":1,"id":777}`, ".ID appears twice")
	assertRejects[Base](t, `{"ID":"s3cret"}`, ".ID has type int, which cannot hold this JSON string")
	assertRejects[Base](t, `{"ID":null}`, "JSON null")
	assertRejects[Base](t, `null`, "JSON null")
	assertRejects[Base](t, `[]`, "JSON array")
	assertRejects[Base](t, `{} {}`, "invalid at byte 3")
	assertRejects[Base](t, ``, "invalid at byte 0")
	assertRejects[time.Time](t, `null`, "JSON null")
	assertRejects[time.Time](t, `"s3cret"`, "JSON string")
	assertRejects[netip.Addr](t, `"s3cret"`, "JSON string")
	assertRejects[netip.Addr](t, `null`, "JSON null")
	assertRejects[[2]int](t, `[777]`, "JSON array")
	assertRejects[[2]int](t, `[1,2,777]`, "JSON array")
	assertRejects[[]int](t, `{}`, "JSON object")
	assertRejects[[]byte](t, `"s3cret"`, "JSON string")
	assertRejects[int8](t, `777`, "JSON number")
	assertRejects[uint](t, `-777`, "JSON number")
	assertRejects[int](t, `777.5`, "JSON number")
	assertRejects[string](t, `777`, "JSON number")
	assertRejects[string](t, `"\ud800"`, "JSON string")
	assertRejects[bool](t, `1`, "JSON number")
	assertRejects[json.Number](t, `"777"`, "JSON string")
	assertRejects[float64](t, `9007199254740993`, "JSON number")
	assertRejects[float64](t, `1e-777`, "JSON number")
	assertRejects[float32](t, `16777217`, "JSON number")
	assertRejects[map[int]int](t, `{"s3cret":1}`, "[key] has type int")
	assertRejects[map[string]int](t, `{"s3cret":1,"s3cret":2}`, "appears twice")
	assertRejects[any](t, strings.Repeat("[", 1001), "1,000 levels")
}

func TestUnmarshalAcceptsManualJSONAndZeroesAddedFields(t *testing.T) {
	type result struct {
		Added string
		Base
		Price float32
	}
	got := result{Added: "stale"}
	assert.NoError(t, Unmarshal([]byte("{\r\n \"price\": 19.9000, \"\\u0069d\" : 4 }\n"), &got))
	assert.Equal(t, got, result{"", Base{4}, 19.9})
}

type allKinds struct {
	Base
	S string
	F float64
	G float32
	U uint64
	Q int32 `json:"q,string"`
	B []byte
	P *bool
	R [2]int8
	M map[int16][]string
	L []field[*Other]
}

func TestResultsRoundTripAndAgreeWithEncodingJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.Make[allKinds]().Draw(t, "result")
		decoded, text := roundTrip(t, value)
		reference, _ := json.Marshal(value)
		var fromReference, fromActual allKinds
		if err := errors.Join(Unmarshal(reference, &fromReference),
			json.Unmarshal([]byte(text), &fromActual)); err != nil {
			t.Fatal(err)
		}
		if got := []allKinds{decoded, fromReference, fromActual}; !reflect.DeepEqual(got,
			[]allKinds{value, value, value}) {
			t.Fatalf("%s gave %#v", text, got)
		}
	})
}

// assertAgreesWithEncodingJSON checks that if Unmarshal accepts data, encoding/json decodes the same
// value, and that the value round-trips.
func assertAgreesWithEncodingJSON[T any](t *testing.T, data []byte) {
	var actual, reference T
	if Unmarshal(data, &actual) != nil {
		return
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(&reference); err != nil || !json.Valid(data) || !reflect.DeepEqual(actual, reference) {
		t.Fatalf("got %#v; encoding/json got %#v, %v", actual, reference, err)
	}
	if decoded, text := roundTrip(t, actual); !reflect.DeepEqual(decoded, actual) {
		t.Fatalf("%#v was decoded from %s as %#v", actual, text, decoded)
	}
}

func FuzzUnmarshal(f *testing.F) {
	f.Add([]byte(`{"ID":1,"s":"a\u00e9\ud83d\ude00","F":1.5e3,"G":0.1,"U":2,"q":"3",` +
		`"B":"\u002fw==","P":true,"R":[1,2],"M":{"1":["x"]},"L":[{"A":null}]}`))
	f.Add([]byte(`[1.50,{"a":[]},null,"\n"]`))
	f.Fuzz(func(t *testing.T, data []byte) {
		assertAgreesWithEncodingJSON[any](t, data)
		assertAgreesWithEncodingJSON[allKinds](t, data)
	})
}

type receipt struct {
	ID       string    `json:"id"`
	Amount   int64     `json:"amount"`
	Currency string    `json:"currency"`
	Paid     bool      `json:"paid"`
	At       time.Time `json:"at"`
}

func benchmarkResult[T any](b *testing.B, name string, value T) {
	data, _ := Marshal(&value)
	for _, test := range []struct {
		name string
		run  func() error
	}{
		{"Unmarshal", func() error { return Unmarshal(data, new(T)) }},
		{"json.Unmarshal", func() error { return json.Unmarshal(data, new(T)) }},
		{"Marshal", func() error { _, err := Marshal(&value); return err }},
		{"json.Marshal", func() error { _, err := json.Marshal(&value); return err }},
	} {
		b.Run(name+"/"+test.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := test.run(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkResults(b *testing.B) {
	one := receipt{"ch_3MmlLrLkdIwHu7ix", 129900, "eur", true, noon}
	many := make([]receipt, 8<<20/100)
	for i := range many {
		many[i] = one
	}
	benchmarkResult(b, "small", one)
	benchmarkResult(b, "rows", many)
	benchmarkResult(b, "text", wrapInField(strings.Repeat("a line of \"text\"\n", 8<<20/20)))
	benchmarkResult(b, "bytes", wrapInField(make([]byte, 6<<20)))
	benchmarkResult(b, "any", map[string]any{"id": "ch_3MmlLrLkdIwHu7ix", "amount": 129900, "tags": []any{"a", true}})
}
