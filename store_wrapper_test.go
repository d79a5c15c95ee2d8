package idem_test

import (
	"bytes"
	"context"
	"path/filepath"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/testsupport/assert"
)

// readCountingStore is a wrapper of the kind that records metrics.
type readCountingStore struct {
	idem.Store
	readCount int
}

func (s *readCountingStore) Unwrap() idem.Store { return s.Store }

func (s *readCountingStore) Get(ctx context.Context, key string) (driver.Entry, error) {
	s.readCount++
	return s.Store.Get(ctx, key)
}

func TestStoreWrapperKeepsDoTxAndBackup(t *testing.T) {
	file := assert.Must(bolt.Open(filepath.Join(t.TempDir(), "app.db"), 0o600, nil))
	defer file.Close()
	inner := assert.Must(idem.NewBoltStore(file))
	wrapper := &readCountingStore{Store: inner}
	db := idem.New(wrapper)
	defer db.Close()

	key := db.Scope("s", time.Hour).Key("k")
	otherKey := idem.New(inner).Scope("s", time.Hour).Key("other")
	_, err := idem.DoTx(t.Context(), key, nil, func(ctx context.Context, tx *bolt.Tx) (bool, error) {
		_, err := otherKey.Lookup(ctx)
		assert.ErrorIs(t, err, idem.ErrInvalid) // the wrapper does not hide the deadlock
		return tx.Writable(), nil
	})
	assert.NoError(t, err)
	assert.Equal(t, wrapper.readCount, 1)

	var backup bytes.Buffer
	assert.NoError(t, db.Backup(t.Context(), &backup))
	assert.Equal(t, backup.Len() > 0, true)

	_, err = idem.DoTx(t.Context(), key, nil, func(context.Context, *bytes.Buffer) (bool, error) { return false, nil })
	assert.ErrorIs(t, err, idem.ErrInvalid)
	assert.ErrorContains(t, err, "*bytes.Buffer")
}
