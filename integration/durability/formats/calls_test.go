package formats

import (
	"context"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"math/big"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	sampletypes "github.com/idem/idem/integration/proof/formats"
	"github.com/idem/idem/internal/admin"
	"github.com/idem/idem/internal/testsupport/assert"
)

// This file defines the content of a sample. The same calls write a sample and replay it, so their
// keys, fingerprints, results and options must not change: the stored samples contain them.

const retention = 200 * 365 * 24 * time.Hour

// request has a member for each rule of the fingerprint encoding.
var request = map[string]any{
	"struct":  receipt{ID: "r", Cents: -1},
	"pointer": &receipt{},
	"list":    []any{1, 1.5, "1", true, nil, uint64(1 << 63)},
	"bytes":   []byte{0, 0xff},
	"time":    time.Unix(1, 2),
	"big":     big.NewInt(7),
	"keys":    map[int]string{2: "b", 1: "a"},
	"json":    json.RawMessage(`{"b": [1e2, 9007199254740993], "a": "\u00e9"}`),
}

type receipt = sampletypes.Receipt

type xmlCodec struct{}

func (xmlCodec) Marshal(v any) ([]byte, error)      { return xml.Marshal(v) }
func (xmlCodec) Unmarshal(data []byte, v any) error { return xml.Unmarshal(data, v) }

var (
	errDeclined = idem.Final("declined", errors.New("the card was declined"))
	errNoReply  = errors.New("no reply")
)

// A sampleRun makes the calls of a sample once. While it is writing, every fn runs; while it is
// replaying, no fn may run.
type sampleRun struct {
	*testing.T
	db           *idem.DB
	isWriting    bool
	failNextSwap func() // set while writing
}

func (r sampleRun) key(parts ...string) idem.Key {
	return r.db.Scope("sample", retention).Key(parts...)
}

// checkCall calls Do with an fn that returns value and fnError. It checks that the error matches
// expectedError and, if that is nil, that the result equals value.
func (r sampleRun) checkCall[T any](
	ctx context.Context, key idem.Key, value T, fnError, expectedError error, opts ...idem.Option,
) {
	r.Helper()
	actual, err := idem.Do(ctx, key, request, func(context.Context) (T, error) {
		if !r.isWriting {
			r.Errorf("fn of %v ran again", key)
		}
		return value, fnError
	}, opts...)
	if !errors.Is(err, expectedError) || err == nil && !reflect.DeepEqual(actual, value) {
		r.Errorf("%v returned %.80v, %v; expected %.80v, %v", key, actual, err, value, expectedError)
	}
}

// checkResult is checkCall for a call that succeeds.
func (r sampleRun) checkResult[T any](ctx context.Context, key idem.Key, value T, opts ...idem.Option) {
	r.Helper()
	r.checkCall(ctx, key, value, nil, nil, opts...)
}

// requireRecord returns the record of key, and stops the test unless it is in the expected state.
func (r sampleRun) requireRecord(key idem.Key, expected idem.State) idem.Record {
	r.Helper()
	record, err := key.Lookup(r.Context())
	if err != nil || record.State != expected {
		r.Fatalf("Lookup of %v returned state %v, error %v; expected state %v", key, record.State, err, expected)
	}
	return record
}

// checkAll makes every call of the sample and bulkCount further plain calls, and counts the records.
func (r sampleRun) checkAll(bulkCount int) {
	r.checkTerminalKeys()
	r.checkKeysInDoubt()
	r.checkFlows()
	r.checkHTTPResponse()
	for i := range bulkCount {
		r.checkResult(r.Context(), r.key("bulk", fmt.Sprint(i)), i)
	}
	recordCount := 0
	for _, err := range r.db.List(r.Context()) {
		assert.NoError(r, err)
		recordCount++
	}
	assert.Equal(r, recordCount, 21+bulkCount)
}

func (r sampleRun) checkTerminalKeys() {
	ctx := r.Context()
	r.checkResult(ctx, r.key("json"), receipt{ID: "r-1", Cents: 1<<53 + 1})
	r.checkResult(ctx, r.key("string", "a/b \x00\xff"), "é\x00\xff")
	r.checkResult(ctx, r.key("bytes"), []byte{0, 1, 0xff})
	r.checkResult(ctx, r.key("nil"), []byte(nil))
	r.checkResult(ctx, r.key("codec"), receipt{ID: "r-2", Cents: 2}, idem.WithCodec(xmlCodec{}))
	r.checkResult(ctx, r.key("large"), strings.Repeat("large ", 1000))
	r.checkResult(ctx, r.db.Scope("forever", idem.Forever).Key("kept"), true)

	r.checkCall(ctx, r.key("failed"), 0, errDeclined, errDeclined)
	failed := r.requireRecord(r.key("failed"), idem.Failed)
	assert.Equal(r, failed.LastError, errDeclined.Error())
	assert.Equal(r, failed.Expires.Sub(failed.Updated), retention)

	token, err := idem.Do(ctx, r.key("token"), nil, func(ctx context.Context) (string, error) {
		return idem.Token(ctx), nil
	})
	assert.NoError(r, err)
	assert.Equal(r, r.requireRecord(r.key("token"), idem.Done).Token, token)

	_, err = idem.Do(ctx, r.key("json"), "another", func(context.Context) (int, error) { return 0, nil })
	assert.ErrorIs(r, err, idem.ErrMismatch)
}

func (r sampleRun) checkKeysInDoubt() {
	ctx := r.Context()
	r.checkCall(ctx, r.key("doubt"), 0, errNoReply, idem.ErrInDoubt, idem.Note("a note"))
	inDoubt := r.requireRecord(r.key("doubt"), idem.InDoubt)
	assert.Equal(r, inDoubt.Note, "a note")
	assert.Equal(r, inDoubt.LastError, errNoReply.Error())
	assert.Equal(r, inDoubt.Owner, sampleOwner)

	repeatableKey := r.key("repeatable")
	manualKey := r.key("typed")
	orphanedKey := r.key("running")
	if r.isWriting {
		r.checkCall(ctx, repeatableKey, 0, errNoReply, idem.ErrInDoubt, idem.Repeatable(retention))
		r.checkCall(ctx, manualKey, 0, errNoReply, idem.ErrInDoubt)
		resolution := admin.Resolution{Outcome: admin.Done, Result: `{"ID": "r-3"}`}
		assert.NoError(r, resolution.Apply(ctx, r.requireRecord(manualKey, idem.InDoubt)))
		_, _ = idem.Do(ctx, orphanedKey, request, func(context.Context) (int, error) {
			r.failNextSwap()
			return 0, nil
		})
		return
	}
	r.checkResult(ctx, manualKey, receipt{ID: "r-3"})
	assert.Equal(r, r.requireRecord(manualKey, idem.Done).ManualResult, true)
	r.checkCall(ctx, orphanedKey, 0, nil, idem.ErrInDoubt, idem.MaxWait(0))

	rerun := r
	rerun.isWriting = true
	rerun.checkResult(ctx, repeatableKey, 2, idem.Repeatable(retention))
	assert.Equal(r, r.requireRecord(repeatableKey, idem.Done).Attempts, 2)
}

// checkFlow runs a flow, which must succeed unless body returns errNoReply.
func (r sampleRun) checkFlow(ctx context.Context, key idem.Key, body func(context.Context, *idem.Steps) error) {
	r.Helper()
	actual, err := idem.Flow(ctx, key, request, func(ctx context.Context, steps *idem.Steps) (string, error) {
		return "shipped", body(ctx, steps)
	})
	if !errors.Is(err, errNoReply) && (err != nil || actual != "shipped") {
		r.Errorf(`%v returned %q, %v; expected "shipped"`, key, actual, err)
	}
}

func (r sampleRun) checkFlows() {
	r.checkFlow(r.Context(), r.key("finished"), func(ctx context.Context, steps *idem.Steps) error {
		r.checkResult(ctx, steps.Key("charge"), 1)
		return nil
	})
	if !r.isWriting {
		r.requireRecord(r.key("unfinished"), idem.Unfinished)
	}
	r.checkFlow(r.Context(), r.key("unfinished"), func(ctx context.Context, steps *idem.Steps) error {
		r.checkResult(ctx, steps.Key("charge"), 1)
		r.checkCall(ctx, steps.Key("coupon"), 0, errDeclined, errDeclined)
		r.checkFlow(ctx, steps.Key("nested"), func(ctx context.Context, steps *idem.Steps) error {
			r.checkResult(ctx, steps.Key("label"), "printed")
			return nil
		})
		if r.isWriting {
			return errNoReply
		}
		return nil
	})
}

func (r sampleRun) checkHTTPResponse() {
	middleware := idemhttp.Middleware(r.db.Scope("http", retention), func(*http.Request) string { return "tenant" })
	handler := middleware(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Link"] = []string{"</a>", "</b>"}
		w.Header()["Trailer"] = []string{"Digest"}
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, "created")
		w.Header().Set("Digest", "d")
	}))
	httpRequest := httptest.NewRequest(http.MethodPost, "/orders?b=2&a=1", strings.NewReader(`{"cents": 100}`))
	httpRequest.Header = http.Header{"Idempotency-Key": {"k"}, "Content-Type": {"application/json"}}
	recorder := httptest.NewRecorder()
	handler.ServeHTTP(recorder, httpRequest)

	response := recorder.Result()
	defer response.Body.Close()
	assert.Equal(r, response.StatusCode, http.StatusCreated)
	assert.DeepEqual(r, response.Header["Link"], []string{"</a>", "</b>"})
	assert.Equal(r, recorder.Body.String(), "created")
	assert.DeepEqual(r, response.Trailer, http.Header{"Digest": {"d"}})
	assert.Equal(r, response.Header.Get("Idempotent-Replayed") == "true", !r.isWriting)
}
