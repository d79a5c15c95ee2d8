package sql_test

import (
	"archive/zip"
	"bufio"
	"bytes"
	"context"
	"database/sql"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/sqlstore"
)

const releasedCommit = "8572601"

// order is the fingerprint that testdata/released uses.
type order struct {
	Item  string
	Count int
}

func runCommand(t *testing.T, directory, name string, args ...string) []byte {
	t.Helper()
	var stderr bytes.Buffer
	command := exec.CommandContext(t.Context(), name, args...)
	command.Dir = directory
	command.Stderr = &stderr
	command.Env = append(os.Environ(), "GOWORK=off")
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, &stderr)
	}
	return output
}

// buildReleasedProgram builds testdata/released with the released library and the current drivers, and returns
// the path of the executable.
func buildReleasedProgram(t *testing.T) string {
	if exec.Command("git", "cat-file", "-e", releasedCommit+"^{commit}").Run() != nil {
		t.Skipf("commit %s is not in this checkout", releasedCommit)
	}
	archive := runCommand(t, "../..", "git", "archive", "--format=zip", releasedCommit)
	root := t.TempDir()
	assert.NoError(t, os.CopyFS(root, assert.Must(zip.NewReader(bytes.NewReader(archive), int64(len(archive))))))

	// The integration module's go.mod replaces the library with the parent directory.
	module := filepath.Join(root, "released")
	assert.NoError(t, os.CopyFS(module, os.DirFS("testdata/released")))
	for _, name := range []string{"go.mod", "go.sum"} {
		content := assert.Must(os.ReadFile(filepath.Join("..", name)))
		assert.NoError(t, os.WriteFile(filepath.Join(module, name), content, 0o600))
	}
	executable := filepath.Join(root, "released.exe")
	runCommand(t, module, "go", "build", "-mod=mod", "-buildvcs=false", "-o", executable, ".")
	return executable
}

func TestReleasedVersionSharesDatabase(t *testing.T) {
	t.Parallel()
	executable := buildReleasedProgram(t)
	callReleased := func(t *testing.T, d database, keys ...string) string {
		output := runCommand(t, ".", executable, append([]string{d.Driver, d.Address}, keys...)...)
		return strings.Join(strings.Fields(string(output)), " ")
	}
	callCurrent := func(t *testing.T, d database, key, txKey string) string {
		c := d.openClient(t).withRetention(time.Hour)
		request := order{"teapot", 2}
		fn := func(context.Context) (string, error) { return "current", nil }
		txFn := func(context.Context, *sql.Tx) (string, error) { return "current", nil }
		return assert.Must(idem.Do(t.Context(), c.Key(key), request, fn)) + " " +
			assert.Must(sqlstore.DoTx(t.Context(), c.Key(txKey), request, txFn))
	}

	t.Run("SQLite claims", func(t *testing.T) {
		d := moderncWAL.createDatabase(t)
		c := d.openClient(t).withRetention(time.Hour)
		startBlockedCall(t, func(block func(context.Context)) error {
			_, err := idem.Do(t.Context(), c.Key("k"), order{"teapot", 2}, func(ctx context.Context) (string, error) {
				block(ctx)
				return "current", nil
			})
			return err
		})
		assert.Equal(t, callReleased(t, d, "k"), "running")

		released := exec.CommandContext(t.Context(), executable, d.Driver, d.Address, "block")
		output := bufio.NewReader(assert.Must(released.StdoutPipe()))
		assert.NoError(t, released.Start())
		assert.Equal(t, assert.Must(output.ReadString('\n')), "blocked\n")
		c.assertState(t, "block", idem.Running) // although it has no lock
		assert.NoError(t, released.Process.Kill())
		_ = released.Wait() // reports the signal

		c.expireLeases()
		c.assertState(t, "block", idem.InDoubt)
		assert.Equal(t, callReleased(t, d, "k"), "doubt") // it knows only the lease
	})
	for _, creator := range []string{"released", "current"} {
		t.Run("schema created by "+creator, func(t *testing.T) {
			forEachSetup(t, []setup{pgx, moderncWAL}, func(t *testing.T, d database) {
				if creator == "current" {
					d.openStore(t)
				}
				assert.Equal(t, callReleased(t, d, "a", "tx a"), "released released")
				assert.Equal(t, callCurrent(t, d, "a", "tx a"), "released released")
				assert.Equal(t, callCurrent(t, d, "b", "tx b"), "current current")
				assert.Equal(t, callReleased(t, d, "b", "tx b", "c"), "current current released")
			})
		})
	}
}
