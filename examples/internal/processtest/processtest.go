// Package processtest runs an example in child processes, for the example's tests.
package processtest

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idem/idem/internal/testsupport/assert"
)

// Main is a TestMain that lets the tests run their own binary as the program.
func Main(m *testing.M, main func()) {
	if os.Getenv("RUN_EXAMPLE_MAIN") != "" {
		main()
		os.Exit(0)
	}
	os.Exit(m.Run())
}

// A Fixture runs the program in a temporary working directory. Its methods split args at white space.
type Fixture struct {
	t   *testing.T
	Dir string
	Env []string // additional environment variables, as NAME=value
}

// NewFixture returns a Fixture with an empty directory.
func NewFixture(t *testing.T) Fixture { return Fixture{t: t, Dir: t.TempDir()} }

// WriteFile creates a file in the working directory.
func (f Fixture) WriteFile(name, text string) {
	assert.NoError(f.t, os.WriteFile(filepath.Join(f.Dir, name), []byte(text), 0o600))
}

// BuildCommand returns a command that runs the program, and is killed when the test ends.
func (f Fixture) BuildCommand(args string) *exec.Cmd {
	cmd := exec.CommandContext(f.t.Context(), assert.Must(os.Executable()), strings.Fields(args)...)
	cmd.Dir = f.Dir
	cmd.Env = append(os.Environ(), "RUN_EXAMPLE_MAIN=1", "GORACE=atexit_sleep_ms=0")
	cmd.Env = append(cmd.Env, f.Env...)
	return cmd
}

// RunCommand runs the program, checks its exit code and that it printed each of expectedTexts,
// and returns its output.
func (f Fixture) RunCommand(args, input string, expectedExitCode int, expectedTexts ...string) string {
	f.t.Helper()
	cmd := f.BuildCommand(args)
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != expectedExitCode {
		f.t.Fatalf("%q: got %v, expected exit code %d\n%s", args, err, expectedExitCode, output)
	}
	for _, text := range expectedTexts {
		assert.Contains(f.t, string(output), text)
	}
	return string(output)
}

// A Process is a running instance of the program.
type Process struct {
	*exec.Cmd
	Input  io.WriteCloser
	Output *bufio.Scanner // standard output and standard error
}

// StartCommand starts the program.
func (f Fixture) StartCommand(args string) Process {
	cmd := f.BuildCommand(args)
	input := assert.Must(cmd.StdinPipe())
	output := assert.Must(cmd.StdoutPipe())
	cmd.Stderr = cmd.Stdout
	assert.NoError(f.t, cmd.Start())
	f.t.Cleanup(func() { _ = cmd.Wait() }) // fails if the test has already waited
	return Process{Cmd: cmd, Input: input, Output: bufio.NewScanner(output)}
}

// StartServer starts the program, and returns the URL from its first line, which is "listening on URL".
func (f Fixture) StartServer(args string) (process Process, url string) {
	f.t.Helper()
	process = f.StartCommand(args)
	process.Output.Scan()
	url, ok := strings.CutPrefix(process.Output.Text(), "listening on ")
	if !ok {
		f.t.Fatalf("%q printed %q, expected its URL", args, process.Output.Text())
	}
	return process, url
}

// KillProcess sends SIGKILL to process and waits for it. It stops the test if process had already exited.
func (f Fixture) KillProcess(process Process) {
	f.t.Helper()
	assert.NoError(f.t, process.Process.Kill())
	if err := process.Wait(); process.ProcessState.Exited() {
		f.t.Fatalf("%q exited before it was killed: %v", process.Args[1:], err)
	}
}
