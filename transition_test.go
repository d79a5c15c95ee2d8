package idem

import (
	"errors"
	"testing"
	"time"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/encoding/fingerprint"
	"github.com/idem/idem/internal/encoding/record"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestDecideAction(t *testing.T) {
	hash := assert.Must(fingerprint.Compute("request"))
	plain := request{fingerprint: hash}
	other := request{fingerprint: assert.Must(fingerprint.Compute("other request"))}
	flow, repeatable, reconciling := plain, plain, plain
	flow.isFlow = true
	repeatable.repeatWindow = time.Hour
	reconciling.lookup = typedLookup[int](nil)
	both := repeatable
	both.lookup = reconciling.lookup

	for name, test := range map[string]struct {
		request  request
		stored   record.Record // without its fingerprint
		age      time.Duration
		expected action
	}{
		"absent":                    {other, record.Record{}, 0, actionExecute},
		"done":                      {plain, record.Record{State: record.Done}, 0, actionReplay},
		"failed":                    {plain, record.Record{State: record.Failed}, 0, actionReplay},
		"done flow, single call":    {plain, record.Record{State: record.Done, Flow: true}, 0, actionReplay},
		"other fingerprint":         {other, record.Record{State: record.Done}, 0, actionRejectFingerprint},
		"running":                   {repeatable, record.Record{State: record.Running}, 0, actionWait},
		"running call, flow":        {flow, record.Record{State: record.Running}, 0, actionRejectKind},
		"unfinished":                {flow, record.Record{State: record.Unfinished, Flow: true}, 0, actionExecute},
		"in doubt":                  {plain, record.Record{State: record.InDoubt}, 0, actionReportInDoubt},
		"only the retry Repeatable": {repeatable, record.Record{State: record.InDoubt}, 0, actionReportInDoubt},
		"only the claim Repeatable": {plain, newInDoubtRecord(time.Hour), 0, actionReportInDoubt},
		"inside the window":         {both, newInDoubtRecord(Forever), time.Hour - 1, actionExecute},
		"after the shorter window":  {repeatable, newInDoubtRecord(time.Minute), time.Minute, actionReportInDoubt},
		"claim from the future":     {repeatable, newInDoubtRecord(time.Hour), -time.Hour, actionReportInDoubt},
		"Reconcile":                 {reconciling, record.Record{State: record.InDoubt}, 0, actionReconcile},
		"Reconcile after window":    {both, newInDoubtRecord(time.Hour), time.Hour, actionReconcile},
	} {
		t.Run(name, func(t *testing.T) {
			current := recordSnapshot{Record: test.stored, readAt: int64(test.age)}
			current.Algorithm = hash.Version
			current.Fingerprint = hash.Hash
			assert.Equal(t, decideAction(&test.request, &current), test.expected)
		})
	}

	newerHash := recordSnapshot{State: record.Done, Algorithm: fingerprint.LatestVersion + 1}
	assert.Equal(t, decideAction(&plain, &newerHash), actionRejectHashVersion)
}

func newInDoubtRecord(repeatWindow time.Duration) record.Record {
	return record.Record{State: record.InDoubt, Repeatable: repeatWindow}
}

func TestOutcomeOfAttempt(t *testing.T) {
	failure := errors.New("failure")
	for name, test := range map[string]struct {
		err      error
		isRerun  bool
		expected State
	}{
		"value":              {nil, false, Done},
		"Final":              {Final("code", failure), false, Failed},
		"NotDone":            {NotDone(failure), false, absent},
		"unmarked":           {failure, false, InDoubt},
		"Final from rerun":   {Final("code", failure), true, Failed},
		"NotDone from rerun": {NotDone(failure), true, InDoubt},
	} {
		t.Run(name, func(t *testing.T) {
			result := classifyResult(new(resultOf[int]), test.err, nil, nil)
			assert.Equal(t, preserveInDoubt(result, test.isRerun).state, test.expected)
		})
	}
}

func TestFinalizeFlow(t *testing.T) {
	for name, test := range map[string]struct {
		body     State
		steps    stepSummary
		expected State
	}{
		"value":                    {Done, stepSummary{hasRecords: true}, Done},
		"value with an open step":  {Done, stepSummary{hasRecords: true, blocker: "step"}, Unfinished},
		"Final with an open step":  {Failed, stepSummary{hasRecords: true, blocker: "step"}, Unfinished},
		"NotDone after a step":     {absent, stepSummary{hasRecords: true}, Unfinished},
		"unmarked before any step": {InDoubt, stepSummary{}, absent},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, finalizeFlow(outcome{state: test.body}, test.steps).state, test.expected)
		})
	}
}

func TestBuildWriteSetsExpiryOnlyForTerminalRecords(t *testing.T) {
	key := New(NewMemoryStore()).Scope("s", time.Hour).Key("k")
	for state, expected := range map[State]int64{
		Running: driver.Pinned, InDoubt: driver.Pinned, Unfinished: driver.Pinned, Done: 12, Failed: 12,
	} {
		write := buildWrite(key, &record.Record{State: uint8(state), Updated: 5, Retention: 7}, 1, 2)
		assert.Equal(t, write.Expires, expected)
		assert.Equal(t, write.Held, state == Running)
	}
	assert.Equal(t, buildWrite(key, new(record.Record), 1, 2).Op, driver.Delete)
	forever := &record.Record{State: record.Done, Updated: 5, Retention: Forever}
	assert.Equal(t, buildWrite(key, forever, 1, 2).Expires, driver.Never)
}

func TestRevertedLapsedClaimDoesNotDateAttemptEndFromClaim(t *testing.T) {
	lapsed := recordSnapshot{State: record.InDoubt, Updated: 5, readAt: 9, lapsed: true}
	assert.Equal(t, findAttemptEnd(&recordSnapshot{Record: buildRevertedRecord(&lapsed)}), 9)
}
