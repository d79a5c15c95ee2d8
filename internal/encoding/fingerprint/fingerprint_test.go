package fingerprint

import (
	"bytes"
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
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
	rawJSON      = json.RawMessage
	field[T any] struct{ A T }

	Capture         struct{ ID string }
	Refund          struct{ ID string }
	base            struct{ A int }
	unexported      struct{ n int }
	timeWrapper     struct{ time.Time }
	timeWithSibling struct {
		time.Time
		Note string
	}
	// declaredMethod and genericDeclaredMethod declare the method that would otherwise be promoted.
	declaredMethod               timeWithSibling
	genericDeclaredMethod[T any] struct {
		time.Time
		Note T
	}
	// optional marshals as null, whether or not it is set.
	optional struct{ set bool }
	// counter marshals as 0, whether or not it is set.
	counter struct{ set bool }
	// inlined has a method small enough to be inlined into the wrappers that promote it.
	inlined          struct{}
	failingMarshaler int
	node             struct{ Left, Right *node }
	pair             struct{ Left, Right any }
)

func (d declaredMethod) MarshalJSON() ([]byte, error)            { return json.Marshal(d.Note) }
func (d *genericDeclaredMethod[T]) MarshalJSON() ([]byte, error) { return json.Marshal(d.Note) }
func (optional) MarshalJSON() ([]byte, error)                    { return []byte("null"), nil }
func (counter) MarshalJSON() ([]byte, error)                     { return []byte("0"), nil }
func (inlined) MarshalText() ([]byte, error)                     { return nil, nil }
func (failingMarshaler) MarshalText() ([]byte, error)            { return nil, errors.New("no name") }

func wrapInField[T any](value T) field[T] { return field[T]{value} }

var (
	noon      = time.Date(2024, 2, 29, 12, 0, 0, 5, time.UTC)
	eastZone  = time.FixedZone("east", 7200)
	now       = time.Now()
	negZero   = math.Copysign(0, -1)
	longText  = strings.Repeat("x", 5000)
	bigZero   = *new(big.Int).Sub(big.NewInt(1), big.NewInt(1))
	sampleURL = url.URL{Scheme: "https", User: url.User("ann"), Host: "example.com"}
)

// The values in a row have the same hash, and different rows have different hashes.
var equivalenceClasses = [][]any{
	{nil, (*int)(nil), new(any), new(*Capture)},
	{false}, {true}, {0}, {""}, {"1"}, {"\xff"}, {"\xfe"}, {"\ufffd"}, {longText, &longText}, {longText + "y"},
	{
		1, int8(1), uint64(1), new(1), new(new(any(1))), time.Duration(1), big.NewInt(1), *big.NewInt(1),
		json.Number("1"), rawJSON(" 1"),
	},
	{-1}, {uint64(math.MaxUint64)}, {int64(1 << 53)}, {int64(1<<53 + 1)},
	{rawJSON("18446744073709551616")}, {rawJSON("18446744073709551617")}, {json.Number("1.0")},
	{1.0, float32(1)}, {0.1}, {float32(0.1)}, {0.0, negZero}, {math.NaN(), -math.NaN()}, {math.Inf(1)}, {1i}, {1 + 0i},
	{[]byte("1"), [1]byte{'1'}, new([]byte("1"))}, {[]byte{}, []byte(nil)},
	{[]int{}, []string(nil), [0]int{}}, {[]int{0}}, {[]*int{nil}, []any{nil}}, {[]**int{new(*int)}},
	{[]int{1, 2}, [2]uint{1, 2}, []any{1, new(2)}}, {[]int{2, 1}}, {[]int{12}}, {[][]int{{1}, {2}}},
	{[][]int{{1, 2}, {}}},
	{[]string{"a", "bc"}}, {[]string{"ab", "c"}},
	{map[string]int{}, map[int]any(nil)}, {map[string]int{"A": 0}}, {map[string]int{"A": 1}, map[any]any{"A": 1}},
	{map[int]int{1: 1}}, {map[string]int{"1": 1}}, {map[base]int{{1}: 1}},
	{map[float64]int{math.NaN(): 1, -math.NaN(): 1}},
	{map[string]big.Int{"n": *big.NewInt(7)}, map[string]int{"n": 7}},
	{map[time.Time]bool{noon: true}, map[time.Time]bool{noon.In(eastZone): true}},
	{
		struct{}{}, Capture{}, wrapInField(0), wrapInField(negZero), wrapInField([]int{}), wrapInField([]byte{}),
		wrapInField(map[int]int{}), wrapInField((*int)(nil)), wrapInField(error(nil)),
		wrapInField(wrapInField([]int{})), wrapInField([2][]int{{}, nil}), wrapInField(time.Time{}.In(eastZone)),
		wrapInField(timeWrapper{time.Time{}.In(eastZone)}), wrapInField(bigZero), wrapInField(rawJSON{}),
		wrapInField(failingMarshaler(0)), wrapInField(optional{}), wrapInField(sql.NullString{}), struct{ *base }{},
		struct {
			A      int `json:"-"`
			hidden int `json:"-"`
			_      int
		}{A: 1, hidden: 1},
	},
	{
		wrapInField(1), base{1}, &base{1}, wrapInField(new(1)), wrapInField(any(1)), struct{ base }{base{1}},
		struct{ *base }{&base{1}},
		struct{ Added, A int }{A: 1},
		struct {
			Renamed int `json:"A,omitempty,string"`
		}{1},
	},
	{struct{ B int }{1}}, {struct{ A, B int }{1, 2}, struct{ B, A int }{2, 1}}, {struct{ A, B int }{2, 1}},
	{wrapInField(new(0)), wrapInField(any(0))}, {wrapInField(new(*int))}, {wrapInField(&base{})},
	{wrapInField([]int{0})}, {wrapInField(math.NaN())}, {struct{ *base }{&base{}}},
	{wrapInField(rawJSON("null")), wrapInField(optional{true})}, {wrapInField(sql.NullString{Valid: true})},
	{struct {
		C counter `json:",omitzero"`
	}{counter{true}}},
	{Capture{"1"}, Refund{"1"}, new(any(Capture{"1"}))},
	{wrapInField(any(Capture{"1"})), wrapInField(any(&Capture{"1"}))}, {wrapInField(any(Refund{"1"}))},
	{wrapInField(Capture{"1"}), wrapInField(Refund{"1"})},
	{wrapInField(any([]Capture{{"1"}}))}, {wrapInField(any([]Refund{{"1"}}))}, {wrapInField(any((*Capture)(nil)))},
	{wrapInField(any((*Refund)(nil)))},
	{
		noon, noon.In(eastZone), timeWrapper{noon.In(eastZone)}, struct{ timeWrapper }{timeWrapper{noon}},
		struct{ *time.Time }{&noon},
	},
	{noon.Add(1)}, {now, now.Round(0)}, {[]any{noon}, []any{new(noon.In(eastZone))}}, {noon.AddDate(20000, 0, 0)},
	{netip.MustParseAddr("::1"), "::1"}, {sampleURL, &sampleURL, "https://ann@example.com"},
	{big.NewFloat(1.5), *big.NewFloat(1.5)},
	{declaredMethod{Note: "a"}, genericDeclaredMethod[string]{Note: "a"}, rawJSON(`"a"`)},
	{rawJSON(`{"a":1,"b":{"x":1,"y":2}}`), rawJSON(` {"b":{"y":2,"\u0078":1}, "a":1}`)},
	{rawJSON(`{"a":1,"A":2}`)}, {rawJSON(`{"A":2,"a":1}`)}, {rawJSON(`{"a":`)}, {rawJSON(`{"b":`)},
	{rawJSON{}, rawJSON(nil)}, {rawJSON("null")},
}

// mustHash returns the hash of value, which must be of version 1.
func mustHash(t interface{ Fatalf(string, ...any) }, value any) [32]byte {
	fingerprint, err := Compute(value)
	if err != nil || fingerprint.Version != 1 {
		t.Fatalf("%T: version %d, error %v", value, fingerprint.Version, err)
	}
	return fingerprint.Hash
}

func TestComputeGivesEqualHashesOnlyToEquivalentValues(t *testing.T) {
	rows := map[[32]byte]int{}
	for i, row := range equivalenceClasses {
		hash := mustHash(t, row[0])
		if j, exists := rows[hash]; exists {
			t.Errorf("%#v equals %#v", row[0], equivalenceClasses[j][0])
		}
		rows[hash] = i
		for _, value := range row[1:] {
			if mustHash(t, value) != hash {
				t.Errorf("%#v differs from %#v", value, row[0])
			}
		}
	}
}

func TestComputeRejectsUnencodableValueAndNamesField(t *testing.T) {
	type Loop struct{ *Loop }
	cyclicNode := &node{}
	cyclicNode.Left = cyclicNode
	cyclicSlice := make([]any, 1)
	cyclicSlice[0] = cyclicSlice
	cyclicMap := map[string]any{}
	cyclicMap["k"] = cyclicMap
	cyclicPointer := new(any)
	*cyclicPointer = cyclicPointer
	for _, test := range []struct {
		value    any
		expected string
	}{
		{unexported{1}, "(fingerprint.unexported).n is unexported"},
		{(*unexported)(nil), ".n is unexported"},
		{wrapInField([]*unexported{}), ".A[].n is unexported"},
		{map[unexported]int{}, "[key].n is unexported"},
		{[]any{0, wrapInField(errors.New("x"))}, "[1].A.(*errors.errorString).s is unexported"},
		{struct{ unexported }{}, ".unexported.n is unexported"},
		{wrapInField[func()](nil), ".A is a func"},
		{make(chan int), "is a chan"},
		{timeWithSibling{}, ".Note is hidden by the marshaling method of the embedded time.Time"},
		{struct{ timeWithSibling }{}, ".timeWithSibling.Note is hidden"},
		{struct {
			inlined
			N int
		}{}, ".N is hidden"},
		{struct {
			Capture
			Refund
		}{}, `.Capture.ID shares the JSON name "ID" with Refund.ID`},
		{struct {
			base
			A int
		}{}, `shares the JSON name "A"`},
		{Loop{}, "embeds its own type"},
		{wrapInField(failingMarshaler(1)), ".A: its marshal method failed: no name"},
		{cyclicNode, ".Left.Left is part of a cycle"}, {cyclicSlice, "cycle"}, {cyclicMap, "cycle"},
		{cyclicPointer, "cycle"}, {wrapInField(cyclicPointer), "cycle"},
		{rawJSON(strings.Repeat("[", 1001)), "1,000 levels"},
	} {
		_, err := Compute(test.value)
		assert.ErrorContains(t, err, test.expected)
		assert.ErrorContains(t, err, "protobuf")
	}
}

func nestInSlices(levels int, value any) any {
	for range levels {
		value = []any{value}
	}
	return value
}

func TestComputeLimitsNestingTo1000Levels(t *testing.T) {
	shared := nestInSlices(500, longText)
	mustHash(t, nestInSlices(1000, 1))
	mustHash(t, []any{shared, nestInSlices(499, shared)})
	for _, value := range []any{nestInSlices(1001, 1), []any{shared, nestInSlices(500, shared)}} {
		if _, err := Compute(value); err == nil {
			t.Error("1,001 levels were accepted")
		}
	}
}

func TestComputeHashesSharedNodesLikeCopiesInLinearTime(t *testing.T) {
	for _, joinNodes := range []func(a, b any) any{
		func(a, b any) any { return pair{a, b} },
		func(a, b any) any { return &pair{a, b} },
		func(a, b any) any { return []any{a, b} },
		func(a, b any) any { return map[int]any{0: a, 1: b} },
	} {
		var buildTree func(levels int, share bool) any
		buildTree = func(levels int, share bool) any {
			if levels == 0 {
				return 1
			}
			left := buildTree(levels-1, share)
			if share {
				return joinNodes(left, left)
			}
			return joinNodes(left, buildTree(levels-1, share))
		}
		if mustHash(t, buildTree(12, true)) != mustHash(t, buildTree(12, false)) {
			t.Errorf("%T: sharing changed the hash", joinNodes(0, 0))
		}
		mustHash(t, buildTree(500, true))
	}
	texts := []string{longText, longText + "y"}
	if mustHash(t, [][]string{texts[:1], texts}) != mustHash(t, [][]string{{longText}, {longText, longText + "y"}}) {
		t.Error("slices with one address and different lengths share a memo entry")
	}
}

// buildItem is an independent implementation of the item encoding in the package comment.
func buildItem(tag, payload string) string {
	if len(payload) > 254 {
		hash := sha256.Sum256([]byte(payload))
		return string(hash[:]) + "\xff" + tag
	}
	return payload + string([]byte{byte(len(payload))}) + tag
}

// Stored records hold these hashes. A change here needs a new version.
func TestVersion1EncodingMatchesSpecification(t *testing.T) {
	one := "\x3f\xf0\x00\x00\x00\x00\x00\x00"
	for _, test := range []struct {
		value    any
		expected string
	}{
		{nil, "\x00n"}, {true, "\x01\x01b"}, {-12, "-12\x03j"}, {"é", "é\x02s"}, {[]byte{7}, "\x07\x01y"},
		{1.0, buildItem("f", one)}, {math.NaN(), buildItem("f", "\x7f\xf8\x00\x00\x00\x00\x00\x00")},
		{1 + 1i, buildItem("c", one+one)},
		{time.Unix(258, 3), buildItem("t", "\x00\x00\x00\x00\x00\x00\x01\x02\x00\x00\x00\x03")},
		{rawJSON(`{"b":1, "a":2}`), buildItem("j", `{"a":2,"b":1}`)}, {rawJSON("{"), "{\x01x"},
		{longText[:254], buildItem("s", longText[:254])}, {longText[:255], buildItem("s", longText[:255])},
		{make([]int, 85), buildItem("l", strings.Repeat("0\x01j", 85))},
		{map[string]int{"b": 1, "a": 2}, buildItem("m", "a\x01s2\x01jb\x01s1\x01j")},
		{struct{ B, A, C int }{1, 2, 0}, buildItem("o", "A\x01s2\x01jB\x01s1\x01j")},
		{[]**int{new(*int)}, buildItem("l", buildItem("p", "\x00n"))},
		{struct{ *base }{&base{}}, buildItem("o", "base\x04p")},
		{[]any{sql.NullBool{}}, buildItem("l", buildItem("i", buildItem("s", "database/sql.NullBool")+"\x00o"))},
	} {
		if mustHash(t, test.value) != sha256.Sum256([]byte(test.expected)) {
			t.Errorf("%#v is not encoded as %q", test.value, test.expected)
		}
	}
}

type order struct {
	Customer string    `json:"customer"`
	Amount   int64     `json:"amount"`
	Currency string    `json:"currency"`
	Items    []string  `json:"items"`
	Due      time.Time `json:"due"`
	Gift     *bool     `json:"gift"`
}

var sampleOrder = order{"cus_9s6XKzkNRiz8i3", 129900, "eur", []string{"A-1", "B-22"}, noon, nil}

func TestVersion1HashesMatchGoldenValues(t *testing.T) {
	for expected, value := range map[string]any{
		"0d84902cc0f636b02b84346ed79c43d5626284d5baabf7e997a936270680cd2b": nil,
		"b10c6d79664d2284833c57413e12f058e3505232149d5442959bd9f118b47392": "ann@example.com",
		"975323c754acd680fa8c70ae20608b05f8c8a5b3da7e8162a5bafc41bd39e20c": sampleOrder,
		"82a6b53e0e4f2044a9bd03573a5178c6c58ddece6670bca58610f957677e7a4b": map[string]any{
			"text": longText, "rate": 0.25, "body": rawJSON(`{"b":[1.50],"a":null}`), "n": big.NewInt(-5),
		},
	} {
		if got := fmt.Sprintf("%x", mustHash(t, value)); got != expected {
			t.Errorf("got %s, expected %s", got, expected)
		}
	}
}

// A model has one representation for each request. convertModel returns another.
type model struct {
	S    string
	N    int64
	P    *int64
	List []string
	Map  map[string][]int64
}

var modelGenerator = rapid.Custom(func(t *rapid.T) model {
	text := rapid.SampledFrom([]string{"", "a", "\x01s", "a\x01s", "\xff", longText[:254], longText[:255]})
	number := rapid.Int64Range(-1, 1)
	m := model{S: text.Draw(t, "S"), N: number.Draw(t, "N"), P: rapid.Ptr(number, true).Draw(t, "P")}
	m.List = rapid.SliceOfN(text, 0, 3).Draw(t, "List")
	m.Map = rapid.MapOfN(text, rapid.SliceOfN(number, 0, 2), 0, 3).Draw(t, "Map")
	return m
})

func convertModel(m model) any {
	type embedded struct{ List []string }
	d := struct {
		Map   map[any]any
		Added []int
		Text  string `json:"S"`
		P     *int64
		N     int8
		embedded
	}{map[any]any{}, []int{}, m.S, m.P, int8(m.N), embedded{append([]string(nil), m.List...)}}
	for k, value := range m.Map {
		d.Map[k] = value
	}
	return &d
}

func TestHashesAreEqualExactlyWhenModelsAreEqual(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, other := modelGenerator.Draw(t, "a"), modelGenerator.Draw(t, "other")
		b := a
		i := rapid.IntRange(0, 4).Draw(t, "field")
		reflect.ValueOf(&b).Elem().Field(i).Set(reflect.ValueOf(other).Field(i))
		if same := mustHash(t, a) == mustHash(t, convertModel(b)); same != reflect.DeepEqual(a, b) {
			t.Fatalf("hashes equal: %v", same)
		}
	})
}

func FuzzCompute(f *testing.F) {
	f.Add([]byte("a,b;c"), []byte("a;b,c"))
	f.Add([]byte("a\x01s"), []byte("a,"))
	f.Add([]byte(longText), []byte(longText))
	splitRows := func(b []byte) (rows [][]string) {
		for row := range strings.SplitSeq(string(b), ";") {
			rows = append(rows, strings.Split(row, ","))
		}
		return rows
	}
	f.Fuzz(func(t *testing.T, a, b []byte) {
		if same := mustHash(t, splitRows(a)) == mustHash(t, splitRows(b)); same != bytes.Equal(a, b) {
			t.Fatalf("hashes equal: %v", same)
		}
	})
}

func BenchmarkCompute(b *testing.B) {
	for name, value := range map[string]any{
		"struct": sampleOrder, "string": "ann@example.com", "8MiB": wrapInField(strings.Repeat("x", 8<<20)),
		"map": map[string]any{"customer": "cus_9s6XKzkNRiz8i3", "amount": 129900, "currency": "eur"},
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				mustHash(b, value)
			}
		})
		b.Run(name+"-json", func(b *testing.B) {
			for b.Loop() {
				data, _ := json.Marshal(value)
				sha256.Sum256(data)
			}
		})
	}
}
