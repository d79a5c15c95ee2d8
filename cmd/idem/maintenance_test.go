package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/internal/testsupport/recordtest"
)

func TestPurgeRemovesExpiredRecord(t *testing.T) {
	f := newFixture(t)
	f.run(0, "removed: 1", "purge", f.path)
	f.run(0, "Records 8 Expired 0", "stats", f.path)
}

func TestCommandsFailOnCorruptRecord(t *testing.T) {
	f := newFixture(t)
	recordtest.FlipBit(t, f.path, "queued as 4F2A")
	report := f.run(1, "key mail/sent: ", "check", f.path)
	assert.Contains(t, report, "checksum")
	f.run(1, idem.ErrCorrupt.Error(), "list", f.path)
	f.run(1, idem.ErrCorrupt.Error(), "compact", f.path)
}

func TestCompactLosesNothingWhenKilled(t *testing.T) {
	const appRowCount = 20_000
	appBucket := []byte("app")
	f := newFixture(t)
	f.withDB(func(_ *idem.DB, file *bolt.DB) {
		assert.NoError(t, file.Update(func(tx *bolt.Tx) error {
			bucket := assert.Must(tx.CreateBucket(appBucket))
			for i := range appRowCount {
				assert.NoError(t, bucket.Put(fmt.Appendf(nil, "%06d", i), make([]byte, 200)))
			}
			return nil
		}))
	})
	original := f.readFile()
	originalRecords := collapseSpace(f.run(0, "", "list", "-json", f.path))

	for _, progressLine := range []string{"packing: 50%", "packing: 99%", "moving: 0%", "moving: 50%", "moving: 99%"} {
		f.writeFile(original)
		f.killCompactAt(progressLine)

		f.run(0, "OK", "check", f.path)
		f.run(0, originalRecords, "list", "-json", f.path)
		f.withDB(func(_ *idem.DB, file *bolt.DB) {
			assert.NoError(t, file.View(func(tx *bolt.Tx) error {
				assert.Equal(t, tx.Bucket(appBucket).Stats().KeyN, appRowCount)
				return nil
			}))
		})
		f.run(0, "to 4.", "compact", f.path)
	}
}

// killCompactAt runs the compact command in a child process, and kills it when it prints progressLine.
func (f fixture) killCompactAt(progressLine string) {
	cmd := exec.Command(os.Args[0], "compact", f.path)
	cmd.Env = append(os.Environ(), runAsCommandEnv+"=1")
	stderr := bufio.NewScanner(assert.Must(cmd.StderrPipe()))
	assert.NoError(f, cmd.Start())
	for stderr.Text() != progressLine {
		if !stderr.Scan() {
			f.Fatalf("compact did not print %q", progressLine)
		}
	}
	_ = cmd.Process.Kill() // fails if the process has already exited
	_ = cmd.Wait()
}
