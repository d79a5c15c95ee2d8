package idem_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
	"github.com/idem/idem/driver"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestBoltStore(t *testing.T) {
	open := func(t *testing.T) idem.Store { return assert.Must(idem.NewBoltStore(openBoltFile(t, newTempPath(t)))) }
	idemtest.TestStore(t, open)
	idemtest.TestOutboxStore(t, open)
	idemtest.TestTxWriter(t, func(t *testing.T) (idem.Store, idemtest.TxRunner[*bolt.Tx]) {
		file := openBoltFile(t, newTempPath(t))
		return assert.Must(idem.NewBoltStore(file)), file.Update
	})
}

// callKeys calls keyCount keys in a scope with a retention of one hour, and returns how often fn ran.
func callKeys(t *testing.T, db *idem.DB, scopeName string, keyCount int) (runCount int) {
	for i := range keyCount {
		key := db.Scope(scopeName, time.Hour).Key(fmt.Sprint(i))
		assert.Must(idem.Do(t.Context(), key, nil, func(context.Context) (int, error) {
			runCount++
			return i, nil
		}))
	}
	return runCount
}

// openAndCallKeys is callKeys in a DB that it opens and closes.
func openAndCallKeys(t *testing.T, path, scopeName string, keyCount int) (runCount int) {
	db := assert.Must(idem.Open(path))
	defer db.Close()
	return callKeys(t, db, scopeName, keyCount)
}

func TestOpenFindsKeyOfKilledProcessInDoubt(t *testing.T) {
	const childPathVariable = "IDEM_TEST_CHILD_PATH"
	if path := os.Getenv(childPathVariable); path != "" {
		key := assert.Must(idem.Open(path)).Scope("s", time.Hour).Key("k")
		assert.Must(idem.Do(t.Context(), key, nil, func(context.Context) (int, error) {
			fmt.Println("inside fn")
			return os.Stdin.Read(make([]byte, 1))
		}, idem.Note("the invoice")))
	}
	path := newTempPath(t)
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), childPathVariable+"="+path)
	defer assert.Must(child.StdinPipe()).Close()
	output := bufio.NewReader(assert.Must(child.StdoutPipe()))
	assert.NoError(t, child.Start())
	assert.Equal(t, assert.Must(output.ReadString('\n')), "inside fn\n")
	err := extractError(idem.Open(path, idem.LockWait(0)))
	assertErrorIs(t, err, idem.ErrLocked)
	assert.ErrorContains(t, err, "SQLite")
	assert.NoError(t, child.Process.Kill())
	_ = child.Wait()

	db := assert.Must(idem.Open(path))
	defer db.Close()
	_, err = idem.Do(t.Context(), db.Scope("s", time.Hour).Key("k"), nil, failIfCalled(t))
	assertErrorIs(t, err, idem.ErrInDoubt)
	record := collectRecords(t, db.List(t.Context(), idem.InDoubt))[0]
	assert.Equal(t, record.Note, "the invoice")
	assert.Equal(t, strings.HasSuffix(record.Owner, fmt.Sprint(" ", child.Process.Pid)), true)
}

func TestOpenWaitsForLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newTempPath(t)
		start := time.Now()
		first := assert.Must(idem.Open(path))
		assertErrorIs(t, extractError(idem.Open(path)), idem.ErrLocked)
		assert.Equal(t, time.Since(start), 5*time.Second)
		waitForSecond := startCall(func() (*idem.DB, error) { return idem.Open(path) })
		assert.NoError(t, first.Close())
		assert.NoError(t, assert.Must(waitForSecond()).Close())
	})
}

func TestOpenCreatesOnePrivateFile(t *testing.T) {
	afterCrash := newTempPath(t)
	assert.NoError(t, os.WriteFile(afterCrash+".creating", nil, 0o600))
	for _, path := range []string{afterCrash, filepath.Join(t.TempDir(), "a", "b", "idem.db")} {
		assert.NoError(t, assert.Must(idem.Open(path)).Close())
		assert.Equal(t, assert.Must(os.Stat(path)).Mode().Perm() == 0o600 || runtime.GOOS == "windows", true)
		assert.Equal(t, len(assert.Must(os.ReadDir(filepath.Dir(path)))), 1)
	}
}

func TestConcurrentOpensOfNewPathShareOneFile(t *testing.T) {
	for range 5 {
		path := newTempPath(t)
		runCounts := make([]int, 4)
		var openers sync.WaitGroup
		for i := range runCounts {
			openers.Go(func() { runCounts[i] = openAndCallKeys(t, path, "s", 1) })
		}
		openers.Wait()
		assert.Equal(t, runCounts[0]+runCounts[1]+runCounts[2]+runCounts[3], 1)
		assert.Equal(t, len(assert.Must(os.ReadDir(filepath.Dir(path)))), 1)
	}
}

func TestOpenCreatesTargetOfDanglingSymlink(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a symbolic link requires privileges")
	}
	link, target := newTempPath(t), newTempPath(t)
	assert.NoError(t, os.Symlink(target, link))
	assert.Equal(t, openAndCallKeys(t, link, "s", 1)+openAndCallKeys(t, target, "s", 1), 1)
}

func TestOpenRejectsCorruptFileWithoutChangingIt(t *testing.T) {
	path := newTempPath(t)
	openAndCallKeys(t, path, "s", 1)
	valid := assert.Must(os.ReadFile(path))
	flipBit := func(offset int) []byte {
		content := bytes.Clone(valid)
		content[offset] ^= 1
		return content
	}
	for name, content := range map[string][]byte{
		"empty":                          {},
		"text":                           []byte("hello\n"),
		"zeros":                          make([]byte, 16<<10),
		"SQLite":                         bytes.Repeat([]byte("SQLite format 3\x00"), 2000),
		"truncated in the first page":    valid[:100],
		"truncated after the meta pages": valid[:8192],
		"truncated later":                valid[:16<<10],
		"first meta page":                flipBit(64),
		"second meta page":               flipBit(4096 + 64),
		"bucket name":                    bytes.ReplaceAll(valid, []byte("idem.head"), []byte("idem.heae")),
	} {
		t.Run(name, func(t *testing.T) {
			assert.NoError(t, os.WriteFile(path, content, 0o600))
			err := extractError(idem.Open(path, idem.LockWait(0)))
			assertErrorIs(t, err, idem.ErrCorrupt)
			assert.Equal(t, strings.Count(fmt.Sprint(err), "idem: "), 1)
			assert.Equal(t, strings.Contains(fmt.Sprint(err), "remove the file"), name == "empty")
			assert.Equal(t, bytes.Equal(assert.Must(os.ReadFile(path)), content), true)
		})
	}
}

func TestCallsFailBeforeFnIfFileIsDeletedOrReplaced(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("an open file cannot be deleted")
	}
	replace := func(path string) error {
		assert.NoError(t, os.WriteFile(path+".copy", assert.Must(os.ReadFile(path)), 0o600))
		return os.Rename(path+".copy", path)
	}
	attach := func(path string, _ ...idem.DBOption) (*idem.DB, error) {
		return idem.New(assert.Must(idem.NewBoltStore(openBoltFile(t, path)))), nil
	}
	for _, open := range []func(string, ...idem.DBOption) (*idem.DB, error){idem.Open, attach} {
		for _, unlink := range []func(string) error{os.Remove, replace} {
			path := newTempPath(t)
			db := assert.Must(open(path))
			assert.NoError(t, unlink(path))
			key := db.Scope("s", time.Hour).Key("k")
			assertErrorIs(t, extractError(idem.Do(t.Context(), key, nil, failIfCalled(t))), driver.ErrPermanent)
			_, err := idem.DoTx(t.Context(), key, nil, func(ctx context.Context, _ *bolt.Tx) (int, error) {
				return failIfCalled(t)(ctx)
			})
			assert.ErrorContains(t, err, "deleted, moved or replaced")
			assert.NoError(t, db.Close())
		}
	}
}

func TestNewBoltStoreRejectsNoSync(t *testing.T) {
	file := openBoltFile(t, newTempPath(t))
	file.NoSync = true
	assertErrorIs(t, extractError(idem.NewBoltStore(file)), idem.ErrInvalid)
}

func TestReplayDoesNotChangeBoltFile(t *testing.T) {
	path := newTempPath(t)
	openAndCallKeys(t, path, "s", 1)
	before := assert.Must(os.ReadFile(path))
	openAndCallKeys(t, path, "s", 1)
	assert.Equal(t, bytes.Equal(assert.Must(os.ReadFile(path)), before), true)
}

func TestBoltFileSizeIsSteadyWithOneCallPerProcess(t *testing.T) {
	for _, interval := range []time.Duration{time.Hour, 7 * 24 * time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			path := newTempPath(t)
			var earlySize int64
			for i := range 300 {
				db := assert.Must(idem.Open(path))
				// With 60 live records, the 64 KiB by which the file grows at a time are negligible.
				key := db.Scope("s", 60*interval).Key(fmt.Sprint(i))
				assert.Must(idem.Do(t.Context(), key, nil, returnValue(make([]byte, 3000))))
				assert.NoError(t, db.Close())
				time.Sleep(interval)
				if i == 100 {
					earlySize = assert.Must(os.Stat(path)).Size()
				}
			}
			if lateSize := assert.Must(os.Stat(path)).Size(); lateSize > earlySize*3/2 {
				t.Errorf("with a call every %v, the file grew from %d to %d bytes", interval, earlySize, lateSize)
			}
		})
	}
}

// runWithClockAt runs fn with a system clock that reads offset after the start of the year 2000.
func runWithClockAt(t *testing.T, offset time.Duration, fn func(*testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(offset)
		fn(t)
	})
}

const oneYear = 365 * 24 * time.Hour

func TestBoltStoreKeepsRecordsWhileClockIsAhead(t *testing.T) {
	path := newTempPath(t)
	runWithClockAt(t, 0, func(t *testing.T) { openAndCallKeys(t, path, "kept", 300) })
	for _, offset := range []time.Duration{oneYear, oneYear + 23*time.Hour} {
		runWithClockAt(t, offset, func(t *testing.T) { openAndCallKeys(t, path, offset.String(), 10) })
	}
	runWithClockAt(t, time.Minute, func(t *testing.T) { assert.Equal(t, openAndCallKeys(t, path, "kept", 300), 0) })
}

func TestBoltStoreSavesClockCorrectionInProcessThatOnlyReplays(t *testing.T) {
	path := newTempPath(t)
	runWithClockAt(t, 0, func(t *testing.T) { openAndCallKeys(t, path, "kept", 10) })
	for _, offset := range []time.Duration{oneYear, 2 * oneYear} {
		runWithClockAt(t, offset, func(t *testing.T) { openAndCallKeys(t, path, offset.String(), 10) })
		runWithClockAt(t, time.Minute, func(t *testing.T) { assert.Equal(t, openAndCallKeys(t, path, "kept", 10), 0) })
	}
}

func TestBoltStoreKeepsRecordsWrittenWhileClockIsBehind(t *testing.T) {
	path := newTempPath(t)
	runWithClockAt(t, oneYear, func(t *testing.T) { openAndCallKeys(t, path, "first", 1) })
	runWithClockAt(t, 0, func(t *testing.T) { openAndCallKeys(t, path, "kept", 10) })
	runWithClockAt(t, oneYear+time.Minute, func(t *testing.T) {
		assert.Equal(t, openAndCallKeys(t, path, "kept", 10), 0)
	})
}

func TestPurgeAfterUnverifiableGapSucceedsADayLater(t *testing.T) {
	path := newTempPath(t)
	runWithClockAt(t, 0, func(t *testing.T) { openAndCallKeys(t, path, "s", 10) })
	for day, expectedCount := range []int{0, 10} {
		runWithClockAt(t, oneYear+time.Duration(day)*24*time.Hour, func(t *testing.T) {
			db := assert.Must(idem.Open(path))
			defer db.Close()
			assert.Equal(t, assert.Must(db.Purge(t.Context())), expectedCount)
		})
	}
}

func TestBoltStoresSharingFileExecuteKeyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file := openBoltFile(t, newTempPath(t))
		firstDB := idem.New(assert.Must(idem.NewBoltStore(file)))
		secondDB := idem.New(assert.Must(idem.NewBoltStore(file)))
		finish, waitForFirst := startBlockedCall(t, firstDB.Scope("s", time.Hour).Key("k"))
		waitForSecond := startCall(func() (int, error) {
			return idem.Do(t.Context(), secondDB.Scope("s", time.Hour).Key("k"), nil, failIfCalled(t))
		})
		finish <- func() (int, error) { return 7, nil }
		assert.Equal(t, assert.Must(waitForFirst())+assert.Must(waitForSecond()), 14)
		assert.NoError(t, errors.Join(firstDB.Close(), secondDB.Close(), file.Update(incrementCounter)))
	})
}

func TestBackupContainsCompletedAndRunningCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := idemtest.New(t)
		assert.Must(idem.Do(t.Context(), db.Scope("s", time.Hour).Key("done"), nil, returnValue(7)))
		finish, waitForResult := startBlockedCall(t, db.Scope("s", time.Hour).Key("running"))
		var backup bytes.Buffer
		assert.NoError(t, db.Backup(t.Context(), &backup))
		path := newTempPath(t)
		assert.NoError(t, os.WriteFile(path, backup.Bytes(), 0o600))

		restored := assert.Must(idem.Open(path))
		defer restored.Close()
		scope := restored.Scope("s", time.Hour)
		assert.Equal(t, assert.Must(idem.Do(t.Context(), scope.Key("done"), nil, failIfCalled(t))), 7)
		_, err := idem.Do(t.Context(), scope.Key("running"), nil, failIfCalled(t))
		assertErrorIs(t, err, idem.ErrInDoubt)
		finish <- func() (int, error) { return 1, nil }
		assert.Must(waitForResult())
		assertErrorIs(t, idem.New(idem.NewMemoryStore()).Backup(t.Context(), &backup), idem.ErrInvalid)
	})
}

var counterBucket = []byte("counter")

// incrementCounter is an effect of the application.
func incrementCounter(tx *bolt.Tx) error {
	return extractError(assert.Must(tx.CreateBucketIfNotExists(counterBucket)).NextSequence())
}

func readEffectCount(file *bolt.DB) (count uint64) {
	_ = file.View(func(tx *bolt.Tx) error {
		if bucket := tx.Bucket(counterBucket); bucket != nil {
			count = bucket.Sequence()
		}
		return nil
	})
	return count
}

func TestBoltDoTxCommitsEffectOnlyWithResult(t *testing.T) {
	type txFunc = func(context.Context, *bolt.Tx) (float64, error)
	// A context that can end moves the transaction to a helper goroutine.
	for _, ctx := range []context.Context{context.Background(), t.Context()} {
		file := openBoltFile(t, newTempPath(t))
		scope := idem.New(assert.Must(idem.NewBoltStore(file))).Scope("s", time.Hour)
		doTx := func(key idem.Key, fn txFunc) (err error) {
			defer func() {
				if value := recover(); value != nil {
					err = value.(error)
				}
			}()
			return extractError(idem.DoTx(ctx, key, nil, func(ctx context.Context, tx *bolt.Tx) (float64, error) {
				assert.NoError(t, incrementCounter(tx))
				return fn(ctx, tx)
			}))
		}
		returning := func(value float64, err error) txFunc {
			return func(context.Context, *bolt.Tx) (float64, error) { return value, err }
		}

		key := scope.Key("k")
		declined := idem.Final("c", errInjected)
		assertErrorIs(t, doTx(key, returning(0, errInjected)), idem.ErrNotDone)
		assertErrorIs(t, doTx(key, returning(math.NaN(), nil)), idem.ErrNotDone)
		assert.Equal(t, doTx(key, func(context.Context, *bolt.Tx) (float64, error) { panic(errInjected) }), errInjected)
		assertErrorIs(t, doTx(scope.Key("final"), returning(0, declined)), declined)
		assertErrorIs(t, doTx(scope.Key("final"), returning(1, nil)), declined)
		assertErrorIs(t, doTx(idem.New(idem.NewMemoryStore()).Scope("s", time.Hour).Key("k"), nil), idem.ErrInvalid)
		assert.Equal(t, readEffectCount(file), 0)

		for range 2 {
			assert.NoError(t, doTx(key, func(ctx context.Context, tx *bolt.Tx) (float64, error) {
				other := idem.New(assert.Must(idem.NewBoltStore(file))).Scope("s", time.Hour).Key("other")
				assertErrorIs(t, extractError(idem.Do(ctx, other, nil, failIfCalled(t))), idem.ErrInvalid)
				assertErrorIs(t, extractError(key.Lookup(t.Context())), idem.ErrNotFound)
				tx.OnCommit(func() { assertErrorIs(t, extractError(idem.Do(ctx, other, nil, returnValue(1))), nil) })
				return 1, nil
			}))
			assert.NoError(t, file.Update(incrementCounter))
		}
		assert.Equal(t, readEffectCount(file), 3)

		assert.Equal(t, doTx(scope.Key("handler panics"), func(_ context.Context, tx *bolt.Tx) (float64, error) {
			tx.OnCommit(func() { panic(errInjected) })
			return 1, nil
		}), errInjected)
		assert.Equal(t, readEffectCount(file), 4)
	}
}

func TestDoStopsWaitingForBoltWriteLockAtDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		scope := idemtest.New(t).Scope("s", time.Hour)
		result := make(chan int)
		waitForSlowCall := startCall(func() (int, error) {
			return idem.DoTx(t.Context(), scope.Key("slow"), nil, func(context.Context, *bolt.Tx) (int, error) {
				return <-result, nil
			})
		})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assertErrorIs(t, extractError(idem.Do(ctx, scope.Key("k"), nil, failIfCalled(t))), context.DeadlineExceeded)
		result <- 1
		assert.Must(waitForSlowCall())
		assertErrorIs(t, extractError(scope.Key("k").Lookup(t.Context())), idem.ErrNotFound)
	})
}

// callWithDeadline returns the error of call with a deadline of 50 ms. It fails the test if call hangs.
func callWithDeadline(t *testing.T, call func(context.Context) error) error {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- call(ctx) }()
	select {
	case err := <-result:
		return err
	case <-time.After(10 * time.Second):
		t.Error("the call has not returned 10s after its deadline")
		return nil
	}
}

func TestCallsInsideApplicationViewReturnAtDeadlineWhileRemapIsBlocked(t *testing.T) {
	file := openBoltFile(t, newTempPath(t))
	db := idem.New(assert.Must(idem.NewBoltStore(file)))
	defer db.Close()
	scope := db.Scope("s", time.Hour)
	growFile := func(_ context.Context, tx *bolt.Tx) (int, error) {
		assertErrorIs(t, incrementCounter(tx), nil)
		return 1, tx.Bucket(counterBucket).Put([]byte("k"), make([]byte, 1<<20))
	}
	reader := assert.Must(file.Begin(false))
	err := callWithDeadline(t, func(ctx context.Context) error {
		return extractError(idem.DoTx(ctx, scope.Key("grows"), nil, growFile))
	})
	if !errors.Is(err, context.DeadlineExceeded) { // on a slow machine, the deadline can precede fn
		assertErrorIs(t, err, idem.ErrNotSaved)
		for _, call := range []func(context.Context) error{
			func(ctx context.Context) error {
				return extractError(idem.Do(ctx, scope.Key("k"), nil, failIfCalled(t)))
			},
			func(ctx context.Context) error { return extractError(idem.DoTx(ctx, scope.Key("k"), nil, growFile)) },
			func(ctx context.Context) error { return extractError(db.Purge(ctx)) },
			func(ctx context.Context) (err error) {
				for _, listErr := range db.List(ctx) {
					err = listErr
				}
				return err
			},
		} {
			assertErrorIs(t, callWithDeadline(t, call), context.DeadlineExceeded)
		}
	}
	assert.NoError(t, reader.Rollback())
	assert.Must(idem.DoTx(t.Context(), scope.Key("grows"), nil, growFile))
	assert.Equal(t, readEffectCount(file), 1)
}

func TestDoInsideApplicationViewReturnsAtDeadlineAndLosesNoResult(t *testing.T) {
	file := openBoltFile(t, newTempPath(t))
	db := idem.New(assert.Must(idem.NewBoltStore(file)))
	defer db.Close()
	runCounts := make(map[int]int)
	call := func(ctx context.Context, number int) error {
		key := db.Scope("s", time.Hour).Key(fmt.Sprint(number))
		return extractError(idem.Do(ctx, key, nil, func(context.Context) (int, error) {
			runCounts[number]++
			return number, nil
		}))
	}
	reader := assert.Must(file.Begin(false))
	last := 0
	for !t.Failed() && callWithDeadline(t, func(ctx context.Context) error { return call(ctx, last) }) == nil {
		last++
	}
	assert.NoError(t, reader.Rollback())
	assert.NoError(t, call(t.Context(), last))
	assert.Equal(t, runCounts[last], 1)
}

func TestDoTxInsideApplicationUpdateReturnsAtDeadline(t *testing.T) {
	file := openBoltFile(t, newTempPath(t))
	db := idem.New(assert.Must(idem.NewBoltStore(file)))
	writer := assert.Must(file.Begin(true))
	assertErrorIs(t, callWithDeadline(t, func(ctx context.Context) error {
		key := db.Scope("s", time.Hour).Key("k")
		return extractError(idem.DoTx(ctx, key, nil, func(_ context.Context, tx *bolt.Tx) (int, error) {
			return 1, incrementCounter(tx)
		}))
	}), context.DeadlineExceeded)
	assert.NoError(t, errors.Join(writer.Rollback(), db.Close()))
	assert.Equal(t, readEffectCount(file), 0)
}
