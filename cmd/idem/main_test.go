package main

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestHelpPrintsUsage(t *testing.T) {
	f := newEmptyFixture(t)
	f.run(0, "idem compact FILE", "help")
	f.run(0, "-not-done", "resolve", "-h")
}

func TestInvalidArgumentsExitWithUsageStatus(t *testing.T) {
	f := newFixture(t)
	f.run(2, "idem list FILE")
	f.run(2, "unknown command", unsafeText)
	f.run(2, "not defined", "list", f.path, "-"+unsafeText)
	f.run(2, "unknown state", "list", f.path, "-state", "lost")
	f.run(2, "idem: show expects FILE KEY", "show", f.path)
	f.run(2, "check expects FILE", "check", f.path, f.path)
	f.run(2, "exactly one of", "resolve", f.path, "mail/ann")
	f.run(2, "exactly one of", "resolve", f.path, "mail/ann", "-not-done=false")
	f.run(2, "exactly one of", "resolve", f.path, "mail/ann", "-not-done", "-done", "1")
	f.run(2, "-message requires -failed", "resolve", f.path, "mail/ann", "-not-done", "-message", "text")
	f.run(2, "not valid JSON", "resolve", f.path, "mail/ann", "-done", "sent")
}

func TestCommandsRejectMissingInvalidAndLockedFiles(t *testing.T) {
	f := newFixture(t)
	directory := t.TempDir()
	textFile := fixture{t, filepath.Join(directory, "text")}
	textFile.writeFile([]byte("plain text"))
	extraArgs := map[string][]string{"show": {"mail/ann"}, "resolve": {"mail/ann", "-not-done"}}
	for _, c := range commands {
		buildArgs := func(path string) []string {
			return append([]string{c.name, "-wait=0", path}, extraArgs[c.name]...)
		}
		f.run(1, "missing", buildArgs(filepath.Join(directory, "missing"))...)
		f.run(1, "bbolt database", buildArgs(textFile.path)...)
		f.withDB(func(*idem.DB, *bolt.DB) { f.run(1, "idemadmin", buildArgs(f.path)...) })
	}
	assert.Equal(t, len(assert.Must(os.ReadDir(directory))), 1)
	assert.Equal(t, string(textFile.readFile()), "plain text")
}

func TestReadOnlyCommandsDoNotModifyFile(t *testing.T) {
	f := newFixture(t)
	original := f.readFile()
	f.run(0, "", "list", f.path)
	f.run(0, "", "show", f.path, "orders/7")
	f.run(0, "", "stats", f.path)
	f.run(0, "Records checked: 9", "check", f.path)
	if !bytes.Equal(f.readFile(), original) {
		t.Error("the file was modified")
	}
}
