package boltstore

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/encoding/keycodec"
	"github.com/idem/idem/internal/encoding/record"
	"github.com/idem/idem/internal/testsupport/assert"
)

// Offsets in a bbolt page.
const (
	countOffset        = 10
	overflowOffset     = 12
	firstElementOffset = 16
	firstChildOffset   = firstElementOffset + 8
	secondChildOffset  = firstChildOffset + 16
)

var nativeEndian = binary.NativeEndian

func newTempPath(t *testing.T) string { return filepath.Join(t.TempDir(), "idem.db") }

// openTestFile opens or creates path, and closes it when the test ends.
func openTestFile(t *testing.T, path string) *File {
	t.Helper()
	file, err := Open(path, Create, 0)
	assert.NoError(t, err)
	t.Cleanup(func() { file.Close() })
	return file
}

func newPut(key string, version driver.Version, expires int64) driver.Write {
	return driver.Write{Key: key, Version: version, Expires: expires, Op: driver.Put}
}

// listAll returns the readable entries by key, and the entries that have Err set.
func listAll(t *testing.T, s *Store, query driver.Query) (readable map[string]driver.Entry, unreadable []driver.Entry) {
	t.Helper()
	readable = make(map[string]driver.Entry)
	for {
		page, next, err := s.List(t.Context(), query)
		assert.NoError(t, err)
		for _, entry := range page {
			if entry.Err != nil {
				assert.ErrorIs(t, entry.Err, driver.ErrCorrupt)
				unreadable = append(unreadable, entry)
			} else {
				readable[entry.Key] = entry
			}
		}
		if next == "" {
			return readable, unreadable
		}
		query.Cursor = next
	}
}

// A fixture is a closed file with records of every kind, in all of the store's buckets.
type fixture struct {
	*testing.T
	path string
}

const fixtureRecordCount = 600

func formatFixtureKey(number int) string {
	return keycodec.Append("", "mail", fmt.Sprintf("user-%03d", number))
}

// newFixture pins every tenth record, and gives records 1, 101, 201 and so on a large result.
func newFixture(t *testing.T, options *bolt.Options) fixture {
	f := fixture{t, newTempPath(t)}
	f.withBolt(options, func(db *bolt.DB) error {
		store := assert.Must(Attach(db))
		defer store.Drain()
		var writes []driver.Write
		for number := range fixtureRecordCount {
			stored := record.Record{State: record.Done, Result: fmt.Appendf(nil, "result-%03d", number)}
			write := newPut(formatFixtureKey(number), driver.Version(number+1), driver.Never)
			if number%10 == 0 {
				write.Expires = driver.Pinned
			} else if number%100 == 1 {
				stored.Result = append(stored.Result, make([]byte, 2*largeDataSize)...)
			}
			write.Data = stored.Encode()
			writes = append(writes, write)
			if len(writes) == 50 {
				assert.NoError(t, store.Swap(t.Context(), writes...))
				writes = nil
			}
		}
		return nil
	})
	return f
}

func (f fixture) withBolt(options *bolt.Options, fn func(*bolt.DB) error) {
	f.Helper()
	db, err := bolt.Open(f.path, 0o600, options)
	assert.NoError(f, err)
	assert.NoError(f, errors.Join(fn(db), db.Close()))
}

func (f fixture) withView(fn func(*bolt.Tx) error) {
	f.Helper()
	f.withBolt(&bolt.Options{ReadOnly: true, PreLoadFreelist: true}, func(db *bolt.DB) error { return db.View(fn) })
}

func (f fixture) readFile() []byte { return assert.Must(os.ReadFile(f.path)) }

func (f fixture) writeFile(content []byte) { assert.NoError(f, os.WriteFile(f.path, content, 0o600)) }

func (f fixture) replaceText(old, replacement string) {
	f.writeFile(bytes.ReplaceAll(f.readFile(), []byte(old), []byte(replacement)))
}

// computeDigest hashes the contents of all buckets, after bbolt's own check has passed.
func (f fixture) computeDigest() string {
	f.Helper()
	hash := sha256.New()
	f.withView(func(tx *bolt.Tx) (err error) {
		for checkErr := range tx.Check() {
			err = errors.Join(err, checkErr)
		}
		dumpBucket(hash, tx.Cursor().Bucket(), false)
		return err
	})
	return string(hash.Sum(nil))
}

// dumpBucket omits the sequences of idem's buckets: Check covers the header's, and the others are unused.
func dumpBucket(w io.Writer, b *bolt.Bucket, isIdemBucket bool) {
	if !isIdemBucket {
		fmt.Fprint(w, b.Sequence())
	}
	_ = b.ForEach(func(key, value []byte) error {
		fmt.Fprintf(w, "%d %d %s%s", len(key), len(value), key, value)
		if nested := b.Bucket(key); nested != nil {
			fmt.Fprint(w, "{")
			dumpBucket(w, nested, isIdemBucket || bytes.HasPrefix(key, []byte("idem.")))
			fmt.Fprint(w, "}")
		}
		return nil
	})
}

// listDefects returns what Check reports, one line for each defect.
func (f fixture) listDefects() string {
	f.Helper()
	var lines strings.Builder
	_, err := Check(f.path, 0, CheckCallbacks{OnCorruption: func(detail string) { fmt.Fprintln(&lines, detail) }})
	if lines.Len() > 0 != errors.Is(err, driver.ErrCorrupt) || lines.Len() == 0 && err != nil {
		f.Fatalf("Check returned %v after reporting %q", err, &lines)
	}
	return lines.String()
}

// edit changes the file as a defective version of the store might, with correct checksums.
func (f fixture) edit(change func(*transaction) error) {
	f.withBolt(nil, func(db *bolt.DB) error {
		store := assert.Must(Attach(db))
		return db.Update(func(tx *bolt.Tx) error { return change(store.newTransaction(tx)) })
	})
}

// editPages passes change the file's bytes from the root page of datedBucket on, which is a branch, and
// from the freelist on.
func (f fixture) editPages(change func(branch, freelist []byte)) {
	content := f.readFile()
	f.withView(func(tx *bolt.Tx) error {
		pageSize := tx.DB().Info().PageSize
		freelistPage := 2
		for assert.Must(tx.Page(freelistPage)).Type != "freelist" {
			freelistPage++
		}
		change(content[int(tx.Bucket(bucketNames[datedBucket]).Root())*pageSize:], content[freelistPage*pageSize:])
		return nil
	})
	f.writeFile(content)
}
