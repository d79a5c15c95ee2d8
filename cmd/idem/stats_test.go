package main

import (
	"testing"

	"github.com/idem/idem/internal/testsupport/assert"
)

func TestStatsCountsRecordsByScopeAndState(t *testing.T) {
	f := newFixture(t)
	f.run(0, "mail 2 0 1 2 0 orders 1 1 0 0 0 Needs attention 5 Records 8 Expired 1", "stats", f.path)
}

func TestStatsCountsUnreadableRecordAndAllOthers(t *testing.T) {
	forEachUnreadableCause(t, func(f fixture, expectedCause string) {
		table := f.run(1, expectedCause, "stats", f.path)
		const expected = "mail 100 0 0 0 0 Needs attention 100 Records 100 Unreadable 1 File size"
		assert.Contains(f, collapseSpace(table), expected)
	})
}
