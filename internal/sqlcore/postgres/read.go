package postgres

import (
	"context"
	"encoding/hex"
	"time"

	"github.com/idem/idem/internal/sqlcore"
)

// readStatements select the columns of [sqlcore.ScanRow] and the server's time.
type readStatements struct {
	oneKey, manyKeys, allPage, pinnedPage string
}

// timeRowSuffix adds a row with version 0 to a read, so that it returns the time even if no key exists.
const timeRowSuffix = ` UNION ALL SELECT '', 0, 0, false, 0, NULL, ` + nowMicros

func buildReadStatements(table sqlcore.Table) readStatements {
	selectWhere := table.Expand(`SELECT key, version, expires, lease > "@_now"(), length(data),
		CASE WHEN length(data) <= $1 THEN data END, ` + nowMicros + ` FROM "@" WHERE "@_indexed"() AND `)
	// A limit that the planner cannot see rules out a bitmap scan, which would visit the same dead rows in
	// every query.
	page := `key >= $2 AND key < $3 ORDER BY key LIMIT (SELECT $4::bigint)`
	return readStatements{
		oneKey: selectWhere + `key = $2`,
		// If the planner could count the keys, it would make a new plan for every small batch.
		manyKeys:   selectWhere + `key = ANY ((SELECT $2::text::bytea[])::bytea[])`,
		allPage:    selectWhere + page,
		pinnedPage: selectWhere + `expires = 0 AND ` + page,
	}
}

// Read implements [sqlcore.Dialect].
func (d *Dialect) Read(
	ctx context.Context, querier sqlcore.Querier, keys []string, dataLimit int,
) ([]sqlcore.Row, error) {
	suffix := ""
	if d.isStale() {
		suffix = timeRowSuffix
	}
	if len(keys) == 1 {
		return d.queryRows(ctx, querier, d.reads.oneKey+suffix, dataLimit, []byte(keys[0]))
	}
	return d.queryRows(ctx, querier, d.reads.manyKeys+suffix, dataLimit, formatByteaArray(keys))
}

// List implements [sqlcore.Dialect].
func (d *Dialect) List(ctx context.Context, querier sqlcore.Querier, page sqlcore.PageQuery) ([]sqlcore.Row, error) {
	statement := d.reads.allPage
	if page.PinnedOnly {
		statement = d.reads.pinnedPage
	}
	return d.queryRows(ctx, querier, statement, sqlcore.InlineDataBytes, page.From, page.To, page.Limit)
}

func (d *Dialect) queryRows(
	ctx context.Context, querier sqlcore.Querier, statement string, args ...any,
) ([]sqlcore.Row, error) {
	var rows []sqlcore.Row
	var micros int64
	sentAt := time.Now()
	err := querier.Query(ctx, func(scanner sqlcore.Scanner) error {
		row, err := sqlcore.ScanRow(scanner, &micros)
		if row.Version != 0 {
			rows = append(rows, row)
		}
		return err
	}, statement, args...)
	if err != nil {
		return nil, err
	}
	if micros != 0 {
		d.addSample(micros, sentAt)
	}
	return rows, nil
}

// formatByteaArray returns keys as an array in text form, which is the only form that every driver accepts.
func formatByteaArray(keys []string) string {
	var elements []byte
	for _, key := range keys {
		elements = hex.AppendEncode(append(elements, `,\\x`...), []byte(key))
	}
	return "{" + string(elements[1:]) + "}"
}
