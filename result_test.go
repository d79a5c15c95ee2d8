package idem_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/gob"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"math/big"
	"net"
	"os"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/internal/testsupport/jsontypes"
)

func TestDoReplaysResultsUnchanged(t *testing.T) {
	type name string
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		scope := db.Scope("s", time.Hour)
		assertReplayEquals(t, scope, 0)
		assertReplayEquals(t, scope, false)
		assertReplayEquals(t, scope, "")
		assertReplayEquals(t, scope, struct{}{})
		assertReplayEquals(t, scope, (*order)(nil))
		assertReplayEquals(t, scope, any(nil))
		assertReplayEquals(t, scope, []byte(nil))
		assertReplayEquals(t, scope, []byte{})
		assertReplayEquals(t, scope, name("\xff"))
		assertReplayEquals(t, scope, json.RawMessage(`{ "a": "<" }`))
		assertReplayEquals(t, scope, net.ParseIP("::1"))
		assertReplayEquals(t, scope, *big.NewInt(1 << 62))
		assertReplayEquals(t, scope, bytes.Repeat([]byte{0xff}, 64<<20))
	})
}

func TestFirstCallReturnsDecodedCopyLikeReplay(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		scope := db.Scope("s", time.Hour)
		callerBytes := []byte("abc")
		for range 3 {
			got := assert.Must(idem.Do(t.Context(), scope.Key("any"), nil,
				returnValue(struct{ N any }{9007199254740993})))
			assert.Equal(t, got.N, any(json.Number("9007199254740993")))

			buffer := assert.Must(idem.Do(t.Context(), scope.Key("bytes"), nil, returnValue(callerBytes)))
			callerBytes[0] = 'x'
			assert.Equal(t, string(buffer), "abc")
			buffer[1] = 'y'
			assert.Must(scope.Key("bytes").Lookup(t.Context())).Result[2] = 'z'
		}
	})
}

func TestUnstorableResultIsInvalidOrNotSaved(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		scope := db.Scope("s", time.Hour)
		type partlyUnexported struct{ Shown, hidden int }
		err := extractError(idem.Do(t.Context(), scope.Key("type"), nil,
			func(context.Context) (partlyUnexported, error) {
				t.Error("fn ran")
				return partlyUnexported{hidden: 1}, nil
			}))
		assertErrorIs(t, err, idem.ErrInvalid)
		assert.ErrorContains(t, err, "hidden")

		nan, err := idem.Do(t.Context(), scope.Key("nan"), nil, returnValue(math.NaN()))
		assertErrorIs(t, err, idem.ErrNotSaved)
		assert.Equal(t, math.IsNaN(nan), true)
		huge, err := idem.Do(t.Context(), scope.Key("huge"), nil, returnValue(make([]byte, 64<<20+1)))
		assertErrorIs(t, err, idem.ErrNotSaved)
		assert.Equal(t, len(huge), 64<<20+1)
		for _, key := range []string{"nan", "huge"} {
			assertErrorIs(t, extractError(idem.Do(t.Context(), scope.Key(key), nil, failIfCalled(t))), idem.ErrInDoubt)
		}
	})
}

func TestReplayAfterTypeChangeSucceedsOnlyIfResultFits(t *testing.T) {
	type (
		request      struct{ To string }
		widerRequest struct{ Cc, To string }
		receipt      struct{ ID string }
		widerReceipt struct{ ID, At string }
		renamed      struct{ Ref string }
	)
	scope := idem.New(idem.NewMemoryStore()).Scope("s", time.Hour)
	key := scope.Key("k")
	assert.Must(idem.Do(t.Context(), key, request{"a"}, returnValue(receipt{"1"})))
	wider := assert.Must(idem.Do(t.Context(), key, widerRequest{To: "a"}, returnValue(widerReceipt{})))
	assert.Equal(t, wider, widerReceipt{ID: "1"})
	assertErrorIs(t, extractError(idem.Do(t.Context(), key, request{"a"}, returnValue(renamed{}))), idem.ErrResultType)
	assertErrorIs(t, extractError(idem.Do(t.Context(), key, request{"a"}, returnValue(""))), idem.ErrResultType)

	assert.Must(idem.Do(t.Context(), scope.Key("text"), nil, returnValue("7")))
	assertErrorIs(t, extractError(idem.Do(t.Context(), scope.Key("text"), nil, failIfCalled(t))), idem.ErrResultType)
	assertErrorIs(t, extractError(idem.Do(t.Context(), scope.Key("text"), nil, returnValue([]byte{}))),
		idem.ErrResultType)
	assert.Equal(t, *assert.Must(idem.Do(t.Context(), scope.Key("text"), nil, returnValue(new("")))), "7")
	ratio := assert.Must(idem.Do(t.Context(), scope.Key("text"), nil, returnValue(new(big.Rat))))
	assert.Equal(t, ratio.String(), "7/1") // by its UnmarshalText
}

func TestReplayDoesNotConvertBetweenStringAndBytesFields(t *testing.T) {
	type (
		text struct{ V string }
		data struct{ V []byte }
	)
	scope := idem.New(idem.NewMemoryStore()).Scope("s", time.Hour)
	assert.Must(idem.Do(t.Context(), scope.Key("text"), nil, returnValue(text{"abcd"})))
	assertErrorIs(t, extractError(idem.Do(t.Context(), scope.Key("text"), nil, returnValue(data{}))),
		idem.ErrResultType)
	assert.Must(idem.Do(t.Context(), scope.Key("data"), nil, returnValue(data{[]byte("hi")})))
	assertErrorIs(t, extractError(idem.Do(t.Context(), scope.Key("data"), nil, returnValue(text{}))),
		idem.ErrResultType)
	assert.Equal(t, assert.Must(idem.Do(t.Context(), scope.Key("data"), nil, returnValue(struct{ V any }{}))).V,
		any("aGk="))

	rec := idemtest.PutInDoubt(t, scope.Key("manual"), nil)
	assertErrorIs(t, idem.Resolve(t.Context(), rec, json.RawMessage(`{"V": "aGk="}`), nil), nil)
	assert.Equal(t, string(assert.Must(idem.Do(t.Context(), rec.Key, nil, returnValue(data{}))).V), "hi")
}

// visitCounter counts the calls of its MarshalText.
type visitCounter struct{ visitCount *int }

func (c visitCounter) MarshalText() ([]byte, error) {
	*c.visitCount++
	return nil, nil
}

func TestCycleIsRejectedWithinFewIterations(t *testing.T) {
	scope := idem.New(idem.NewMemoryStore()).Scope("s", time.Hour)
	visitCount := 0
	cycle := []any{visitCounter{&visitCount}, nil}
	cycle[1] = cycle
	assertErrorIs(t, extractError(idem.Do(t.Context(), scope.Key("k"), cycle, failIfCalled(t))), idem.ErrInvalid)
	assertErrorIs(t, extractError(idem.Do(t.Context(), scope.Key("k"), nil, returnValue(cycle))), idem.ErrNotSaved)
	if visitCount == 0 || visitCount > 20 {
		t.Errorf("the cycle was traversed %d times, expected 1 to 20", visitCount)
	}
}

func TestRawJSONFingerprintIgnoresOnlyFormatting(t *testing.T) {
	scope := idem.New(idem.NewMemoryStore()).Scope("s", time.Hour)
	for _, test := range []struct {
		first, retry string
		expected     error
	}{
		{`{"a":1,"b":{"x":1,"y":2}}`, `{"b":{"y":2,"x":1}, "a":1}`, nil},
		{`[1,2]`, `[2,1]`, idem.ErrMismatch},
		{`9007199254740992`, `9007199254740993`, idem.ErrMismatch},
		{`18446744073709551616`, `18446744073709551617`, idem.ErrMismatch},
	} {
		assert.Must(idem.Do(t.Context(), scope.Key(test.first), json.RawMessage(test.first), returnValue(1)))
		_, err := idem.Do(t.Context(), scope.Key(test.first), json.RawMessage(test.retry), failIfCalled(t))
		assertErrorIs(t, err, test.expected)
	}
}

type gobCodec struct{}

func (gobCodec) Marshal(v any) ([]byte, error) {
	var buffer bytes.Buffer
	err := gob.NewEncoder(&buffer).Encode(v)
	return buffer.Bytes(), err
}

func (gobCodec) Unmarshal(data []byte, v any) error {
	return gob.NewDecoder(bytes.NewReader(data)).Decode(v)
}

func TestCodecStoresResultsAndExistingJSONStillReplays(t *testing.T) {
	db := idem.New(idem.NewMemoryStore())
	jsonScope := db.Scope("s", time.Hour)
	codecScope := db.Scope("s", time.Hour, idem.WithCodec(gobCodec{}))
	assertReplayEquals(t, codecScope, complex(1, 2))
	assertReplayEquals(t, codecScope, &order{ID: "\xff"})
	assertReplayEquals(t, codecScope, (*order)(nil))

	assert.Must(idem.Do(t.Context(), jsonScope.Key("old"), nil, returnValue(7)))
	assert.Equal(t, assert.Must(idem.Do(t.Context(), codecScope.Key("old"), nil, failIfCalled(t))), 7)
	assertErrorIs(t, idem.Resolve(t.Context(), idemtest.PutInDoubt(t, codecScope.Key("new"), nil), 8, nil), nil)
	assert.Equal(t, assert.Must(idem.Do(t.Context(), codecScope.Key("new"), nil, failIfCalled(t))), 8)
	assertErrorIs(t, extractError(idem.Do(t.Context(), jsonScope.Key("new"), nil, failIfCalled(t))), idem.ErrResultType)
}

func TestGo127MethodsDetermineFingerprintAndResult(t *testing.T) {
	type payout struct{ Amount jsontypes.Money }
	scope := idem.New(idem.NewMemoryStore()).Scope("s", time.Hour)
	for _, cents := range []int64{0, 100} {
		key := scope.Key(fmt.Sprint(cents))
		request := payout{jsontypes.Money{Cents: cents}}
		assert.Equal(t, assert.Must(idem.Do(t.Context(), key, request, returnValue(request))), request)
		assert.Equal(t, assert.Must(idem.Do(t.Context(), key, request, returnValue(payout{}))), request)
		_, err := idem.Do(t.Context(), key, payout{jsontypes.Money{Cents: 900}}, returnValue(payout{}))
		assertErrorIs(t, err, idem.ErrMismatch)
	}
	for expected, rec := range map[string]idem.Record{
		`"code:a"`: storeResult(t, scope, jsontypes.Code("a")),
		`"7"`:      storeResult(t, scope, jsontypes.Serial{Number: 7}),
		`1.50`:     storeResult(t, scope, json.Number("1.50")),
	} {
		assert.Equal(t, string(rec.Result), expected)
	}
}

// storeResult checks that a call returns value unchanged, and returns its record.
func storeResult[T comparable](t *testing.T, scope *idem.Scope, value T) idem.Record {
	t.Helper()
	key := scope.Key(fmt.Sprintf("%T", value))
	assert.Equal(t, assert.Must(idem.Do(t.Context(), key, nil, returnValue(value))), value)
	return assert.Must(key.Lookup(t.Context()))
}

func TestRedactedValueDistinguishesRequestsAndIsNotSavedAsResult(t *testing.T) {
	scope := idem.New(idem.NewMemoryStore()).Scope("s", time.Hour)
	type transfer struct{ Account jsontypes.Secret }
	assert.Must(idem.Do(t.Context(), scope.Key("request"), transfer{"a"}, returnValue(1)))
	assert.Equal(t, assert.Must(idem.Do(t.Context(), scope.Key("request"), transfer{"a"}, failIfCalled(t))), 1)
	_, err := idem.Do(t.Context(), scope.Key("request"), transfer{"b"}, failIfCalled(t))
	assertErrorIs(t, err, idem.ErrMismatch)

	secret, err := idem.Do(t.Context(), scope.Key("result"), nil, returnValue(jsontypes.Secret("a")))
	assertErrorIs(t, err, idem.ErrNotSaved)
	assert.Equal(t, secret, "a")
	assertFailsWithoutRunning(t, scope.Key("result"), idem.ErrInDoubt)
}

// appendOnly is a result type that the legacy rules accept and the current rules reject.
type appendOnly struct{ ID string }

func (a appendOnly) AppendText(dst []byte) ([]byte, error) { return append(dst, a.ID...), nil }

func TestLegacyTypeCannotStartNewKey(t *testing.T) {
	key := newKeyOnStore(idem.NewMemoryStore())
	assertErrorIs(t, extractError(idem.Do(t.Context(), key, jsontypes.Invoice{}, failIfCalled(t))), idem.ErrInvalid)
	assertErrorIs(t, extractError(idem.Do(t.Context(), key, nil, returnValue(appendOnly{}))), idem.ErrInvalid)
	assertErrorIs(t, extractError(key.Lookup(t.Context())), idem.ErrNotFound)
}

// The first release wrote testdata/legacy_types.db.gz by making the calls of this test, built with Go 1.27.
// The exception is the key "envelope-go1.26", for which it was built with Go 1.26.
func TestRecordsStoredUnderLegacyRulesReplay(t *testing.T) {
	compressed := assert.Must(os.ReadFile("testdata/legacy_types.db.gz"))
	path := newTempPath(t)
	content := assert.Must(io.ReadAll(assert.Must(gzip.NewReader(bytes.NewReader(compressed)))))
	assert.NoError(t, os.WriteFile(path, content, 0o600))
	db := assert.Must(idem.Open(path))
	defer db.Close()
	scope := db.Scope("sample", idem.Forever)

	tagged := jsontypes.Tagged{Price: 5, Address: jsontypes.Address{City: "Oslo"}, Extra: map[string]string{"k": "v"}}
	envelope := []any{jsontypes.Envelope[json.RawMessage]{Body: json.RawMessage(`{"a":1}`)}}
	assertSampleReplays(t, scope.Key("money"), jsontypes.Money{Cents: 100}, jsontypes.Money{})
	assertSampleReplays(t, scope.Key("serial"), []jsontypes.Serial{{Number: 7}}, "sent")
	assertSampleReplays(t, scope.Key("code"), jsontypes.Code("a"), jsontypes.Code("eu:a"))
	assertSampleReplays(t, scope.Key("codes"), []jsontypes.Code{"a"}, []jsontypes.Code{"eu:a"})
	assertSampleReplays(t, scope.Key("secret"), jsontypes.Secret("a"), jsontypes.Secret("REDACTED"))
	assertSampleReplays(t, scope.Key("card"), jsontypes.NewCard("40001111"), jsontypes.NewCard("****1111"))
	assertSampleReplays(t, scope.Key("tagged"), tagged, tagged)
	assertSampleReplays(t, scope.Key("invoice"), jsontypes.Invoice{Note: "a"}, jsontypes.Invoice{Note: "b"})
	assertSampleReplays(t, scope.Key("append-only"), appendOnly{"a"}, appendOnly{"b"})
	assertSampleReplays(t, scope.Key("envelope-go1.27"), envelope, "sent")
	assertSampleReplays(t, scope.Key("envelope-go1.26"), envelope, "sent")

	for key, otherRequest := range map[string]any{
		"tagged":          jsontypes.Tagged{},
		"invoice":         jsontypes.Invoice{},
		"envelope-go1.26": []any{jsontypes.Envelope[json.RawMessage]{}},
	} {
		_, err := idem.Do(t.Context(), scope.Key(key), otherRequest, failIfCalled(t))
		assertErrorIs(t, err, idem.ErrMismatch)
	}

	// The call for this key returned a struct, but its record has no shape.
	inDoubt := assert.Must(scope.Key("in-doubt").Lookup(t.Context()))
	assert.NoError(t, idem.Resolve(t.Context(), inDoubt, "sent", nil))
}

func assertSampleReplays[T any](t *testing.T, key idem.Key, request any, expected T) {
	t.Helper()
	actual, err := idem.Do(t.Context(), key, request, func(context.Context) (T, error) {
		t.Errorf("fn was called for %v, expected a replay", key)
		return expected, nil
	})
	assertErrorIs(t, err, nil)
	assert.DeepEqual(t, actual, expected)
}
