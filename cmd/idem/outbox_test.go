package main

import (
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/internal/testsupport/recordtest"
)

// newOutboxFixture returns a file with the pending operations mail/delayed and mail/exhausted.
func newOutboxFixture(t *testing.T) fixture {
	f := newEmptyFixture(t)
	f.withDB(func(db *idem.DB, _ *bolt.DB) { recordtest.PutOperations(t, db.Scope("mail", idem.Forever)) })
	return f
}

func TestListAndShowDescribePendingOperationsWithoutInput(t *testing.T) {
	f := newOutboxFixture(t)
	const nextRun = recordtest.OperationNextRun
	outputs := []string{
		f.run(0, "pending mail/delayed attempts: 0; next run: "+nextRun, "list", "-state", "pending", f.path),
		f.run(0, "pending mail/exhausted attempts: 1; needs attention: ", "list", f.path),
		f.run(0, "; last error: "+recordtest.OperationError, "list", f.path),
		f.run(0, `"enqueued":true,"next_run":"`+nextRun+`"}`, "list", "-json", f.path),
		f.run(0, `"enqueued":true,"attention":"`, "list", "-json", f.path),
		f.run(0, "Attempts 0 Enqueued yes Next run "+nextRun, "show", f.path, "mail/delayed"),
		f.run(0, "State pending Needs attention ", "show", f.path, "mail/exhausted"),
	}
	assert.Equal(t, strings.Contains(strings.Join(outputs, ""), recordtest.OperationInput), false)
}

func TestListAttentionOmitsOrdinaryPendingOperation(t *testing.T) {
	f := newOutboxFixture(t)
	table := f.run(0, "mail/exhausted", "list", "-attention", f.path)
	assert.Equal(t, strings.Contains(table, "mail/delayed"), false)
}

func TestStatsCountsPendingOperationsButNotQueueEntries(t *testing.T) {
	f := newOutboxFixture(t)
	f.run(0, "DONE PENDING mail 0 0 0 0 2 Needs attention 1 Records 2 Expired 0", "stats", f.path)
}

func TestMaintenanceCommandsPreservePendingOperations(t *testing.T) {
	f := newOutboxFixture(t)
	f.run(0, "OK. Records checked: 2", "check", f.path)
	f.run(0, "Expired records removed: 0", "purge", f.path)
	f.run(0, "Compacted", "compact", f.path)
	f.run(0, "Needs attention 1 Records 2", "stats", f.path)
}

func TestResolveRetriesPendingOperationOnlyIfItNeedsAttention(t *testing.T) {
	f := newOutboxFixture(t)
	f.run(1, "the key is pending", "resolve", f.path, "mail/delayed", "-done", `"sent"`)
	f.run(0, "Resolved mail/exhausted", "resolve", f.path, "mail/exhausted", "-not-done")
	f.withDB(func(db *idem.DB, _ *bolt.DB) {
		inputs := recordtest.DrainOperations(t, db.Scope("mail", idem.Forever))
		assert.DeepEqual(t, inputs, []string{recordtest.OperationInput})
	})
}
