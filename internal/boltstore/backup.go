package boltstore

import (
	"cmp"
	"context"
	"fmt"
	"io"

	bolt "go.etcd.io/bbolt"
)

// Backup implements [driver.BackupStore]. It copies the whole file.
func (s *Store) Backup(ctx context.Context, w io.Writer) error {
	s.backupCount.Add(1)
	defer s.backupCount.Add(-1)
	err := s.loadFatalError()
	if err == nil {
		err = s.db.View(func(tx *bolt.Tx) error {
			_, err := tx.WriteTo(contextWriter{ctx, w})
			return err
		})
	}
	if err != nil {
		return fmt.Errorf("the backup is incomplete: %w", cmp.Or(ctx.Err(), err))
	}
	return nil
}

// A contextWriter fails once its context has ended.
type contextWriter struct {
	ctx    context.Context
	writer io.Writer
}

func (w contextWriter) Write(data []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	return w.writer.Write(data)
}
