package sqlite

import (
	"context"
	"slices"

	"github.com/idem/idem/internal/sqlcore"
)

// Read implements [sqlcore.Dialect].
func (d *Dialect) Read(
	ctx context.Context, querier sqlcore.Querier, keys []string, dataLimit int,
) (rows []sqlcore.Row, err error) {
	if len(keys) == 1 {
		err = querier.Query(ctx, appendRowTo(&rows), d.statements.readOne, dataLimit, []byte(keys[0]))
		if err != nil {
			return nil, err
		}
		return rows, d.verifyClaims(ctx, querier, rows)
	}
	for chunk := range slices.Chunk(keys, keysPerRead) {
		args := make([]any, 1+keysPerRead) // the unused keys are NULL
		args[0] = dataLimit
		for i, key := range chunk {
			args[1+i] = []byte(key)
		}
		if err := querier.Query(ctx, appendRowTo(&rows), d.statements.readMany, args...); err != nil {
			return nil, err
		}
	}
	return rows, d.verifyClaims(ctx, querier, rows)
}

// List implements [sqlcore.Dialect].
func (d *Dialect) List(
	ctx context.Context, querier sqlcore.Querier, page sqlcore.PageQuery,
) (rows []sqlcore.Row, err error) {
	statement := d.statements.listAll
	if page.PinnedOnly {
		statement = d.statements.listPinned
	}
	err = querier.Query(ctx, appendRowTo(&rows), statement, sqlcore.InlineDataBytes, page.From, page.To, page.Limit)
	if err != nil {
		return nil, err
	}
	return rows, d.verifyClaims(ctx, querier, rows)
}

func appendRowTo(rows *[]sqlcore.Row) func(sqlcore.Scanner) error {
	return func(scanner sqlcore.Scanner) error {
		row, err := sqlcore.ScanRow(scanner)
		*rows = append(*rows, row)
		return err
	}
}
