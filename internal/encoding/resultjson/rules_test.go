package resultjson

import (
	"encoding/json"
	"net"
	"reflect"
	"testing"

	"pgregory.net/rapid"

	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/internal/testsupport/jsontypes"
)

func TestRandomTypesAgreeWithEncodingJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		goType := jsontypes.DrawType(t, 3)
		original := jsontypes.DrawValue(t, goType)
		if err := CheckType(goType); err != nil {
			t.Fatal(err)
		}
		stored := assert.Must(marshalValue(original.Elem()))
		reference := assert.Must(json.Marshal(original.Interface()))
		for name, decodeInto := range map[string]func(reflect.Value) error{
			"stored": func(target reflect.Value) error { return unmarshalStoredValue(stored, target.Elem()) },
			"reference": func(target reflect.Value) error {
				return decode(currentRules, reference, target.Elem(),
					false)
			},
			"stored, by encoding/json": func(target reflect.Value) error {
				return json.Unmarshal(TrimPrefix(stored), target.Interface())
			},
		} {
			decoded := reflect.New(goType)
			if err := decodeInto(decoded); err != nil || !reflect.DeepEqual(decoded.Interface(), original.Interface()) {
				t.Fatalf("%v: decoding %s gave %+v, %v\nstored %s\nreference %s",
					goType, name, decoded.Elem(), err, stored, reference)
			}
		}
	})
}

func assertStoredAs[T any](t *testing.T, value T, expected string) {
	t.Helper()
	stored, err := Marshal(&value)
	assert.NoError(t, err)
	assert.Equal(t, string(stored), expected)
	var decoded T
	assert.NoError(t, UnmarshalStored(stored, &decoded))
	assert.DeepEqual(t, decoded, value)
}

func TestMarshalPrefixesOnlyTypesThatDependOnCurrentRules(t *testing.T) {
	assertStoredAs(t, jsontypes.Hex{0xab}, `"ab"`)
	assertStoredAs(t, net.ParseIP("::1"), `"::1"`)
	assertStoredAs(t, jsontypes.Declining{Count: 1}, ` {"Count":1}`)
	assertStoredAs(t, jsontypes.Money{Cents: 100}, "\x02100")
	assertStoredAs(t, wrapInField(jsontypes.Code("a")), "\x02"+`{"A":"code:a"}`)
	assertStoredAs(t, jsontypes.Tagged{Price: 1, Extra: map[string]string{"k": "v"}},
		"\x02"+`{"€":1,"City":"","k":"v"}`)
}

func TestMarshalRejectsRedactedValue(t *testing.T) {
	for _, value := range []any{
		jsontypes.Secret("s3cret"),
		wrapInField(jsontypes.Secret("")),
		[]*jsontypes.Card{new(jsontypes.NewCard("s3cret777"))},
		struct{ jsontypes.Card }{jsontypes.NewCard("s3cret777")},
	} {
		_, err := Marshal(&value)
		assertErrorOmitsValue(t, err, "cannot be recovered from the output of its marshal method")
	}
	decoded, _ := roundTrip(t, jsontypes.Hostname("EXAMPLE.com"))
	assert.Equal(t, decoded, "example.com")
}

func TestMarshalRejectsExtraMemberThatWouldNotRoundTrip(t *testing.T) {
	_, err := Marshal(&jsontypes.Tagged{Extra: map[string]string{"city": "s3cret"}})
	assertErrorOmitsValue(t, err, ".Extra has a member that would be decoded into Address.City")
	_, err = Marshal(&struct {
		Extra json.RawMessage `json:",embed"`
	}{json.RawMessage("777")})
	assertErrorOmitsValue(t, err, "is not a JSON object")
}

func TestUnmarshalHonorsCaseStrict(t *testing.T) {
	type strict struct {
		ID int `json:",case:strict"`
	}
	assertRejects[strict](t, `{"id":777}`, `no field for the JSON member "id"`)
}
