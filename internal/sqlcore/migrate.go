package sqlcore

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/idem/idem/driver"
)

// supportedVersion is the version that every migration records. Migrations only add objects, which older
// programs on the same database ignore. A higher version means that older programs must not use the objects.
const supportedVersion = 1

// A Migration adds objects to the schema.
type Migration struct {
	// Statements create the objects, and record their version.
	Statements string

	// VersionQuery selects the recorded version. It fails if the migration has not been applied.
	VersionQuery string

	// Optional lets the store open without the objects if the database does not allow it to create them.
	Optional bool
}

// JoinMigrations returns the statements that create the whole schema in an empty database.
func JoinMigrations(migrations []Migration) string {
	statements := make([]string, len(migrations))
	for i, migration := range migrations {
		statements[i] = migration.Statements
	}
	return strings.Join(statements, "\n")
}

func (s *Store) migrate(ctx context.Context) error {
	for _, migration := range s.dialect.Migrations() {
		version, err := s.ensureMigration(ctx, migration)
		switch {
		case migration.Optional && s.classify(err) == ClassPermanent:
		case err != nil:
			return err
		case version != supportedVersion:
			return fmt.Errorf("%w: schema version is %d, and this program supports only %d; upgrade idem",
				driver.ErrPermanent, version, supportedVersion)
		}
	}
	return nil
}

// ensureMigration applies migration unless it has been applied, and returns its recorded version. If several
// processes apply it concurrently, one commits; the others fail, and then read the version.
func (s *Store) ensureMigration(ctx context.Context, migration Migration) (version int, err error) {
	err = QueryRow(ctx, s.pool, migration.VersionQuery, &version)
	if err == nil || s.classify(err).isRetried() {
		return version, err
	}
	applyErr := s.applyMigration(ctx, migration)
	if err := QueryRow(ctx, s.pool, migration.VersionQuery, &version); err != nil {
		if s.dialect.FindHint(err) != "" { // applyErr is only a consequence, and would hide the cause
			return 0, err
		}
		return 0, errors.Join(applyErr, err)
	}
	return version, nil
}

func (s *Store) applyMigration(ctx context.Context, migration Migration) error {
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	if err := conn.Begin(ctx); err != nil {
		return err
	}
	defer conn.Rollback(ctx) //nolint:errcheck // it fails after Commit, and adds nothing to another error
	if _, err := conn.Exec(ctx, migration.Statements); err != nil {
		return err
	}
	return conn.Commit(ctx)
}
