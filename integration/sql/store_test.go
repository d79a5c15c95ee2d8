package sql_test

import (
	"bytes"
	"context"
	"database/sql"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/sqlstore"
)

func TestConcurrentOpensCreateSchemaOnce(t *testing.T) {
	forEachSetup(t, allSetups, func(t *testing.T, d database) {
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				if _, err := d.tryOpenStore(d.openPool(t)); err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		d.openClient(t).assertResult(t, "k", "new")
	})
}

func TestOpenValidatesSchemaAndOptions(t *testing.T) {
	forEachSetup(t, driverSetups, func(t *testing.T, d database) {
		pool := d.openPool(t)
		schema := sqlstore.SQLiteSchema
		name := "Order"
		if d.isPostgres() {
			panicOnError(pool.QueryRow(`SELECT current_schema() || '.Order'`).Scan(&name))
			schema = sqlstore.PostgresSchema
		}
		assert.Must(pool.Exec(assert.Must(schema(sqlstore.Table(name)))))
		assert.Must(d.openClient(t, sqlstore.Table(name)).do(t, "k", "first"))
		d.openClient(t, sqlstore.Table("Order")).assertResult(t, "k", "first")
		d.openClient(t).assertResult(t, "k", "new")

		assert.Must(pool.Exec(`UPDATE "Order_schema" SET version = 2; CREATE TABLE taken (id integer)`))
		for table, expected := range map[string]string{name: "upgrade idem", "taken": "already exists"} {
			_, err := d.tryOpenStore(pool, sqlstore.Table(table))
			assert.ErrorContains(t, err, expected)
		}
		for _, invalid := range []sqlstore.Option{
			sqlstore.Table(""), sqlstore.Table(`x"; DROP TABLE taken; --`), sqlstore.Table("x\n"),
			sqlstore.Table("$$"), sqlstore.Table(strings.Repeat("x", 51)), sqlstore.Lease(0),
		} {
			_, err := d.tryOpenStore(pool, invalid)
			assert.ErrorIs(t, err, idem.ErrInvalid)
		}
	})
}

// A table name must not be confused with an identifier that a statement uses for something else.
func TestTableNameMayEqualAnyIdentifierOfSchema(t *testing.T) {
	schema := assert.Must(sqlstore.PostgresSchema())
	code := regexp.MustCompile(`--.*|\b(pg_|idem_keys)\w*`).ReplaceAllString(schema, "")
	words := append(regexp.MustCompile(`\b[a-z_]+\b`).FindAllString(code, -1), "excluded", "found", "new", "old")
	slices.Sort(words)
	words = slices.Compact(words)
	forEachSetup(t, []setup{pgx, mattnWAL}, func(t *testing.T, d database) {
		pool := d.openPool(t)
		pool.SetMaxOpenConns(1) // connecting takes longer than the rest
		client{pool: pool}.createEffectsTable()
		for _, word := range words {
			t.Run(word, func(t *testing.T) {
				c := newClient(t, pool, assert.Must(d.tryOpenStore(pool, sqlstore.Table(word))))
				callSeriallyAndConcurrently(func(key string) {
					if _, err := c.do(t, key, "first"); err != nil {
						t.Error(err)
					}
				})
				assert.NoError(t, c.doTx(t, "tx", nil))
				c.assertResult(t, "tx", "first")
				c.Scope = c.db.Scope("brief", time.Millisecond)
				assert.Must(c.do(t, "expired", "first"))
				c.waitUntilExpired(t, "expired")
				c.assertResult(t, "expired", "new")
			})
		}
	})
}

func TestSQLiteRejectsDatabaseThatIsNotDurable(t *testing.T) {
	for _, d := range []database{
		{"sqlite", ":memory:"}, {"sqlite3", ":memory:"}, {"sqlite", ""},
		{"sqlite3", "file:x?mode=memory&cache=shared"},
		mattn.createDatabase(t).withParams("_journal_mode=off"),
		mattnWAL.createDatabase(t).withParams("_synchronous=off"),
		moderncWAL.createDatabase(t).withParams("_pragma=synchronous(off)"),
	} {
		_, err := d.tryOpenStore(d.openPool(t))
		assert.ErrorIs(t, err, idem.ErrInvalid)
	}
}

// A trigger records the setting under which each write commits.
func TestCommitsAreSyncedRegardlessOfPoolSettings(t *testing.T) {
	forEachSetup(t, []setup{
		{"postgres", "pgx", "synchronous_commit=off"},
		{"postgres local", "pgx", "synchronous_commit=local"},
		{"sqlite", "sqlite", "_pragma=synchronous(off)"},
		{"sqlite wal", "sqlite", "_pragma=synchronous(normal)&_pragma=journal_mode(wal)"},
	}, func(t *testing.T, d database) {
		c := d.openClient(t).createEffectsTable()
		c.pool.SetMaxOpenConns(1)
		setting, expected := `SELECT synchronous FROM pragma_synchronous`, "3"
		if d.isPostgres() {
			setting, expected = `SELECT current_setting('synchronous_commit')`, "on"
		} else if strings.Contains(d.Address, "wal") {
			expected = "2"
		}
		var before, after string
		panicOnError(c.pool.QueryRow(setting).Scan(&before))
		insertSetting := `INSERT INTO effects ` + setting
		if d.isPostgres() {
			c.execAtCommit("UPDATE", insertSetting)
		} else {
			assert.Must(c.pool.Exec(`CREATE TRIGGER log AFTER UPDATE ON idem_keys BEGIN ` + insertSetting + `; END`))
		}
		c.assertResult(t, "k", "new")
		assert.NoError(t, c.doTx(t, "tx", nil))
		assert.Equal(t, c.countEffects(expected), 2)
		panicOnError(c.pool.QueryRow(setting).Scan(&after))
		assert.Equal(t, after, before)
	})
}

func TestReplayIsOneRead(t *testing.T) {
	forEachSetup(t, []setup{pgx}, func(t *testing.T, d database) {
		d.openClient(t).assertResult(t, "k", "new")
		readOnly, p := d.withParams("default_transaction_read_only=on").startProxy(t)
		c := readOnly.openClient(t)
		c.assertResult(t, "k", "new")
		before := p.requestCount.Load()
		for range 20 {
			c.assertResult(t, "k", "new")
		}
		if n := p.requestCount.Load() - before; n > 22 { // the driver pings after a pause
			t.Errorf("20 replays made %d requests", n)
		}
	})
}

func TestLargeResultsAreReplayedAndListed(t *testing.T) {
	forEachSetup(t, addNativePgx(driverSetups), func(t *testing.T, d database) {
		c := d.openClient(t)
		large := bytes.Repeat([]byte("\x00\xff'\\"), selectSize(5<<20, 64<<20)/4)
		returnLarge := func(context.Context) ([]byte, error) { return large, nil }
		fail := func(context.Context) ([]byte, error) { return nil, errInjected }
		for _, key := range []string{"a", "b", "c"} {
			assert.Must(idem.Do(t.Context(), c.Key(key), nil, returnLarge))
		}
		actual := assert.Must(idem.Do(t.Context(), c.Key("a"), nil, fail))
		assert.Equal(t, bytes.Equal(actual, large), true)
		listedCount := 0
		for record, err := range c.List(t.Context()) {
			assert.NoError(t, err)
			assert.Equal(t, bytes.Equal(record.Result, large), true)
			listedCount++
		}
		assert.Equal(t, listedCount, 3)
	})
}

// This test is not parallel, because it inspects every goroutine.
func TestCloseLeavesNoGoroutine(t *testing.T) {
	for _, s := range []setup{pq, modernc} {
		d := s.createDatabase(t)
		d.disableClaimLocks()
		owner := d.openClient(t, sqlstore.Lease(4*time.Millisecond)).createEffectsTable()
		other := d.openClient(t)
		call, held := owner.startBlockedDo(t, "renewed"), other.startBlockedDo(t, "polled")
		_, err := owner.do(t, "polled", "second", idem.MaxWait(100*time.Millisecond))
		assert.ErrorIs(t, err, idem.ErrInProgress)
		assert.NoError(t, owner.doTx(t, "tx", nil))
		for _, err := range []error{call.finish(), held.finish(), owner.db.Close(), other.db.Close()} {
			assert.NoError(t, err)
		}
		assert.Equal(t, owner.pool.Stats().InUse, 0)
		assert.WaitUntil(t, func() bool { // the last goroutine may still be returning
			stacks := make([]byte, 8<<20)
			stacks = stacks[:runtime.Stack(stacks, true)]
			return !regexp.MustCompile(`idem/(sqlstore|internal/sqlcore|internal/batch)\b`).Match(stacks)
		})
	}
}

func TestSQLiteWorksInSynctestBubble(t *testing.T) {
	d := moderncWAL.createDatabase(t)
	synctest.Test(t, func(t *testing.T) {
		c := d.openClient(t)
		c.Scope = c.db.Scope("s", time.Hour)
		call := c.startBlockedDo(t, "k")
		time.Sleep(time.Minute)
		assert.NoError(t, call.finish())
		c.assertResult(t, "k", "first")
		time.Sleep(2 * time.Hour)
		c.assertResult(t, "k", "new")
	})
}

func TestDoTxRejectsKeyOfMemoryStore(t *testing.T) {
	key := idem.New(idem.NewMemoryStore()).Scope("s", time.Hour).Key("k")
	_, err := sqlstore.DoTx(t.Context(), key, nil, func(context.Context, *sql.Tx) (int, error) { return 0, nil })
	assert.ErrorIs(t, err, idem.ErrInvalid)
}
