package sqlstore

import (
	"github.com/idem/idem/internal/sqlcore"
	"github.com/idem/idem/internal/sqlcore/postgres"
	"github.com/idem/idem/internal/sqlcore/sqlite"
)

// PostgresSchema returns the statements that [Postgres] runs in an empty database, for applications that run
// their own migrations. It uses only the [Table] option.
func PostgresSchema(opts ...Option) (string, error) {
	return formatSchema(postgres.New(sqlcore.NewConfig(opts).Table))
}

// SQLiteSchema is [PostgresSchema] for [SQLite].
func SQLiteSchema(opts ...Option) (string, error) {
	return formatSchema(sqlite.New(sqlcore.NewConfig(opts).Table, nil))
}

func formatSchema(dialect sqlcore.Dialect, err error) (string, error) {
	if err != nil {
		return "", wrapSetupError(err)
	}
	return sqlcore.JoinMigrations(dialect.Migrations()), nil
}
