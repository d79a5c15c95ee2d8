package sqlcore

import (
	"context"
	"slices"
	"time"

	"github.com/idem/idem/driver"
)

const (
	maxPageRows     = 500
	maxPageBytes    = 8 << 20 // of the data that a page reads separately
	maxKeysPerQuery = 1024
)

// A readRequest is a read that waits for its batch.
type readRequest struct {
	key string
	row Row
	err error
}

// Get implements [driver.Store].
func (s *Store) Get(ctx context.Context, key string) (driver.Entry, error) {
	row, err := s.readRow(ctx, key, readRetryTimeout)
	if err != nil {
		return driver.Entry{}, s.wrapError(ctx, err)
	}
	if row.Version != 0 {
		s.statistics.recordKey(false)
	}
	entry, err := s.loadFullEntry(ctx, row)
	return entry, s.wrapError(ctx, err)
}

// List implements [driver.Store]. Its cursor is the lowest key that the next page can contain.
func (s *Store) List(ctx context.Context, query driver.Query) (page []driver.Entry, next string, err error) {
	pageQuery := buildPageQuery(query)
	var rows []Row
	err = s.retry(ctx, readRetryTimeout, func() (err error) {
		rows, err = s.queryRows(ctx, maxPageBytes, func(ctx context.Context, querier Querier) ([]Row, error) {
			return s.dialect.List(ctx, querier, pageQuery)
		})
		return err
	})
	if err != nil {
		return nil, "", s.wrapError(ctx, err)
	}
	loadedBytes := 0
	for i, row := range rows {
		entry, err := s.loadFullEntry(ctx, row)
		if err != nil {
			return nil, "", s.wrapError(ctx, err)
		}
		if entry.Version != 0 && (!query.PinnedOnly || entry.Expires == driver.Pinned) {
			page = append(page, entry)
		}
		loadedBytes += row.DataSize - len(row.Data)
		if loadedBytes > maxPageBytes || i == pageQuery.Limit-1 {
			return page, row.Key + "\x00", nil
		}
	}
	return page, "", nil
}

func buildPageQuery(query driver.Query) PageQuery {
	from := max(query.Prefix, query.Cursor, "\x00")
	limit := maxPageRows
	if query.PinnedOnly {
		from = max(from, query.Start)
		if query.Limit > 0 {
			limit = min(limit, query.Limit)
		}
	}
	return PageQuery{From: []byte(from), To: prefixUpperBound(query.Prefix), Limit: limit, PinnedOnly: query.PinnedOnly}
}

// readRow reads key in a batch. It returns the zero Row if key is absent.
func (s *Store) readRow(ctx context.Context, key string, retryTimeout time.Duration) (row Row, err error) {
	err = s.retry(ctx, retryTimeout, func() error {
		request := &readRequest{key: key}
		if err := s.reads.Do(ctx, request, InlineDataBytes); err != nil {
			return err
		}
		row = request.row
		return request.err
	})
	return row, err
}

func (s *Store) processReads(ctx context.Context, take func() []*readRequest) {
	requests := take()
	keys := make([]string, len(requests))
	for i, request := range requests {
		keys[i] = request.key
	}
	rows, err := s.fetchRows(ctx, keys, InlineDataBytes)
	for _, request := range requests {
		request.row = rows[request.key]
		request.err = err
	}
}

// loadFullEntry returns row with its data. If the data was omitted, it may return an entry that has since
// replaced row.
func (s *Store) loadFullEntry(ctx context.Context, row Row) (driver.Entry, error) {
	for len(row.Data) < row.DataSize {
		var rows map[string]Row
		err := s.retry(ctx, readRetryTimeout, func() (err error) {
			rows, err = s.fetchRows(ctx, []string{row.Key}, row.DataSize)
			return err
		})
		if err != nil {
			return driver.Entry{}, err
		}
		row = rows[row.Key]
	}
	return row.Entry, nil
}

// fetchRows makes one attempt to read keys. It omits data that is longer than dataLimit.
func (s *Store) fetchRows(ctx context.Context, keys []string, dataLimit int) (map[string]Row, error) {
	rowsByKey := make(map[string]Row)
	distinctKeys := slices.Compact(slices.Sorted(slices.Values(keys)))
	for chunk := range slices.Chunk(distinctKeys, maxKeysPerQuery) {
		rows, err := s.queryRows(ctx, dataLimit*len(chunk), func(ctx context.Context, querier Querier) ([]Row, error) {
			return s.dialect.Read(ctx, querier, chunk, dataLimit)
		})
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			rowsByKey[row.Key] = row
		}
	}
	return rowsByKey, nil
}

// queryRows makes one attempt to run query, which returns up to about byteCount bytes.
func (s *Store) queryRows(
	ctx context.Context, byteCount int, query func(context.Context, Querier) ([]Row, error),
) ([]Row, error) {
	var rows []Row
	err := s.runQuery(ctx, byteCount, func(ctx context.Context, querier Querier) (err error) {
		rows, err = query(ctx, querier)
		return err
	})
	if err != nil {
		return nil, err
	}
	for i, row := range rows {
		rows[i].Held = s.isHeld(row)
	}
	return rows, nil
}

// runQuery makes one attempt to run query on the pool or, if that is exhausted, on the reserved connection.
func (s *Store) runQuery(ctx context.Context, byteCount int, query func(context.Context, Querier) error) error {
	session := s.newSession()
	if !s.shouldUseReservation(preferPool) {
		return session.runUnconnected(ctx, byteCount, func(ctx context.Context) error { return query(ctx, s.pool) })
	}
	defer session.close()
	if err := session.connect(ctx, preferPool); err != nil {
		return err
	}
	return session.run(ctx, byteCount, func(ctx context.Context) error { return query(ctx, session.Conn) })
}

// isHeld reports whether row is a claim that is held. A claim of this store is held even if its renewal is late.
func (s *Store) isHeld(row Row) bool {
	return row.Held || row.Expires == driver.Pinned && s.leases.findMember(claimID{row.Key, row.Version}) != nil
}
