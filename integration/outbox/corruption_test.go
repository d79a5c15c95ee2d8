package outbox_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/integration/internal/harness"
	"github.com/idem/idem/internal/queue"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/outbox"
)

// operationNames are the keys and inputs of the operations, in order. The part before the hyphen is the ordering key.
var operationNames = []string{"-alpha", "ordered-first", "-beta", "ordered-second", "other-only", "ordered-third"}

func parseOrderingKey(name string) string {
	orderingKey, _, _ := strings.Cut(name, "-")
	return orderingKey
}

// newNamedOutbox returns an outbox whose handler appends its input to started.
func newNamedOutbox(db *idem.DB, started *[]string) *outbox.Outbox[string, bool] {
	return assert.Must(outbox.New(openScope(db), outbox.Config[string, bool]{
		Handler: func(_ context.Context, name string) (bool, error) {
			*started = append(*started, name)
			return true, nil
		},
		OrderingKey: parseOrderingKey,
		Workers:     1,
	}))
}

func enqueueNamedOperations(t *testing.T, database harness.Database) {
	db, closeDB := database.Open()
	defer closeDB()
	assert.NoError(t, newNamedOutbox(db, nil).EnqueueAll(t.Context(), func(yield func(idem.Key, string) bool) {
		for _, name := range operationNames {
			if !yield(openScope(db).Key(name), name) {
				return
			}
		}
	}))
}

// drainWithCorruptOperation checks that the operations that do not depend on corruptName run once, that none
// overtakes another, and that corruptName either runs or needs attention. It reports whether that ran.
func drainWithCorruptOperation(t *testing.T, database harness.Database, corruptName string) (hasRun bool) {
	db, closeDB := database.Open()
	defer closeDB()
	var started []string
	box := newNamedOutbox(db, &started)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	assert.ErrorIs(t, box.Drain(ctx), nil)

	hasRun = slices.Contains(started, corruptName)
	var expected []string
	for index, name := range operationNames {
		isSuccessor := parseOrderingKey(name) != "" && parseOrderingKey(name) == parseOrderingKey(corruptName) &&
			index > slices.Index(operationNames, corruptName)
		if hasRun || name != corruptName && !isSuccessor {
			expected = append(expected, name)
		}
	}
	compareOrderingKeys := func(a, b string) int { return strings.Compare(parseOrderingKey(a), parseOrderingKey(b)) }
	slices.SortStableFunc(started, compareOrderingKeys)
	slices.SortStableFunc(expected, compareOrderingKeys)
	assert.DeepEqual(t, started, expected)
	stats, err := box.Stats(t.Context())
	assert.NoError(t, err)
	if !hasRun && stats.NeedsAttention == 0 {
		t.Errorf("%q has not run, and Stats is %+v; expected it to need attention", corruptName, stats)
	}
	return hasRun
}

var corruptNames = []string{"-beta", "ordered-first", "ordered-second"}

// The name of an operation occurs in the keys of its record and its queue entry, and in its input. Each trial flips
// a bit in one occurrence, or in the data that follows it.
func TestFlippedBitInOneOperationDoesNotStopOthers(t *testing.T) {
	intact := harness.CreateDatabase(t, harness.Bolt)
	enqueueNamedOperations(t, intact)
	file := assert.Must(os.ReadFile(intact.Address))
	for _, name := range corruptNames {
		blockedCount := 0
		for _, match := range regexp.MustCompile(name).FindAllIndex(file, -1) {
			for _, offset := range []int{match[1] - 1, match[1] + 3} {
				t.Run(fmt.Sprint(name, " at offset ", offset), func(t *testing.T) {
					corrupt := bytes.Clone(file)
					corrupt[offset] ^= 1
					database := harness.CreateDatabase(t, harness.Bolt)
					assert.NoError(t, os.WriteFile(database.Address, corrupt, 0o600))
					if !drainWithCorruptOperation(t, database, name) {
						blockedCount++
					}
				})
			}
		}
		if blockedCount == 0 {
			t.Errorf("no trial corrupted the record of %q", name)
		}
	}
}

func TestMalformedRowOfOneOperationDoesNotStopOthers(t *testing.T) {
	for _, kind := range []harness.StoreKind{harness.SQLite, harness.Postgres} {
		for _, name := range corruptNames {
			t.Run(fmt.Sprint(kind, " ", name), func(t *testing.T) {
				database := harness.CreateDatabase(t, kind)
				enqueueNamedOperations(t, database)
				store, pool := database.OpenSQLStore()
				defer pool.Close()
				entries, _, err := store.List(t.Context(), driver.Query{})
				assert.NoError(t, err)
				for _, entry := range entries {
					if !queue.IsInternalKey(entry.Key) && strings.Contains(entry.Key, name) {
						entry.Data = entry.Data[:10]
						write := driver.Write{Entry: entry, Op: driver.Put, Old: entry.Version}
						write.Version++
						assert.NoError(t, store.Swap(t.Context(), write))
					}
				}
				assert.Equal(t, drainWithCorruptOperation(t, database, name), false)
			})
		}
	}
}
