package boltstore

import (
	"fmt"
	"os"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestOpenAndAttachRejectCorruptBranchInLargeFile(t *testing.T) {
	for name, corrupt := range map[string]func(branch, freelist []byte){
		"cycle":       func(branch, _ []byte) { copy(branch[secondChildOffset:], branch[:8]) },
		"wrong count": func(branch, _ []byte) { branch[countOffset]-- },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, nil)
			f.edit(func(t *transaction) error {
				return assert.Must(t.tx.CreateBucket([]byte("padding"))).Put([]byte("k"), make([]byte, 2*smallFileSize))
			})
			f.editPages(corrupt)
			file, err := Open(f.path, Create, 0)
			if err == nil {
				file.Close()
			}
			assert.ErrorIs(t, err, driver.ErrCorrupt)
			f.withBolt(nil, func(db *bolt.DB) error {
				_, err := Attach(db)
				assert.ErrorIs(t, err, driver.ErrCorrupt)
				return nil
			})
		})
	}
}

func TestOpenTimeOfCachedFileStaysUnder100ms(t *testing.T) {
	keyCount := 20_000
	if os.Getenv("IDEM_FULL") != "" {
		keyCount = 1_000_000
	}
	path := newTempPath(t)
	file := openTestFile(t, path)
	writes := make([]driver.Write, 1000)
	for first := 0; first < keyCount; first += len(writes) {
		for i := range writes {
			writes[i] = newPut(fmt.Sprint("key", first+i), 1, driver.Never)
			writes[i].Data = make([]byte, 230)
		}
		assert.NoError(t, file.Swap(t.Context(), writes...))
	}
	fastest := time.Hour
	for range 5 {
		assert.NoError(t, file.Close())
		start := time.Now()
		file = openTestFile(t, path)
		fastest = min(fastest, time.Since(start))
	}
	t.Logf("Open of %d keys took %v", keyCount, fastest)
	assert.Equal(t, fastest < 100*time.Millisecond, true)
}
