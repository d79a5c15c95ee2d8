package idem_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/encoding/keycodec"
	"github.com/idem/idem/internal/encoding/record"
	"github.com/idem/idem/internal/testsupport/assert"
)

type shipment struct {
	ID      string
	Parcels []struct{ Grams uint16 }
	Next    *shipment
}

// failInDoubt leaves key in doubt after a call whose result type is T.
func failInDoubt[T any](t *testing.T, key idem.Key) idem.Record {
	t.Helper()
	_, err := idem.Do(t.Context(), key, nil, func(context.Context) (zero T, _ error) { return zero, errInjected })
	assertErrorIs(t, err, idem.ErrInDoubt)
	return assert.Must(key.Lookup(t.Context()))
}

func TestResolveRejectsValueThatDoesNotFitAndAcceptsCorrection(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		rec := failInDoubt[shipment](t, db.Scope("s", time.Hour).Key("k"))
		assert.Equal(t, rec.Result == nil, true)
		for expected, err := range map[string]error{
			"cannot hold this JSON string": idem.Resolve(t.Context(), rec, "sent", nil),
			"cannot hold this JSON null":   idem.Resolve(t.Context(), rec, (*shipment)(nil), nil),
			"encoded as bytes":             idem.Resolve(t.Context(), rec, []byte("sent"), nil),
			`member "Ref"`:                 idem.Resolve(t.Context(), rec, struct{ Ref string }{"1"}, nil),
			"result.Next.Parcels[0].Grams": idem.Resolve(
				t.Context(), rec, json.RawMessage(`{"next":{"parcels":[{"grams":-1}]}}`), nil),
		} {
			assertErrorIs(t, err, idem.ErrInvalid)
			assert.ErrorContains(t, err, expected)
		}
		assert.NoError(t, idem.Resolve(t.Context(), rec, map[string]string{"id": "1"}, nil))
		assert.Equal(t, assert.Must(idem.Do(t.Context(), rec.Key, nil, returnValue(shipment{}))).ID, "1")
	})
}

func TestResolveChecksShapeOfUnfinishedFlow(t *testing.T) {
	key := newKeyOnStore(idem.NewMemoryStore())
	_, err := idem.Flow(t.Context(), key, nil, func(ctx context.Context, steps *idem.Steps) (shipment, error) {
		assert.Must(idem.Do(ctx, steps.Key("step"), nil, returnValue(1)))
		return shipment{}, errInjected
	})
	assertErrorIs(t, err, errInjected)
	rec := assert.Must(key.Lookup(t.Context()))
	assertErrorIs(t, idem.Resolve(t.Context(), rec, "sent", nil), idem.ErrInvalid)
	assert.NoError(t, idem.Resolve(t.Context(), rec, shipment{ID: "1"}, nil))
}

// assertResolveAgreesWithReplay checks, for values of many types, that Resolve accepts a value exactly if
// a call whose result type is T can decode it.
func assertResolveAgreesWithReplay[T any](t *testing.T, opts ...idem.Option) {
	t.Helper()
	for i, resolve := range []func(idem.Record) error{
		newResolver(t, "sent"), newResolver(t, "::1"), newResolver(t, 7), newResolver(t, 300),
		newResolver(t, []byte("a")), newResolver(t, []byte(nil)), newResolver(t, (*shipment)(nil)),
		newResolver(t, shipment{ID: "1"}), newResolver(t, &shipment{ID: "1"}),
		newResolver(t, json.RawMessage(`"aGk="`)), newResolver(t, json.RawMessage(`{"ID":"1"}`)),
		newResolver(t, json.RawMessage(`null`)), newResolver(t, json.RawMessage(`7`)),
	} {
		scope := idem.New(idem.NewMemoryStore()).Scope("s", time.Hour, opts...)
		assert.NoError(t, resolve(idemtest.PutInDoubt(t, scope.Key("no-shape"), nil)))
		_, replayErr := idem.Do(t.Context(), scope.Key("no-shape"), nil, returnValue(*new(T)))
		resolveErr := resolve(failInDoubt[T](t, scope.Key("shape")))
		if errors.Is(replayErr, idem.ErrResultType) != errors.Is(resolveErr, idem.ErrInvalid) {
			t.Errorf("%T, value %d: a replay returns %v, but Resolve returns %v", new(T), i, replayErr, resolveErr)
		}
	}
}

func newResolver[T any](t *testing.T, value T) func(idem.Record) error {
	return func(rec idem.Record) error { return idem.Resolve(t.Context(), rec, value, nil) }
}

func TestResolveAcceptsExactlyWhatCallsCanDecode(t *testing.T) {
	for _, opts := range [][]idem.Option{nil, {idem.WithCodec(gobCodec{})}} {
		assertResolveAgreesWithReplay[string](t, opts...)
		assertResolveAgreesWithReplay[*string](t, opts...)
		assertResolveAgreesWithReplay[[]byte](t, opts...)
		assertResolveAgreesWithReplay[json.RawMessage](t, opts...)
		assertResolveAgreesWithReplay[int8](t, opts...)
		assertResolveAgreesWithReplay[any](t, opts...)
		assertResolveAgreesWithReplay[struct{}](t, opts...)
		assertResolveAgreesWithReplay[shipment](t, opts...)
		assertResolveAgreesWithReplay[*shipment](t, opts...)
		assertResolveAgreesWithReplay[netip.Addr](t, opts...)
	}
	type codecOnly struct {
		ID    string
		State error
	}
	assertResolveAgreesWithReplay[*codecOnly](t, idem.WithCodec(gobCodec{}))
}

// storeForeignClaim leaves key in doubt as a process would in which the result type had the name of T and
// the shape rootNode.
func storeForeignClaim[T any](t *testing.T, store idem.Store, key idem.Key, rootNode string) idem.Record {
	t.Helper()
	failInDoubt[T](t, key)
	entry := assert.Must(store.Get(t.Context(), keycodec.Append("", "s", "k")))
	var stored record.Record
	assert.NoError(t, stored.Decode(entry.Data))
	assert.Equal(t, stored.Format, record.None)
	const headerSize = 6
	stored.Result = append(stored.Result[:headerSize:headerSize], rootNode...)
	write := driver.Write{Entry: entry, Op: driver.Put, Old: entry.Version}
	write.Version++
	write.Data = stored.Encode()
	assert.NoError(t, store.Swap(t.Context(), write))
	return assert.Must(key.Lookup(t.Context()))
}

func TestResolveInAnotherProcessUsesShapeAndAcceptsNewerVersionOfType(t *testing.T) {
	store := idem.NewMemoryStore()
	rec := storeForeignClaim[shipment](t, store, newKeyOnStore(store), "{\x01\x02ID\x00s\x00")
	assertErrorIs(t, idem.Resolve(t.Context(), rec, "sent", nil), idem.ErrInvalid)
	assert.ErrorContains(t, idem.Resolve(t.Context(), rec, json.RawMessage(`{"ID":1}`), nil), "result.ID")
	assert.NoError(t, idem.Resolve(t.Context(), rec, shipment{ID: "1", Next: new(shipment)}, nil))
}
