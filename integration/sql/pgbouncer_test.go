package sql_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/internal/testsupport/pgtest"
)

// startPgBouncer starts a pooler in transaction mode for a new database, and returns its URL.
func startPgBouncer(t *testing.T) (address string) {
	program, err := exec.LookPath("pgbouncer")
	if err != nil && os.Getenv("CI") == "" || os.Getenv(pgtest.Env) != "" {
		t.Skip("this test needs pgbouncer on PATH, and a server of its own")
	}
	panicOnError(err)
	var minorVersion int
	assert.Must(fmt.Sscanf(string(assert.Must(exec.Command(program, "-V").Output())), "PgBouncer 1.%d", &minorVersion))
	preparedSetting := ""
	if minorVersion >= 21 { // earlier versions support neither prepared statements nor this setting
		preparedSetting = "max_prepared_statements = 0"
	}
	u := assert.Must(url.Parse(pgx.createDatabase(t).Address))
	listener := assert.Must(net.Listen("tcp", "127.0.0.1:0"))
	panicOnError(listener.Close())
	dir := assert.Must(os.MkdirTemp("", "pgbouncer")) // unlike t.TempDir, it can be made readable by another user
	t.Cleanup(func() { panicOnError(os.RemoveAll(dir)) })
	panicOnError(os.Chmod(dir, 0o755))
	panicOnError(os.WriteFile(filepath.Join(dir, "ini"), fmt.Appendf(nil, `[databases]
app = host=127.0.0.1 port=%s dbname=postgres user=idem connect_query='SET search_path = %s'
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
ignore_startup_parameters = extra_float_digits
%s
`, u.Port(), u.Query().Get("search_path"), listener.Addr().(*net.TCPAddr).Port, preparedSetting), 0o644))
	pgbouncer := exec.CommandContext(t.Context(), program, filepath.Join(dir, "ini"))
	if os.Geteuid() == 0 {
		pgbouncer.Args = append(pgbouncer.Args, "-u", "nobody")
	}
	panicOnError(pgbouncer.Start())
	t.Cleanup(func() { _ = pgbouncer.Wait() })

	address = fmt.Sprintf("postgres://idem@%s/app?sslmode=disable", listener.Addr())
	pool := database{"pgx", address}.openPool(t)
	assert.WaitUntil(t, func() bool { return pool.Ping() == nil })
	return address
}

func TestStoreWorksBehindPgBouncerInTransactionMode(t *testing.T) {
	t.Parallel()
	// Each driver needs these parameters behind such a pooler, with or without idem.
	address := startPgBouncer(t) + "&"
	databases := []database{
		{"pgx", address + "default_query_exec_mode=exec"},
		{"pgx", address + "default_query_exec_mode=simple_protocol"},
		{"postgres", address + "binary_parameters=yes"},
		{nativeDriver, address + "default_query_exec_mode=exec"},
		{nativeDriver, address + "default_query_exec_mode=simple_protocol"},
	}
	databases[0].openClient(t).createEffectsTable()
	var wg sync.WaitGroup
	for _, d := range databases {
		c := d.openClient(t)
		for i := range 30 {
			wg.Go(func() {
				if actual, err := c.do(t, fmt.Sprint("\x00\xff'", i), "first"); actual != "first" || err != nil {
					t.Errorf("%s: got %q, %v", d.Address, actual, err)
				}
				if err := c.doTx(t, fmt.Sprint(i), nil); err != nil || c.countEffects(fmt.Sprint(i)) != 1 {
					t.Errorf("%s: DoTx returned %v", d.Address, err)
				}
			})
		}
		wg.Go(func() {
			for _, err := range c.db.List(context.Background()) {
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
}

func TestErrorBehindPgBouncerNamesSettingToChange(t *testing.T) {
	t.Parallel()
	for driverName, setting := range map[string]string{
		"pgx":        "default_query_exec_mode=exec",
		nativeDriver: "default_query_exec_mode=exec",
		"postgres":   "binary_parameters=yes",
	} {
		t.Run(driverName, func(t *testing.T) {
			d := database{driverName, startPgBouncer(t)}
			d.withParams(setting).openClient(t)
			failures := make(chan error, 8)
			deadline := time.Now().Add(time.Minute) // with lib/pq, a failure depends on timing
			isDone := func() bool { return len(failures) > 0 || time.Now().After(deadline) }
			var wg sync.WaitGroup
			for range cap(failures) {
				wg.Go(func() {
					if err := d.callUntilFailure(t, isDone); err != nil {
						failures <- err
					}
				})
			}
			wg.Wait()
			close(failures)
			assert.Equal(t, len(failures) > 0, true)
			for err := range failures {
				assert.ErrorContains(t, err, setting)
			}
		})
	}
}

// callUntilFailure opens a store, makes lookups until isDone returns true, and returns the first failure.
func (d database) callUntilFailure(t *testing.T, isDone func() bool) error {
	pool := d.openPool(t)
	store, closePool, err := d.connectStore(pool)
	if err != nil {
		return err
	}
	t.Cleanup(closePool)
	c := newClient(t, pool, store)
	for !isDone() {
		_, _ = pool.Exec(`SELECT 1`) // discards the unnamed statement of a server connection; its own result is unused
		if _, err := c.Key("absent").Lookup(t.Context()); !errors.Is(err, idem.ErrNotFound) {
			return err
		}
	}
	return nil
}
