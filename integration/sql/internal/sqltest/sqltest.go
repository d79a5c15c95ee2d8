// Package sqltest has the helpers that the test packages of the SQL drivers share.
package sqltest

import (
	"database/sql"

	"github.com/idem/idem/idemtest"
)

// NewTxRunner returns a runner of transactions on pool.
func NewTxRunner(pool *sql.DB) idemtest.TxRunner[*sql.Tx] {
	return func(body func(*sql.Tx) error) error {
		tx, err := pool.Begin()
		if err != nil {
			return err
		}
		defer tx.Rollback() //nolint:errcheck // it fails after Commit
		if err := body(tx); err != nil {
			return err
		}
		return tx.Commit()
	}
}
