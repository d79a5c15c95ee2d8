package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
)

// syncLogEnv passes the path of strace's log to the process that runs under strace.
const syncLogEnv = "IDEM_BENCH_SYNC_LOG"

// measureUnderStrace measures b in a child process of this program. strace logs and delays the syncs of
// bbolt, SQLite and PostgreSQL alike, and intercepts no other system call.
func (r *runner) measureUnderStrace(b benchmark) result {
	const syncCalls = "fsync,fdatasync"
	logPath := filepath.Join(r.tempDirectory, "syncs")
	args := []string{"-f", "-qq", "--seccomp-bpf", "-o", logPath, "-e", "signal=none", "-e", "trace=" + syncCalls}
	if delay := b.group.syncDelay; delay > 0 {
		args = append(args, "-e", fmt.Sprintf("inject=%s:delay_exit=%d", syncCalls, delay.Microseconds()))
	}
	args = append(args, must(os.Executable()),
		"-run", "^"+regexp.QuoteMeta(b.name())+"$",
		"-time", r.duration.String(),
		fmt.Sprint("-smoke=", r.smoke))
	cmd := exec.Command("strace", args...)
	cmd.Env = append(os.Environ(), syncLogEnv+"="+logPath)
	cmd.Stderr = os.Stderr
	res := result{benchmark: b}
	mustSucceed(json.Unmarshal(must(cmd.Output()), &res))
	return res
}

// countSyncs returns the number of syncs so far, or notMeasured if this process is not under strace.
func (r *runner) countSyncs() int64 {
	if r.syncLogPath == "" {
		return notMeasured
	}
	return int64(bytes.Count(must(os.ReadFile(r.syncLogPath)), []byte("sync(")))
}

// twoSyncsSystem is the lower bound on the cost of a durable claim and a durable outcome for one caller:
// two overwrites of an allocated block, each followed by a sync.
var twoSyncsSystem = system{"two writes and syncs", func(f *fixture) callFunc {
	file := must(os.Create(f.path))
	f.addCleanup(file.Close)
	page := make([]byte, pageBytes)
	writeAndSync := func() error {
		if _, err := file.WriteAt(page, 0); err != nil {
			return err
		}
		return syncData(file)
	}
	return func(string) (receipt, error) {
		if err := writeAndSync(); err != nil {
			return receipt{}, err
		}
		value, _ := f.runOperation(context.Background())
		return value, writeAndSync()
	}
}}
