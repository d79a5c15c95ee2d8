// Package formats tests that this version opens and replays what earlier ones stored.
//
// Each directory of testdata has samples from each store: of direct calls, of an outbox, or of both. When
// a format changes, add a directory and keep the others:
//
//	go test ./integration/durability/formats -write NAME
package formats

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	bolt "go.etcd.io/bbolt"
	_ "modernc.org/sqlite"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/boltstore"
	"github.com/idem/idem/internal/encoding/record"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/internal/testsupport/pgtest"
	"github.com/idem/idem/sqlstore"
)

var outputDirectory = flag.String("write", "", "first write new samples to this `directory` of testdata")

// forEachSample calls replay with every stored sample of this name. If the -write flag is set, it
// first stores the sample that create returns.
func forEachSample(t *testing.T, name string, create func() []byte, replay func(t *testing.T, sample []byte)) {
	name += ".gz"
	if *outputDirectory != "" {
		writeGzipFile(t, filepath.Join("testdata", *outputDirectory, name), create())
	}
	paths := assert.Must(filepath.Glob(filepath.Join("testdata", "*", name)))
	if len(paths) == 0 {
		t.Fatalf("no directory of testdata has a sample named %s", name)
	}
	for _, path := range paths {
		t.Run(filepath.Base(filepath.Dir(path)), func(t *testing.T) {
			compressed := readFile(t, path)
			reader, err := gzip.NewReader(bytes.NewReader(compressed))
			assert.NoError(t, err)
			sample, err := io.ReadAll(reader)
			assert.NoError(t, err)
			replay(t, sample)
		})
	}
}

func writeGzipFile(t *testing.T, path string, content []byte) {
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, err := writer.Write(content)
	assert.NoError(t, errors.Join(err, writer.Close()))
	assert.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	assert.NoError(t, os.WriteFile(path, compressed.Bytes(), 0o644))
}

func readFile(t *testing.T, path string) []byte {
	content, err := os.ReadFile(path)
	assert.NoError(t, err)
	return content
}

func newTempPath(t *testing.T) string { return filepath.Join(t.TempDir(), "idem.db") }

func writeTempFile(t *testing.T, content []byte) (path string) {
	path = newTempPath(t)
	assert.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

const sampleOwner = "example pid 1"

// A sampleWriterStore replaces the host name in each record with sampleOwner, and can fail one Swap.
type sampleWriterStore struct {
	idem.Store
	failNextSwap bool
}

func (s *sampleWriterStore) Unwrap() driver.Store { return s.Store }

func (s *sampleWriterStore) Swap(ctx context.Context, writes ...driver.Write) error {
	if s.failNextSwap {
		s.failNextSwap = false
		return fmt.Errorf("%w: simulated crash", driver.ErrPermanent)
	}
	for i, write := range writes {
		var decoded record.Record
		if decoded.Decode(write.Data) == nil && decoded.Owner != "" {
			decoded.Owner = sampleOwner
			writes[i].Data = decoded.Encode()
		}
	}
	return s.Store.Swap(ctx, writes...)
}

func writeSample(t *testing.T, store idem.Store, bulkCount int) {
	writer := &sampleWriterStore{Store: store}
	db := idem.New(writer)
	run := sampleRun{T: t, db: db, isWriting: true, failNextSwap: func() { writer.failNextSwap = true }}
	run.checkAll(bulkCount)
	assert.NoError(t, db.Close())
}

func replaySample(t *testing.T, db *idem.DB, bulkCount int) {
	sampleRun{T: t, db: db}.checkAll(bulkCount)
	assert.NoError(t, db.Close())
}

func TestBoltSamplesReplay(t *testing.T) {
	const bulkCount = 400 // enough to put keys in the index, in the journal and in the header
	forEachSample(t, "bbolt.db", func() []byte {
		path := newTempPath(t)
		file, err := boltstore.Open(path, boltstore.Create, 0)
		assert.NoError(t, err)
		writeSample(t, file.Store, bulkCount)
		assert.NoError(t, file.Close())
		return readFile(t, path)
	}, func(t *testing.T, sample []byte) {
		path := writeTempFile(t, sample)
		file, err := bolt.Open(path, 0, &bolt.Options{ReadOnly: true})
		assert.NoError(t, err)
		assert.NoError(t, errors.Join(file.View(checkNoBucketIsEmpty), file.Close()))
		_, err = boltstore.Check(path, 0, boltstore.CheckCallbacks{})
		assert.NoError(t, err)
		db, err := idem.Open(path)
		assert.NoError(t, err)
		replaySample(t, db, bulkCount)
	})
}

func checkNoBucketIsEmpty(tx *bolt.Tx) error {
	return tx.ForEach(func(name []byte, bucket *bolt.Bucket) error {
		if key, _ := bucket.Cursor().First(); key == nil {
			return fmt.Errorf("bucket %s of the sample is empty", name)
		}
		return nil
	})
}

// expireLeasesQuery makes the lease of the orphaned claim lapse, whatever the clock reads.
const expireLeasesQuery = "UPDATE idem_keys SET lease = 1 WHERE lease <> 0"

func openSQLite(t *testing.T, path string) (*sql.DB, *sqlstore.Store) {
	pool, err := sql.Open("sqlite", path)
	assert.NoError(t, err)
	store, err := sqlstore.SQLite(t.Context(), pool)
	assert.NoError(t, err)
	return pool, store
}

// A sqlSample writes and replays one kind of sample on a SQL store.
type sqlSample struct {
	write  func(t *testing.T, store idem.Store, pool *sql.DB)
	replay func(t *testing.T, store idem.Store)
}

// sqlSamples is keyed by the prefix of the file names.
var sqlSamples = map[string]sqlSample{
	"": {
		write:  func(t *testing.T, store idem.Store, _ *sql.DB) { writeSample(t, store, 0) },
		replay: func(t *testing.T, store idem.Store) { replaySample(t, idem.New(store), 0) },
	},
	outboxSamplePrefix: {write: writeSQLOutboxSample, replay: replayOutboxSample},
}

// forEachSQLSample runs test in a subtest for each kind of sample, whose file name ends with suffix.
func forEachSQLSample(t *testing.T, suffix string, test func(t *testing.T, name string, kind sqlSample)) {
	for prefix, kind := range sqlSamples {
		t.Run(prefix+suffix, func(t *testing.T) { test(t, prefix+suffix, kind) })
	}
}

func TestSQLiteSamplesReplay(t *testing.T) {
	forEachSQLSample(t, "sqlite.db", func(t *testing.T, name string, kind sqlSample) {
		forEachSample(t, name, func() []byte {
			path := newTempPath(t)
			pool, store := openSQLite(t, path)
			kind.write(t, store, pool)
			_, err := pool.Exec(expireLeasesQuery)
			assert.NoError(t, errors.Join(err, pool.Close()))
			return readFile(t, path)
		}, func(t *testing.T, sample []byte) {
			pool, store := openSQLite(t, writeTempFile(t, sample))
			defer pool.Close()
			kind.replay(t, store)
		})
	})
}

// openPostgres runs script in a new schema, and opens the store in that schema.
func openPostgres(t *testing.T, url, script string) (pool *sql.DB, store *sqlstore.Store, dropSchema func()) {
	config, err := pgx.ParseConfig(url)
	assert.NoError(t, err)
	schema := "sample_" + strings.ToLower(rand.Text())
	config.RuntimeParams["search_path"] = schema
	pool = stdlib.OpenDB(*config)
	_, err = pool.Exec("CREATE SCHEMA " + schema + ";\n" + script)
	assert.NoError(t, err)
	store, err = sqlstore.Postgres(t.Context(), pool)
	assert.NoError(t, err)
	return pool, store, func() {
		_, err := pool.Exec("DROP SCHEMA " + schema + " CASCADE")
		assert.NoError(t, errors.Join(err, pool.Close()))
	}
}

// dumpRowsQuery returns an INSERT statement for each row.
const dumpRowsQuery = `
	SELECT string_agg(format('INSERT INTO idem_keys SELECT (%L::idem_keys).*;', k), E'\n' ORDER BY key)
	FROM idem_keys k`

func TestPostgresSamplesReplay(t *testing.T) {
	server, err := pgtest.Get()
	if errors.Is(err, pgtest.ErrMissing) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	assert.NoError(t, err)
	defer server.Close()

	forEachSQLSample(t, "postgres.sql", func(t *testing.T, name string, kind sqlSample) {
		forEachSample(t, name, func() []byte {
			schemaScript, err := sqlstore.PostgresSchema()
			assert.NoError(t, err)
			pool, store, dropSchema := openPostgres(t, server.URL, schemaScript)
			defer dropSchema()
			kind.write(t, store, pool)
			_, err = pool.Exec(expireLeasesQuery)
			assert.NoError(t, err)
			var inserts string
			assert.NoError(t, pool.QueryRow(dumpRowsQuery).Scan(&inserts))
			return []byte(schemaScript + "\n" + inserts + "\n")
		}, func(t *testing.T, sample []byte) {
			_, store, dropSchema := openPostgres(t, server.URL, string(sample))
			defer dropSchema()
			kind.replay(t, store)
		})
	})
}
