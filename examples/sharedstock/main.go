// Sharedstock is the stock example on SQLite, so that several processes can update one
// file concurrently. Each scan is still applied exactly once.
//
// With no arguments it runs a demonstration; "sharedstock -h" lists the commands.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"

	_ "modernc.org/sqlite"

	"github.com/idem/idem"
	"github.com/idem/idem/examples/internal/stockroom"
	"github.com/idem/idem/sqlstore"
)

const (
	createTableSQL = `CREATE TABLE IF NOT EXISTS stock (barcode TEXT PRIMARY KEY, count INTEGER NOT NULL)`
	updateCountSQL = `INSERT INTO stock VALUES (?, ?)
		ON CONFLICT (barcode) DO UPDATE SET count = count + excluded.count RETURNING count`
)

func main() { stockroom.Main("sharedstock", openStock) }

type stock struct {
	pool  *sql.DB
	db    *idem.DB
	scans *idem.Scope
}

func openStock(ctx context.Context, path string) (stockroom.Stock, error) {
	// busy_timeout is for this program's own queries. The store needs no pragma.
	pool, err := sql.Open("sqlite", "file:"+url.PathEscape(path)+"?_pragma=busy_timeout(60000)")
	if err != nil {
		return nil, err
	}
	store, err := sqlstore.SQLite(ctx, pool)
	if err == nil {
		_, err = pool.ExecContext(ctx, createTableSQL)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot use %s as the stock: %w", path, err), pool.Close())
	}
	db := idem.New(store)
	return &stock{pool: pool, db: db, scans: db.Scope("scans", idem.Forever)}, nil
}

func (s *stock) Apply(ctx context.Context, scan stockroom.Scan, opts ...idem.Option) (int64, error) {
	return sqlstore.DoTx(ctx, s.scans.Key(scan.ID), scan, func(ctx context.Context, tx *sql.Tx) (int64, error) {
		var count int64
		err := tx.QueryRowContext(ctx, updateCountSQL, scan.Barcode, scan.Change).Scan(&count)
		return count, err
	}, opts...)
}

func (s *stock) Counts(ctx context.Context) (map[string]int64, error) {
	rows, err := s.pool.QueryContext(ctx, `SELECT barcode, count FROM stock`)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	counts := map[string]int64{}
	for rows.Next() {
		var barcode string
		var count int64
		if err := rows.Scan(&barcode, &count); err != nil {
			return nil, err
		}
		counts[barcode] = count
	}
	return counts, rows.Err()
}

func (s *stock) Close() error { return errors.Join(s.db.Close(), s.pool.Close()) }
