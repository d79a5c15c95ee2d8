package main

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestListFiltersByStateAndScope(t *testing.T) {
	f := newFixture(t)
	for expectedLineCount, args := range map[int][]string{
		9: {"list", f.path},
		5: {"list", "-state", "in-doubt", f.path},
		4: {"list", "-scope=mail", f.path, "--state", "In Doubt,failed"},
	} {
		table := f.run(0, "in doubt mail/ann welcome Ann", args...)
		assert.Equal(t, strings.Count(table, "\n"), expectedLineCount)
	}
}

func TestShowPrintsRecordAndSteps(t *testing.T) {
	f := newFixture(t)
	f.run(0, "Result queued as 4F2A", "show", f.path, "mail/sent")
	f.run(0, "Steps CREATED STATE KEY NOTE OUTBOX 20", "show", f.path, "orders/7")
	f.run(0, `"step_of":"orders/7"`, "show", "-json", f.path, "orders/7")
}

func TestShowFailsForAbsentOrMalformedKey(t *testing.T) {
	f := newFixture(t)
	f.run(1, "no record", "show", f.path, "mail/\x1b[2J")
	f.run(1, "scope/part", "show", f.path, "ann")
}

func TestShowAcceptsEveryKeyThatListPrints(t *testing.T) {
	f := newFixture(t)
	table := f.run(0, "", "list", f.path)
	for line := range strings.Lines(f.run(0, `"result_base64"`, "list", "-json", f.path)) {
		var record jsonRecord
		assert.NoError(t, json.Unmarshal([]byte(line), &record))
		f.run(0, "Token "+record.Token, "show", f.path, record.Key)
		assert.Contains(t, table, " "+record.Key+" ")
		if record.ResultBase64 != nil {
			assert.Equal(t, string(record.ResultBase64), unsafeText)
		}
	}
}

func TestListPrintsUnreadableRecordAndAllOthers(t *testing.T) {
	forEachUnreadableCause(t, func(f fixture, expectedCause string) {
		table := collapseSpace(f.run(1, expectedCause, "list", "-state", "in-doubt", f.path))
		assert.Equal(f, strings.Count(table, "in doubt mail/user-"), readableKeyCount)
		assert.Contains(f, table, "- unreadable mail/broken")

		lines := f.run(1, "idem: unreadable records: 1", "list", "-json", f.path)
		assert.Equal(f, strings.Count(lines, "\n"), readableKeyCount+1)
		for line := range strings.Lines(lines) {
			var record jsonRecord
			assert.NoError(f, json.Unmarshal([]byte(line), &record))
			assert.Equal(f, strings.Contains(record.ReadError, expectedCause), record.Key == "mail/broken")
		}
	})
}

func TestShowPrintsUnreadableRecordWithCause(t *testing.T) {
	forEachUnreadableCause(t, func(f fixture, expectedCause string) {
		fields := f.run(1, "Key mail/broken State unreadable Read error", "show", f.path, "mail/broken")
		assert.Contains(f, fields, expectedCause)
		line := f.run(1, `"read_error":`, "show", "-json", f.path, "mail/broken")
		assert.Contains(f, line, expectedCause)
		f.run(0, "State in doubt", "show", f.path, "mail/user-1")
	})
}

func TestShowPrintsEndOfAttemptAndOfRepeatWindow(t *testing.T) {
	f := newEmptyFixture(t)
	var record idem.Record
	f.withDB(func(db *idem.DB, _ *bolt.DB) {
		mail := db.Scope("mail", idem.Forever)
		record = idemtest.PutInDoubt(t, mail.Key("ann"), nil, idem.Repeatable(time.Hour))
		_, _ = idem.Do(t.Context(), mail.Key("sent"), nil, returning("queued", nil))
	})
	attemptEnded := record.Updated.UTC()
	repeatableUntil := record.Created.Add(time.Hour).UTC()
	f.run(0, "Attempt ended "+attemptEnded.Format(time.RFC3339), "show", f.path, "mail/ann")
	f.run(0, "Repeatable until "+repeatableUntil.Format(time.RFC3339), "show", f.path, "mail/ann")
	f.run(0, `"attempt_ended":"`+attemptEnded.Format(time.RFC3339Nano), "show", "-json", f.path, "mail/ann")
	f.run(0, `"repeatable_until":"`+repeatableUntil.Format(time.RFC3339Nano), "list", "-json", f.path)

	line := f.run(0, "queued", "show", "-json", f.path, "mail/sent")
	if strings.Contains(line, "attempt_ended") || strings.Contains(line, "repeatable_until") {
		t.Errorf("a completed record has one of the two times: %s", line)
	}
}
