package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/idem/idem/examples/internal/smtpd"
	"github.com/idem/idem/internal/testsupport/assert"
)

// TestMain lets the tests run their own binary as the mailer.
func TestMain(m *testing.M) {
	if os.Getenv("RUN_MAILER_MAIN") != "" {
		if retryDelay := assert.Must(time.ParseDuration(os.Getenv("MAILER_RETRY_DELAY"))); retryDelay > 0 {
			initialRetryDelay = retryDelay
		}
		main()
	}
	os.Exit(m.Run())
}

// shortRetryDelay is for tests in which every attempt fails, so that no result depends on timing.
const shortRetryDelay = 10 * time.Millisecond

// A fixture is an SMTP server, and a working directory with a message and an address list.
type fixture struct {
	t         *testing.T
	server    *smtpd.Server
	dir       string
	addresses []string
	password  string // the value of SMTP_PASSWORD

	retryDelay time.Duration // if not zero, replaces initialRetryDelay
}

func newFixture(t *testing.T, addressCount int, selectFault smtpd.FaultFunc) *fixture {
	t.Parallel()
	server, err := smtpd.Start(selectFault)
	assert.NoError(t, err)
	t.Cleanup(server.Close)
	f := &fixture{t: t, server: server, dir: t.TempDir()}
	for index := range addressCount {
		f.addresses = append(f.addresses, fmt.Sprintf("r%d@example.com", index))
	}
	f.writeFile("list.txt", strings.Join(f.addresses, "\n"))
	f.writeFile("news.txt", demoMessage)
	return f
}

func noFault(smtpd.Phase, string) error { return nil }

func (f *fixture) writeFile(name, text string) {
	assert.NoError(f.t, os.WriteFile(filepath.Join(f.dir, name), []byte(text), 0o600))
}

func (f *fixture) buildSendArgs(extraArgs ...string) []string {
	args := []string{"-db", "news.db", "-server", f.server.Addr, "-message", "news.txt", "-list", "list.txt"}
	return append(args, extraArgs...)
}

func (f *fixture) startMailer(args []string) (cmd *exec.Cmd, output *bytes.Buffer) {
	output = new(bytes.Buffer)
	cmd = exec.CommandContext(f.t.Context(), assert.Must(os.Executable()), args...)
	cmd.Dir = f.dir
	cmd.Stdout = output
	cmd.Stderr = output
	cmd.Env = append(os.Environ(), "RUN_MAILER_MAIN=1", "SMTP_PASSWORD="+f.password, "GORACE=atexit_sleep_ms=0",
		"MAILER_RETRY_DELAY="+f.retryDelay.String())
	assert.NoError(f.t, cmd.Start())
	return cmd, output
}

// runMailer runs the mailer, checks its exit code and that it printed each of expectedTexts, and returns its output.
func (f *fixture) runMailer(args []string, expectedExitCode int, expectedTexts ...string) string {
	f.t.Helper()
	cmd, output := f.startMailer(args)
	err := cmd.Wait()
	if cmd.ProcessState.ExitCode() != expectedExitCode {
		f.t.Fatalf("%q: got %v, expected exit code %d\n%s", args, err, expectedExitCode, output)
	}
	for _, text := range expectedTexts {
		assert.Contains(f.t, output.String(), text)
	}
	return output.String()
}

func (f *fixture) assertMessagesPerAddress(expectedCount int) {
	f.t.Helper()
	for _, address := range f.addresses {
		if count := len(f.server.Inbox(address)); count != expectedCount {
			f.t.Fatalf("%s has %d messages, expected %d", address, count, expectedCount)
		}
	}
}
