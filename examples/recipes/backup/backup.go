// Package backup is a recipe for copying a live bbolt store to a file.
package backup

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/idem/idem"
)

// ToFile writes a backup of db to a temporary file, and then renames that file to path.
// If the backup fails, an existing file at path is unchanged.
func ToFile(ctx context.Context, db *idem.DB, path string) error {
	file, err := os.CreateTemp(filepath.Dir(path), "backup-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(db.Backup(ctx, file), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
