package canonjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var canonicalForms = []struct{ input, expected string }{
	{" {\r\n\t\"b\" : {\"y\":2,\"x\":1} , \"a\":[ 2, 1 ,{ },[ ]] } ", `{"a":[2,1,{},[]],"b":{"x":1,"y":2}}`},
	{
		`[1.0,1,1e2,1E+2,-0,18446744073709551617,true,false,null]`,
		`[1.0,1,1e2,1E+2,-0,18446744073709551617,true,false,null]`,
	},
	{`"\u0041\/\u00E9\uD83D\uDE00\u000A\u001F\u0022\u005c\u007f"`, `"A/é😀\n\u001f\"\\` + "\x7f\""},
	{`"\uD800 \uDC00\uD800\uD800\uDC00\ufffd"`, `"\ud800 \udc00\ud800` + "\U00010000\ufffd\""},
	{"\"\xff\xc3\\u00a9\"", "\"\xff\xc3\u00a9\""},
	{`{"b":0,"a":2,"A":1,"\u0061":3}`, `{"a":2,"A":1,"a":3,"b":0}`},
	{`{"\u212a":1,"l":0,"k":2,"ſ":3,"t":0,"S":4}`, "{\"\u212a\":1," + `"k":2,"l":0,"ſ":3,"S":4,"t":0}`},
	{`{"é":1,"É":2,"ä":3}`, `{"ä":3,"é":1,"É":2}`},
	{
		"{\"\xff\":1,\"\\ud801\":2,\"\\ufffd\":3,\"\\ud800\":4,\"\xfe\":5}",
		"{\"\xff\":1,\"\\ud801\":2,\"\ufffd\":3,\"\\ud800\":4,\"\xfe\":5}",
	},
	{`{"_":1,"a":2,"":3}`, `{"":3,"a":2,"_":1}`},
}

var invalidTexts = []string{
	"", " ", "{", "[1,]", "[,1]", `{"a":1,}`, `{"a"}`, `{a:1}`, `{"a":1]`, "[1}", "1 2", "{}x",
	"01", "-", "1.", ".5", "1e", "+1", "tru", "nul", "NaN",
	`"a`, `"\`, `"\x"`, `"\u12"`, `"\u12g4"`, "\"\n\"", "\ufeff{}", "1\x00", "[1 2]",
}

func TestAppendJSONWritesCanonicalFormOrRejectsInvalidInput(t *testing.T) {
	for _, test := range canonicalForms {
		got, err := AppendJSON([]byte("dst"), []byte(test.input))
		if string(got) != "dst"+test.expected || err != nil {
			t.Errorf("%q gave %q, %v; expected %q", test.input, got, err, test.expected)
		}
	}
	for _, src := range invalidTexts {
		got, err := AppendJSON([]byte("dst"), []byte(src))
		if string(got) != "dst" || err == nil || errors.Is(err, ErrTooDeep) {
			t.Errorf("%q gave %q, %v; expected a syntax error", src, got, err)
		}
	}
}

func TestAppendJSONKeepsOrderOfNamesThatDifferInCase(t *testing.T) {
	var src []string
	var expected [2][]string
	for i := range 200 {
		member := fmt.Sprintf(`"%c":%d`, "bAaB"[i%4], i)
		src = append(src, member)
		expected[(i+3)%4/2] = append(expected[(i+3)%4/2], member)
	}
	got, _ := AppendJSON(nil, []byte("{"+strings.Join(src, ",")+"}"))
	if string(got) != "{"+strings.Join(append(expected[0], expected[1]...), ",")+"}" {
		t.Errorf("got %s", got)
	}
}

func nestInObjects(levels int, innermost string) []byte {
	return []byte(strings.Repeat(`{"b":0,"a":`, levels) + innermost + strings.Repeat("}", levels))
}

func TestAppendJSONLimitsNestingTo1000Levels(t *testing.T) {
	if _, err := AppendJSON(nil, nestInObjects(999, "[]")); err != nil {
		t.Errorf("1,000 levels: %v", err)
	}
	for _, src := range [][]byte{nestInObjects(1000, "[]"), bytes.Repeat([]byte("["), 10<<20)} {
		if _, err := AppendJSON(nil, src); !errors.Is(err, ErrTooDeep) {
			t.Errorf("got %v, expected ErrTooDeep", err)
		}
	}
}

func buildLargeInputs(size int) map[string][]byte {
	wide := []byte("{")
	for i := 0; len(wide) < size; i++ {
		wide = fmt.Appendf(wide, `"%x":0,`, uint32(i)*2654435761)
	}
	return map[string][]byte{
		"deep":   nestInObjects(1000, `"`+strings.Repeat("x", size)+`"`),
		"wide":   append(wide, `"":0}`...),
		"repeat": []byte("{" + strings.Repeat(`"":0,`, size/5) + `"":0}`),
	}
}

func TestAppendJSONAllocatesLinearMemory(t *testing.T) {
	for name, src := range buildLargeInputs(1 << 20) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		got, err := AppendJSON(nil, src)
		runtime.ReadMemStats(&after)
		allocationRatio := int(after.TotalAlloc-before.TotalAlloc) / len(src)
		if err != nil || len(got) != len(src) || allocationRatio > 40 {
			t.Errorf("%s: %d bytes from %d, allocating %d times that: %v", name, len(got), len(src),
				allocationRatio, err)
		}
	}
}

// drawJSONText draws one of the JSON texts that encode a tree of maps, slices and strings.
func drawJSONText(t *rapid.T, value any) string {
	var parts []string
	space := rapid.SampledFrom([]string{"", " ", "\r\n\t"}).Draw(t, "space")
	switch value := value.(type) {
	case map[string]any:
		for _, name := range rapid.Permutation(names).Draw(t, "order") {
			if member, ok := value[name]; ok {
				parts = append(parts, drawJSONText(t, name)+":"+drawJSONText(t, member))
			}
		}
		return "{" + space + strings.Join(parts, ",") + "}"
	case []any:
		for _, element := range value {
			parts = append(parts, drawJSONText(t, element))
		}
		return "[" + strings.Join(parts, ","+space) + "]"
	}
	for _, r := range value.(string) {
		variants := []string{string(r), fmt.Sprintf(`\u%04x`, r), fmt.Sprintf(`\u%04X`, r)}
		parts = append(parts, rapid.SampledFrom(variants).Draw(t, "rune"))
	}
	return space + `"` + strings.Join(parts, "") + `"` + space
}

var names = []string{"", "a", "B", "ab", "é", "日本"}

func newTreeGenerator(depth int) *rapid.Generator[any] {
	leaf := rapid.SampledFrom(names)
	if depth == 0 {
		return leaf.AsAny()
	}
	inner := newTreeGenerator(depth - 1)
	return rapid.OneOf(leaf.AsAny(), rapid.MapOfN(leaf, inner, 0, 4).AsAny(), rapid.SliceOfN(inner, 0, 3).AsAny())
}

func TestAppendJSONIgnoresFormatting(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := newTreeGenerator(3).Draw(t, "tree")
		a, errA := AppendJSON(nil, []byte(drawJSONText(t, value)))
		b, errB := AppendJSON(nil, []byte(drawJSONText(t, value)))
		if errA != nil || errB != nil || !bytes.Equal(a, b) {
			t.Fatalf("%s, %v against %s, %v", a, errA, b, errB)
		}
	})
}

// decodeAsHandlers decodes text as a handler would: into an interface, and into a struct.
func decodeAsHandlers(text []byte) [2]any {
	type request struct {
		A, K, S, É any
		B          *request
	}
	targets := [2]any{new(any), new(request)}
	for i, target := range targets {
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		if decoder.Decode(target) != nil {
			targets[i] = nil
		}
	}
	return targets
}

// If every text decodes as its canonical form does, then texts with the same form decode equally.
func FuzzAppendJSON(f *testing.F) {
	for _, test := range canonicalForms {
		f.Add([]byte(test.input))
	}
	for _, src := range invalidTexts {
		f.Add([]byte(src))
	}
	f.Fuzz(func(t *testing.T, src []byte) {
		got, err := AppendJSON(nil, src)
		if !errors.Is(err, ErrTooDeep) && (err == nil) != json.Valid(src) {
			t.Fatalf("error %v, but json.Valid is %v", err, json.Valid(src))
		}
		if err != nil {
			return
		}
		if again, err := AppendJSON(nil, got); err != nil || !bytes.Equal(again, got) {
			t.Fatalf("%q became %q, %v", got, again, err)
		}
		if !reflect.DeepEqual(decodeAsHandlers(src), decodeAsHandlers(got)) {
			t.Fatalf("%q decodes differently", got)
		}
	})
}

func BenchmarkAppendJSON(b *testing.B) {
	bodies := buildLargeInputs(10 << 20)
	bodies["small"] = []byte(`{"customer":"cus_9s6XKzkNRiz8i3","amount":129900,"currency":"eur",` +
		`"description":"Order 4711","metadata":{"order":"4711","channel":"web"},` +
		`"items":[{"sku":"A-1","qty":2},{"sku":"B-22","qty":1}]}`)
	for name, src := range bodies {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(src)))
			b.ReportAllocs()
			var dst []byte
			for b.Loop() {
				dst, _ = AppendJSON(dst[:0], src)
			}
		})
	}
}
