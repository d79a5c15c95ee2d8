package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
)

var (
	plainSQLiteSystem = system{"two plain statements on SQLite", func(f *fixture) callFunc {
		return f.newPlainSQLCall(f.openSQLite(sqlitePeerPoolSize), "blob")
	}}
	plainPostgresSystem = system{"two plain statements on PostgreSQL", func(f *fixture) callFunc {
		return f.newPlainSQLCall(f.openPostgres(), "bytea")
	}}
)

// newPlainSQLCall returns a call that runs a prepared insert to claim and a prepared update to complete. It
// has no leases, so it cannot distinguish a running claim from one whose owner has crashed.
func (f *fixture) newPlainSQLCall(db *sql.DB, binaryType string) callFunc {
	must(db.Exec(fmt.Sprintf(
		"CREATE TABLE keys (key text PRIMARY KEY, hash %[1]s NOT NULL, result %[1]s)", binaryType)))
	insertClaim := must(db.Prepare("INSERT INTO keys (key, hash) VALUES ($1, $2) ON CONFLICT DO NOTHING"))
	updateResult := must(db.Prepare("UPDATE keys SET result = $1 WHERE key = $2"))
	selectResult := must(db.Prepare("SELECT hash, result FROM keys WHERE key = $1"))
	return func(key string) (receipt, error) {
		hash := hashRequest(f.order)
		inserted, err := insertClaim.Exec(key, hash)
		if err != nil {
			return receipt{}, err
		}
		if rowCount, _ := inserted.RowsAffected(); rowCount == 0 {
			var storedHash, storedResult []byte
			if err := selectResult.QueryRow(key).Scan(&storedHash, &storedResult); err != nil {
				return receipt{}, err
			}
			return decodeStoredResult(hash, storedHash, storedResult)
		}
		value, _ := f.runOperation(context.Background())
		encoded, err := json.Marshal(value)
		if err != nil {
			return receipt{}, err
		}
		_, err = updateResult.Exec(encoded, key)
		return value, err
	}
}
