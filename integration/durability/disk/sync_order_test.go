//go:build linux && (amd64 || arm64)

package disk

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/idem/idem"
)

const storedResult = "result"

// A resultWriter stores storedResult under key. It calls beforeCommit just before the commit that
// stores it.
type resultWriter func(ctx context.Context, key idem.Key, beforeCommit func()) error

var resultWriters = map[string]resultWriter{
	"Do": func(ctx context.Context, key idem.Key, beforeCommit func()) error {
		_, err := idem.Do(ctx, key, nil, func(context.Context) (string, error) {
			beforeCommit()
			return storedResult, nil
		})
		return err
	},
	"DoTx": func(ctx context.Context, key idem.Key, beforeCommit func()) error {
		_, err := idem.DoTx(ctx, key, nil, func(context.Context, *bolt.Tx) (string, error) {
			beforeCommit()
			return storedResult, nil
		})
		return err
	},
	"Flow": func(ctx context.Context, key idem.Key, beforeCommit func()) error {
		_, err := idem.Flow(ctx, key, nil, func(ctx context.Context, steps *idem.Steps) (string, error) {
			defer beforeCommit()
			return idem.Do(ctx, steps.Key("step"), nil, func(context.Context) (string, error) {
				return storedResult, nil
			})
		})
		return err
	},
	"Resolve": func(ctx context.Context, key idem.Key, beforeCommit func()) error {
		_, _ = idem.Do(ctx, key, nil, func(context.Context) (string, error) { return "", errors.New("no reply") })
		record, err := key.Lookup(ctx)
		if err != nil {
			return err
		}
		beforeCommit()
		return idem.Resolve(ctx, record, storedResult, nil)
	},
}

// newResultReaders returns a function for each API that can read the result of key. Each reports
// whether it found a result.
func newResultReaders(db *idem.DB, key idem.Key) map[string]func(context.Context) bool {
	errAbsent := idem.NotDone(errors.New("the key was absent"))
	newListReader := func(states ...idem.State) func(context.Context) bool {
		return func(ctx context.Context) bool {
			for record, err := range db.List(ctx, states...) {
				if err == nil && record.Key.String() == key.String() && record.State == idem.Done {
					return true
				}
			}
			return false
		}
	}
	return map[string]func(context.Context) bool{
		"Do": func(ctx context.Context) bool {
			_, err := idem.Do(ctx, key, nil, func(context.Context) (string, error) { return "", errAbsent })
			return err == nil
		},
		"DoTx": func(ctx context.Context) bool {
			_, err := idem.DoTx(ctx, key, nil, func(context.Context, *bolt.Tx) (string, error) { return "", errAbsent })
			return err == nil
		},
		"Flow": func(ctx context.Context) bool {
			body := func(context.Context, *idem.Steps) (string, error) { return "", errAbsent }
			_, err := idem.Flow(ctx, key, nil, body)
			return err == nil
		},
		"Lookup": func(ctx context.Context) bool {
			record, err := key.Lookup(ctx)
			return err == nil && record.State == idem.Done
		},
		"List":      newListReader(),
		"List Done": newListReader(idem.Done),
	}
}

// bbolt makes a commit visible to readers once its meta page is written, before the last sync.
func TestResultIsNotReturnedBeforeLastSync(t *testing.T) {
	for name, writeResult := range resultWriters {
		for _, errno := range []unix.Errno{0, unix.EIO} {
			t.Run(fmt.Sprintf("%s, errno %d", name, errno), func(t *testing.T) {
				readDuringLastSync(newDisk(t), writeResult, errno)
			})
		}
	}
}

// readDuringLastSync blocks the last sync of writeResult while it runs every reader, and then ends
// that sync with errno.
func readDuringLastSync(d *disk, writeResult resultWriter, errno unix.Errno) {
	db := d.openDB()
	defer db.Close()
	scope := db.Scope("sync", idem.Forever)
	key := scope.Key("new")
	durableKey := scope.Key("durable")
	d.requireNoError(writeResult(d.Context(), durableKey, func() {}))

	syncBlocked := make(chan struct{})
	unblockSync := make(chan struct{})
	isCommitVisible := false
	blockLastSync := func(op *operation) {
		if op.kind == syncOperation && isCommitVisible {
			d.setHook(nil)
			close(syncBlocked)
			<-unblockSync
			op.errno = errno
		}
		isCommitVisible = op.isMetaPageWrite()
	}
	writerError := make(chan error, 1)
	go func() { writerError <- writeResult(d.Context(), key, func() { d.setHook(blockLastSync) }) }()
	<-syncBlocked

	var readersWithTimeout, readersWithoutTimeout sync.WaitGroup
	for name, readResult := range newResultReaders(db, key) {
		readersWithTimeout.Go(func() {
			ctx, cancel := context.WithTimeout(d.Context(), 50*time.Millisecond)
			defer cancel()
			if readResult(ctx) {
				d.Errorf("%s returned the result of a commit that was not durable", name)
			}
		})
		readersWithoutTimeout.Go(func() {
			if found := readResult(d.Context()); found != (errno == 0) {
				d.Errorf("%s: found is %v after the sync ended with errno %d", name, found, errno)
			}
		})
	}
	if !newResultReaders(db, durableKey)["Do"](d.Context()) {
		d.Error("another key did not replay during the sync")
	}
	readersWithTimeout.Wait()
	if len(writerError) > 0 {
		d.Error("the call returned before its commit was durable")
	}
	close(unblockSync)
	readersWithoutTimeout.Wait()
	if err := <-writerError; (err == nil) != (errno == 0) {
		d.Errorf("the call returned %v after the sync ended with errno %d", err, errno)
	}
}
