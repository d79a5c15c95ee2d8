package idemtest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
)

// TestOutboxStore checks what package outbox needs beyond [TestStore]: that a PinnedOnly listing is in key
// order, and uses Start and Limit. It calls open in each subtest, for a new, empty store.
func TestOutboxStore(t *testing.T, open func(*testing.T) idem.Store) {
	runRules(t, open, []conformanceRule{
		{"List returns pinned entries in byte order", checkListOrder},
		{"List begins at Start", checkListStart},
		{"List ends a page at Limit", checkListLimit},
	})
}

// putQueueEntries stores pinned entries with binary keys, in no order, among entries that a listing of the prefix
// "\x00q" must omit. It returns their keys in order.
func (s storeTester) putQueueEntries(count int) []string {
	before, after := newPut("\x00p", 0, driver.Pinned), newPut("r", 0, driver.Pinned)
	s.assertSwap(nil, before, newPut("\x00q", 0, driver.Never), after)
	return slices.Sorted(maps.Keys(s.putEntries(count, func(i int) driver.Write {
		return newPut("\x00q"+string([]byte{byte(i * 37)})+fmt.Sprint(i), 0, driver.Pinned)
	})))
}

// assertListedKeys checks that the pages of query have exactly the expected keys, in that order, and returns the
// size of the largest page.
func (s storeTester) assertListedKeys(query driver.Query, expected []string) (maxPageSize int) {
	s.Helper()
	var keys []string
	for page := range s.listPages(query) {
		maxPageSize = max(maxPageSize, len(page))
		for _, entry := range page {
			keys = append(keys, entry.Key)
		}
	}
	if !slices.Equal(keys, expected) {
		s.Errorf("List(%#v) returned %d keys, starting with %.60q; expected %d, starting with %.60q",
			query, len(keys), strings.Join(keys, " "), len(expected), strings.Join(expected, " "))
	}
	return maxPageSize
}

func checkListOrder(s storeTester) {
	s.assertListedKeys(driver.Query{Prefix: "\x00q", PinnedOnly: true}, s.putQueueEntries(1500))
}

func checkListStart(s storeTester) {
	keys := s.putQueueEntries(300)
	firstIndexes := map[string]int{"\x00": 0, keys[0]: 0, keys[200]: 200, keys[200] + "\x00": 201, "\x00r": len(keys)}
	for start, firstIndex := range firstIndexes {
		s.assertListedKeys(driver.Query{Prefix: "\x00q", PinnedOnly: true, Start: start}, keys[firstIndex:])
	}
}

func checkListLimit(s storeTester) {
	keys := s.putQueueEntries(100)
	for _, limit := range []int{1, 2, 33, 90} {
		query := driver.Query{Prefix: "\x00q", PinnedOnly: true, Start: keys[10], Limit: limit}
		if pageSize := s.assertListedKeys(query, keys[10:]); pageSize > limit {
			s.Errorf("List with Limit %d returned a page of %d entries", limit, pageSize)
		}
	}
}
