package idem_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestMemoryStore(t *testing.T) {
	open := func(*testing.T) idem.Store { return idem.NewMemoryStore() }
	idemtest.TestStore(t, open)
	idemtest.TestOutboxStore(t, open)
}

// The clock of a synctest bubble is decades behind the real one, so entering or leaving one is a clock jump.

func TestMemoryStoreKeepsRecordsWhileClockIsAhead(t *testing.T) {
	db := idem.New(idem.NewMemoryStore())
	synctest.Test(t, func(t *testing.T) { assert.Equal(t, callKeys(t, db, "kept", 300), 300) })
	callKeys(t, db, "unrelated", 10)
	assert.Equal(t, assert.Must(db.Purge(t.Context())), 0)
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Minute)
		assert.Equal(t, callKeys(t, db, "kept", 300), 0)
	})
}

func TestMemoryStoreKeepsRecordsWrittenWhileClockIsBehind(t *testing.T) {
	db := idem.New(idem.NewMemoryStore())
	callKeys(t, db, "first", 1)
	synctest.Test(t, func(t *testing.T) { assert.Equal(t, callKeys(t, db, "kept", 10), 10) })
	assert.Equal(t, callKeys(t, db, "kept", 10), 0)
}
