package resultshape

import (
	"encoding/json"
	"fmt"
	"math/big"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/idem/idem/internal/encoding/jsonscan"
	"github.com/idem/idem/internal/encoding/record"
	"github.com/idem/idem/internal/encoding/resultjson"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/internal/testsupport/jsontypes"
)

type tree struct {
	ID       int64 `json:"id,string"`
	Children []*tree
}

type tagged struct {
	Price   int64             `json:"€"`
	Address jsontypes.Address `json:",embed"`
	Extra   map[string]string `json:",embed"`
}

// allKinds has no method whose behavior a shape does not know, so its shape is exact.
type allKinds struct {
	Tree   *tree
	Flag   bool `json:",case:strict"`
	Name   string
	Data   []byte
	Small  uint8
	Ratio  float32
	Number json.Number
	Big    *big.Int
	At     time.Time
	Any    any
	Raw    json.RawMessage
	Pair   [2]int8
	Counts map[int8]uint16
	Nested struct {
		Extra map[string]bool `json:",embed"`
	}
}

func mustDescribe(t interface{ Fatalf(string, ...any) }, goType reflect.Type) *Shape {
	encoded := Encode(goType, record.JSON)
	shape, ok := Decode(encoded)
	if !ok {
		t.Fatalf("cannot decode %q", encoded)
	}
	return shape
}

func isDecodable(goType reflect.Type, data []byte, isStored bool) bool {
	scanner := jsonscan.Scanner{Source: data}
	return resultjson.CheckValue(&scanner, goType, isStored) == nil && scanner.ExpectEnd() == nil
}

// Stored records hold these bytes. A change here needs a new version.
func TestEncodingMatchesSpecification(t *testing.T) {
	assert.Equal(t, string(Encode(reflect.TypeFor[string](), record.String)), "\x01\x02\xb3\xdf\x69\xaas")
	for expected, goType := range map[string]reflect.Type{
		"{\x02\x02id\x018\x08Children\x00[*@\x00\x00": reflect.TypeFor[tree](),
		"{\x02\x03€\x008\x04City\x00s\x01mss":         reflect.TypeFor[tagged](),
		"mT(\x02t":                                    reflect.TypeFor[map[netip.Addr][2]time.Time](),
		"*x":                                          reflect.TypeFor[*complex128](),
	} {
		assert.Equal(t, string(Encode(goType, record.JSON)[headerSize:]), expected)
	}
	assert.Equal(t, len(Encode(reflect.TypeFor[Unknown](), record.JSON)), 0)
}

func TestCheckJSONNamesField(t *testing.T) {
	shape := mustDescribe(t, reflect.TypeFor[allKinds]())
	for data, expected := range map[string]string{
		`"sent"`:                                "result is a struct, and cannot hold this JSON string",
		`{"Other":""}`:                          `result has no field for the JSON member "Other"`,
		`{"Small":256}`:                         "result.Small has type uint8, which cannot hold this JSON number",
		`{"At":"today"}`:                        "result.At has type time.Time",
		`{"Pair":[1]}`:                          "result.Pair has 1 elements; expected 2",
		`{"Tree":{"Children":[null,{"id":7}]}}`: "result.Tree.Children[1].id has the string tag option",
	} {
		assert.ErrorContains(t, shape.CheckJSON([]byte(data), false), expected)
	}
}

func FuzzExactShapeAcceptsExactlyWhatDecoderAccepts(f *testing.F) {
	for _, member := range []string{
		"Tree", "Flag", "flag", "name", "Data", "Small", "Ratio", "Number", "Big", "At", "Any", "Raw", "Pair", "Counts",
		"Nested", `Name":"","name`,
	} {
		for _, value := range []string{
			"null", "true", "1", "-1", "0.1", "16777217", `"a"`, `"aGk="`, `"\u0061Gk="`, `"2024-02-29T12:00:00Z"`,
			"[]",
			"[1,2]", "{}", `{"id":"1"}`, `{"id":"x"}`, `{"1":1}`, `{"1":1,"01":1}`, `{"a":true}`, `{"a":true,"a":true}`,
		} {
			f.Add(fmt.Appendf(nil, `{"%s":%s}`, member, value))
		}
	}
	goType := reflect.TypeFor[allKinds]()
	shape := mustDescribe(f, goType)
	f.Fuzz(func(t *testing.T, data []byte) {
		data = resultjson.TrimPrefix(data)
		for _, isStored := range []bool{false, true} {
			if err := checkText(shape.Root, data, isStored); (err == nil) != isDecodable(goType, data, isStored) {
				t.Errorf("the decoder disagrees about %s with isStored=%v: the shape returned %v", data, isStored, err)
			}
		}
	})
}

func TestShapeOfRandomTypeAcceptsWhatDecoderAccepts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		goType := jsontypes.DrawType(t, 3)
		shape := mustDescribe(t, goType)
		for _, valueType := range []reflect.Type{goType, jsontypes.DrawType(t, 1)} {
			data := assert.Must(json.Marshal(jsontypes.DrawValue(t, valueType).Interface()))
			if err := shape.CheckJSON(data, false); err != nil && isDecodable(goType, data, false) {
				t.Fatalf("the shape of %v rejects %s: %v", goType, data, err)
			}
		}
	})
}

func TestEncodeTruncatesLargeType(t *testing.T) {
	fields := make([]reflect.StructField, 1000)
	for i := range fields {
		fields[i] = reflect.StructField{Name: fmt.Sprint("Field", i), Type: reflect.TypeFor[int]()}
	}
	goType := reflect.StructOf([]reflect.StructField{{Name: "Wide", Type: reflect.StructOf(fields)}})
	shape := mustDescribe(t, goType) // Decode enforces MaxSize
	assert.NoError(t, shape.CheckJSON([]byte(`{"Wide":{"Field999":1}}`), false))
	assert.ErrorContains(t, shape.CheckJSON([]byte(`{"Other":1}`), false), `"Other"`)
}

func FuzzMalformedShapeDoesNotPanic(f *testing.F) {
	encoded := Encode(reflect.TypeFor[allKinds](), record.JSON)
	for i := range encoded {
		f.Add(encoded[:i])
		for _, replacement := range "@*m{x\x00\x7f" {
			f.Add([]byte(string(encoded[:i]) + string(replacement) + string(encoded[i+1:])))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		shape, ok := Decode(data)
		if ok && shape.CheckJSON([]byte(`{"Tree":{"Children":[{}]},"Counts":{"1":1},"Nested":{"a":true}`),
			false) == nil {
			t.Errorf("shape %q accepts incomplete JSON", data)
		}
	})
}
