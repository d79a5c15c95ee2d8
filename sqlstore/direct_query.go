package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"io"

	"github.com/idem/idem/internal/sqlcore"
)

// queryDirectly passes a query straight to the driver of conn. For a context that can end, database/sql would
// start a goroutine to watch the rows, which costs a fifth of the client's CPU time in an unbatched call. It
// returns [sqldriver.ErrSkip] if the driver supports only prepared statements.
func queryDirectly(
	ctx context.Context, conn *sql.Conn, scan func(sqlcore.Scanner) error, statement string, args []any,
) (err error) {
	defer recoverDriverPanic(&err, func() {}) // Raw discards the connection
	namedValues := make([]sqldriver.NamedValue, len(args))
	for i, arg := range args {
		value, err := sqldriver.DefaultParameterConverter.ConvertValue(arg)
		if err != nil {
			return err
		}
		namedValues[i] = sqldriver.NamedValue{Ordinal: i + 1, Value: value}
	}
	return conn.Raw(func(driverConn any) error {
		querier, ok := driverConn.(sqldriver.QueryerContext)
		if !ok {
			return sqldriver.ErrSkip
		}
		rows, err := querier.QueryContext(ctx, statement, namedValues)
		if err != nil {
			return err
		}
		return cmp.Or(scanDriverRows(rows, scan), rows.Close())
	})
}

// scanDriverRows reads to the end of rows, where the failure of an implicit commit is reported.
func scanDriverRows(rows sqldriver.Rows, scan func(sqlcore.Scanner) error) error {
	row := make(driverRow, len(rows.Columns()))
	for {
		err := rows.Next(row)
		if err == io.EOF { //nolint:errorlint // a wrapped EOF reports a lost connection
			return nil
		}
		if err == nil {
			err = scan(&row)
		}
		if err != nil {
			return err
		}
	}
}

// A driverRow implements [sqlcore.Scanner].
type driverRow []sqldriver.Value

func (r driverRow) Scan(destinations ...any) error {
	for i, destination := range destinations {
		if err := sql.ConvertAssign(sqldriver.ScanContext{}, destination, r[i]); err != nil {
			return err
		}
	}
	return nil
}
