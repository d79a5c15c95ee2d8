//go:build unix

package sql_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

const outboxWorkerEnv = "IDEM_TEST_OUTBOX_WORKER"

type outboxWorkerConfig struct {
	Database database
	Lease    time.Duration
}

// An outbox worker is a child process of this test binary. It prints "started", and then the input of each
// operation that it runs. The operation "block" never returns.
func init() {
	var config outboxWorkerConfig
	if json.Unmarshal([]byte(os.Getenv(outboxWorkerEnv)), &config) != nil {
		return
	}
	go func() { // the parent has exited
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	c := config.Database.connectWorker(config.Lease)
	fmt.Println("started")
	panicOnError(c.newOutbox(func(input string) {
		fmt.Println(input)
		if input == "block" {
			select {}
		}
	}).Run(context.Background()))
}

// startOutboxWorkers returns the processes, and a function that reads their next line. They share one pipe, so the
// lines are in the order in which they were printed.
func startOutboxWorkers(
	t *testing.T, config outboxWorkerConfig, workerCount int,
) (workers []*exec.Cmd, readLine func() string) {
	reader, writer, err := os.Pipe()
	assert.NoError(t, err)
	defer writer.Close()
	t.Cleanup(func() { reader.Close() })
	lines := bufio.NewScanner(reader)
	readLine = func() string {
		assert.NoError(t, reader.SetReadDeadline(time.Now().Add(time.Minute)))
		if !lines.Scan() {
			t.Fatalf("the workers printed no line: %v", lines.Err())
		}
		return lines.Text()
	}
	for range workerCount {
		worker := exec.CommandContext(t.Context(), os.Args[0])
		worker.Env = append(os.Environ(), outboxWorkerEnv+"="+string(assert.Must(json.Marshal(config))))
		worker.Stdout = writer
		worker.Stderr = os.Stderr
		assert.Must(worker.StdinPipe())
		assert.NoError(t, worker.Start())
		t.Cleanup(func() { _ = worker.Wait() })
		workers = append(workers, worker)
	}
	for range workerCount {
		assert.Equal(t, readLine(), "started")
	}
	return workers, readLine
}

func TestWorkerProcessesRunEachOperationOnceInOrder(t *testing.T) {
	forEachSetup(t, []setup{pgx, nativePgx, mattnWAL}, func(t *testing.T, d database) {
		c := d.withoutNative().openClient(t) // so idempgx workers share their table with a sqlstore producer
		o := c.newProducer()
		_, readLine := startOutboxWorkers(t, outboxWorkerConfig{d, time.Minute}, 3)

		const orderingKeyCount = 4
		roundCount := selectSize(20, 500)
		expected := make(map[string][]string)
		for round := range roundCount {
			inputs := make(map[idem.Key]string)
			tx := c.beginTx(t)
			for _, orderingKey := range buildInputs("key", orderingKeyCount) {
				input := fmt.Sprint(orderingKey, "/", round)
				expected[orderingKey] = append(expected[orderingKey], input)
				inputs[c.Key(input)] = input
				assert.NoError(t, o.enqueueInTx(t, tx, input))
			}
			if round%2 == 0 {
				assert.NoError(t, tx.Commit())
				continue
			}
			assert.NoError(t, o.enqueueInTx(t, tx, fmt.Sprint("key0/rolled back ", round)))
			assert.NoError(t, tx.Rollback())
			assert.NoError(t, o.EnqueueAll(t.Context(), maps.All(inputs)))
		}

		actual := make(map[string][]string)
		for range roundCount * orderingKeyCount {
			input := readLine()
			orderingKey, _, _ := strings.Cut(input, "/")
			actual[orderingKey] = append(actual[orderingKey], input)
		}
		assert.DeepEqual(t, actual, expected)
		assert.WaitUntil(t, func() bool { return c.countRows() == roundCount*orderingKeyCount })
		assert.NoError(t, o.Enqueue(t.Context(), c.Key("last"), "last"))
		assert.Equal(t, readLine(), "last")
	})
}

// This test is not parallel, because it measures durations.
func TestIdleWorkerWritesNothingAndStartsWithinOneSecond(t *testing.T) {
	for _, s := range []setup{pgx, mattnWAL} {
		d := s.createDatabase(t)
		c := d.openClient(t).createEffectsTable()
		_, readLine := startOutboxWorkers(t, outboxWorkerConfig{d, 100 * time.Millisecond}, 1)
		countWrites := c.startWriteCounter(t, d)
		time.Sleep(1500 * time.Millisecond) // longer than the intervals of polls, renewals and sweeps
		assert.Equal(t, countWrites(), 0)

		tx := c.beginTx(t)
		assert.NoError(t, c.newProducer().enqueueInTx(t, tx, "a/1"))
		assert.NoError(t, tx.Commit())
		committedAt := time.Now()
		assert.Equal(t, readLine(), "a/1")
		delay := time.Since(committedAt)
		t.Logf("%s: started after %v", s.name, delay)
		if delay > time.Second {
			t.Errorf("%s: the operation started after %v, expected at most 1s", s.name, delay)
		}
		assert.Equal(t, countWrites() > 0, true)
	}
}

// startWriteCounter returns a function that is positive if the store has written since.
func (c client) startWriteCounter(t *testing.T, d database) (countWrites func() int) {
	if d.isPostgres() {
		assert.Must(c.pool.Exec(`CREATE FUNCTION log_write() RETURNS trigger LANGUAGE plpgsql
			AS $$ BEGIN INSERT INTO effects VALUES ('write'); RETURN NULL; END $$;
			CREATE TRIGGER log_write AFTER INSERT OR UPDATE OR DELETE ON idem_keys EXECUTE FUNCTION log_write()`))
		return func() int { return c.countEffects("write") }
	}
	conn := assert.Must(d.openPool(t).Conn(t.Context()))
	t.Cleanup(func() { conn.Close() })
	readDataVersion := func() (version int) {
		panicOnError(conn.QueryRowContext(t.Context(), `PRAGMA data_version`).Scan(&version))
		return version
	}
	baseline := readDataVersion()
	return func() int { return readDataVersion() - baseline }
}

// startBlockedWorker returns a process that is inside the handler of key "block".
func (c client) startBlockedWorker(t *testing.T, config outboxWorkerConfig) *exec.Cmd {
	workers, readLine := startOutboxWorkers(t, config, 1)
	assert.NoError(t, c.newProducer().Enqueue(t.Context(), c.Key("block"), "block"))
	assert.Equal(t, readLine(), "block")
	return workers[0]
}

func TestSQLiteClaimLapsesWhenItsProcessDies(t *testing.T) {
	forEachSetup(t, []setup{modernc, mattnWAL}, func(t *testing.T, d database) {
		c := d.openClient(t)
		worker := c.startBlockedWorker(t, outboxWorkerConfig{d, time.Hour})
		assert.Equal(t, assert.Must(c.Key("block").Lookup(t.Context())).State, idem.Running)
		assert.NoError(t, worker.Process.Kill())
		_ = worker.Wait() // reports the signal

		record := assert.Must(c.Key("block").Lookup(t.Context()))
		assert.Equal(t, record.State, idem.InDoubt)
		assert.NoError(t, idem.Resolve(t.Context(), record, "operator", nil))
	})
}

func TestSQLiteClaimIsHeldWhileItsProcessIsStopped(t *testing.T) {
	forEachSetup(t, []setup{moderncWAL, mattnWAL}, func(t *testing.T, d database) {
		c := d.openClient(t)
		worker := c.startBlockedWorker(t, outboxWorkerConfig{d, time.Hour})
		assert.NoError(t, worker.Process.Signal(syscall.SIGSTOP))
		c.expireLeases()
		_, err := idem.Do(t.Context(), c.Key("block"), "block", returnFirst, idem.MaxWait(200*time.Millisecond))
		assert.ErrorIs(t, err, idem.ErrInProgress)
	})
}
