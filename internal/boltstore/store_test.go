package boltstore

import (
	"errors"
	"testing"
	"testing/synctest"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/testsupport/assert"
)

// The commit is visible, as during its last sync, and the test decides when it finishes.
func TestReadersWaitUntilVisibleCommitIsDurable(t *testing.T) {
	for _, commitErr := range []error{nil, errors.New("sync failed")} {
		synctest.Test(t, func(t *testing.T) {
			s := openTestFile(t, newTempPath(t)).Store
			var write *transaction
			assert.NoError(t, s.db.Update(func(tx *bolt.Tx) error {
				write = s.newTransaction(tx)
				return write.prepareCommit(func(t *transaction) error {
					return t.replaceEntry(assert.Must(t.findEntry("k")), driver.Entry{Key: "k", Version: 1})
				})
			}))
			assert.Must(s.Get(t.Context(), "other"))
			readErrs := make(chan error, 2)
			go func() {
				_, err := s.Get(t.Context(), "k")
				readErrs <- err
			}()
			go func() {
				_, _, err := s.List(t.Context(), driver.Query{})
				readErrs <- err
			}()
			synctest.Wait()
			assert.Equal(t, len(readErrs), 0)
			err := s.finishCommit(write, commitErr)
			assert.Equal(t, errors.Is(err, driver.ErrPermanent), commitErr != nil)
			for range 2 {
				assert.ErrorIs(t, <-readErrs, commitErr)
			}
		})
	}
}
