package idemadmin

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/idem/idem/internal/admin"
)

const pageSize = 50

// A cursor is a position in the order of creation. Unlike a page number, it stays valid when earlier
// records are resolved.
type cursor struct {
	createdNanos int64 // zero for an unreadable record, which therefore sorts first
	key          string
}

func newCursor(entry admin.Entry) cursor {
	if entry.ReadError != nil {
		return cursor{key: entry.Key.String()}
	}
	return cursor{createdNanos: entry.Created.UnixNano(), key: entry.Key.String()}
}

// parseCursor parses the output of [cursor.String]. Invalid text selects the first page.
func parseCursor(text string) cursor {
	createdText, key, _ := strings.Cut(text, ".")
	createdNanos, err := strconv.ParseInt(createdText, 10, 64)
	if err != nil {
		return cursor{}
	}
	return cursor{createdNanos: createdNanos, key: key}
}

func (c cursor) String() string { return fmt.Sprintf("%d.%s", c.createdNanos, c.key) }

func (c cursor) compare(other cursor) int {
	return cmp.Or(cmp.Compare(c.createdNanos, other.createdNanos), strings.Compare(c.key, other.key))
}

// A pagedList selects one page, oldest record first, from entries that are added in any order.
type pagedList struct {
	after   cursor   // the page starts after this position
	cursors []cursor // of Rows

	Rows                      []admin.Entry
	OlderCount, NewerCount    int // records on other pages
	FirstPageURL, NextPageURL string

	KeylessError error // the ReadError of the first entry that has no key, and therefore no row
}

func (l *pagedList) add(entry admin.Entry) {
	if !entry.HasKey() {
		l.KeylessError = cmp.Or(l.KeylessError, entry.ReadError)
		return
	}
	position := newCursor(entry)
	if position.compare(l.after) <= 0 {
		l.OlderCount++
		return
	}
	entry.Result = nil // it can be large, and rows do not display it
	index, _ := slices.BinarySearchFunc(l.cursors, position, cursor.compare)
	l.Rows = slices.Insert(l.Rows, index, entry)
	l.cursors = slices.Insert(l.cursors, index, position)
	if len(l.Rows) > pageSize {
		l.Rows = l.Rows[:pageSize]
		l.cursors = l.cursors[:pageSize]
		l.NewerCount++
	}
}

// setLinks sets the URLs of the first and the next page. It modifies query.
func (l *pagedList) setLinks(query url.Values) {
	query.Del("after")
	l.FirstPageURL = "?" + query.Encode()
	if l.NewerCount > 0 {
		query.Set("after", l.cursors[pageSize-1].String())
		l.NextPageURL = "?" + query.Encode()
	}
}
