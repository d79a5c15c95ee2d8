package fingerprint

import (
	"crypto/sha256"
	"encoding/json"
	"encoding/json/jsontext"
	"fmt"
	"net"
	"net/netip"
	"testing"

	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/internal/testsupport/jsontypes"
)

type (
	money  = jsontypes.Money
	secret = jsontypes.Secret

	// twoMethods writes Old from MarshalJSON and New from MarshalJSONTo.
	twoMethods struct{ Old, New int64 }

	// labeledAddress declares MarshalText, and has a promoted AppendText that omits Label.
	labeledAddress struct {
		netip.Addr
		Label string
	}

	// incompleteJSON does not finish the array that it starts.
	incompleteJSON struct{}

	// marshalCounter counts the calls of its MarshalText.
	marshalCounter struct{ count *int }
)

func (m twoMethods) MarshalJSON() ([]byte, error) { return json.Marshal(m.Old) }

func (m twoMethods) MarshalJSONTo(encoder *jsontext.Encoder) error {
	return encoder.WriteToken(jsontext.Int(m.New))
}

func (a labeledAddress) MarshalText() ([]byte, error) { return []byte(a.Label), nil }

func (incompleteJSON) MarshalJSONTo(encoder *jsontext.Encoder) error {
	return encoder.WriteToken(jsontext.BeginArray)
}

func (c marshalCounter) MarshalText() ([]byte, error) {
	*c.count++
	return nil, nil
}

func TestRecordOfOneValueDoesNotMatchAnother(t *testing.T) {
	for _, values := range [][]any{
		{money{Cents: 0}, money{Cents: 100}, money{Cents: 900}},
		{wrapInField(money{Cents: 0}), wrapInField(money{Cents: 100}), wrapInField(money{Cents: 900})},
		{[]any{jsontypes.Serial{Number: 1}}, []any{jsontypes.Serial{Number: 2}}},
		{map[jsontypes.Serial]int{{Number: 1}: 1}, map[jsontypes.Serial]int{{Number: 2}: 1}},
		{jsontypes.Declining{Count: 1}, jsontypes.Declining{Count: 2}},
		{twoMethods{Old: 1, New: 2}, twoMethods{Old: 1, New: 3}},
		{secret(""), secret("a"), secret("b"), secret("REDACTED")},
		{wrapInField(secret("")), wrapInField(secret("a")), wrapInField(secret("b"))},
		{map[secret]int{"a": 1}, map[secret]int{"b": 1}},
		{jsontypes.NewCard("40001111"), jsontypes.NewCard("50001111")},
		{
			struct{ jsontypes.Card }{jsontypes.NewCard("40001111")},
			struct{ jsontypes.Card }{jsontypes.NewCard("50001111")},
		},
		{jsontypes.Tagged{Extra: map[string]string{"a": "1"}}, jsontypes.Tagged{Extra: map[string]string{"a": "2"}}},
	} {
		for i, first := range values {
			stored := assert.Must(Compute(first))
			for j, retry := range values {
				fingerprint := assert.Must(Compute(retry))
				if fingerprint.Matches(stored.Version, stored.Hash) != (i == j) {
					t.Errorf("%#v matches the record of %#v: %v, expected %v", retry, first, i != j, i == j)
				}
			}
		}
	}
}

func TestVersionIs1WhereHashesAgree(t *testing.T) {
	for _, test := range []struct{ value, equivalent any }{
		{net.IPv4(10, 0, 0, 1).To4(), "10.0.0.1"},
		{jsontypes.Hex{0xab}, "ab"},
		{jsontypes.Hostname("EXAMPLE.com"), "example.com"},
		{twoMethods{Old: 7, New: 7}, 7},
		{labeledAddress{Label: "a"}, "a"},
		{jsontypes.Tagged{}, struct{}{}},
	} {
		assert.Equal(t, mustHash(t, test.value), mustHash(t, test.equivalent))
	}
}

func TestOrdinaryValueIsHashedOnce(t *testing.T) {
	count := 0
	mustHash(t, []any{marshalCounter{&count}, sampleOrder, net.IPv6loopback, netip.IPv6Loopback(), jsontypes.Hex{1}})
	assert.Equal(t, count, 1)
}

func TestComputeRejectsWhatNewMethodsWouldDrop(t *testing.T) {
	type otherMoney struct{ money }
	for expected, value := range map[string]any{
		".Note is hidden":        jsontypes.Invoice{},
		"exactly one JSON value": incompleteJSON{},
		".Amount is flattened": struct {
			Amount money `json:",embed"`
		}{},
		".Note is hidden by the marshaling method of the embedded fingerprint.otherMoney": struct {
			otherMoney
			Note string
		}{},
	} {
		fingerprint, err := Compute(value)
		assert.ErrorContains(t, err, expected)
		assert.Equal(t, fingerprint.CanMatch(), true) // version 1 accepts each of them
		assert.Equal(t, fingerprint.Matches(1, [32]byte{}), false)
	}
}

// Stored records hold these hashes. A change here needs a new version.
func TestVersion2HashesMatchSpecificationAndGoldenValues(t *testing.T) {
	for _, test := range []struct {
		value            any
		encoding, golden string
	}{
		{money{Cents: 100}, buildItem("j", "100"), "a5d621c15efe986f856279c9f0460e7f0429b856ff607698725d7e579d9849ae"},
		{wrapInField(money{}), buildItem("o", ""), "f3a5441d11e0c900d8957d0e72f4a82f1490c4a0a4d9e1c0f3b29328e3898ed0"},
		{
			jsontypes.Serial{Number: 7}, buildItem("s", "7"),
			"e07ed27fe3c2cb264010baf7c8a2a8417ebfe6bc651e8613e168a4b573694481",
		},
		{secret("a"), buildItem("u", "a"), "a0b933102c07351459fe889c74e4cb021a9754463c4822d912d060b9d97367dc"},
		{
			jsontypes.NewCard("40001111"), buildItem("u", "40001111"),
			"f6a103426e9b685176a22c52e4eabf105860ef818d39413a8d5a17bb9af63724",
		},
		{
			jsontypes.Tagged{Price: 1, Address: jsontypes.Address{City: "c"}, Extra: map[string]string{"k": "v"}},
			buildItem("o", "City\x04sc\x01sExtra\x05s"+buildItem("m", "k\x01sv\x01s")+"€\x03s1\x01j"),
			"4ce4c728acfe485556d8fd8fcc2c90661bda008e215da6214d44c0835c4ad9a2",
		},
	} {
		fingerprint := assert.Must(Compute(test.value))
		assert.Equal(t, fingerprint.Version, 2)
		assert.Equal(t, fingerprint.Hash, sha256.Sum256([]byte(test.encoding)))
		assert.Equal(t, fmt.Sprintf("%x", fingerprint.Hash), test.golden)
	}
}
