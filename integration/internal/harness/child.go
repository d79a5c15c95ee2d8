// Package harness provides what the tests with real processes share: child processes, a database of each
// durable store, and a local HTTP provider.
package harness

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"log"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/idem/idem/internal/testsupport/assert"
)

const (
	childVariable = "IDEM_TEST_IS_CHILD"
	signalTimeout = 2 * time.Minute
)

// A Program is the code of a child process. It is stored as JSON, so its exported fields are its configuration.
type Program interface{ Run() error }

// RunMain is the body of TestMain. In a process from [StartChild] it runs that call's program, which must have
// type P, instead of the tests.
func RunMain[P Program](m *testing.M) {
	if os.Getenv(childVariable) == "" {
		m.Run()
		stopPostgres()
		return
	}
	var program P
	if err := json.NewDecoder(os.Stdin).Decode(&program); err != nil {
		log.Fatal(err)
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		log.Fatal("the parent process has exited")
	}()
	if err := program.Run(); err != nil {
		log.Fatal(err)
	}
}

// SendEvent passes event from a child process to its parent. Once it has returned, the parent receives the event
// even if the child is killed.
func SendEvent[Event any](event Event) {
	if err := json.NewEncoder(os.Stdout).Encode(event); err != nil {
		log.Fatal(err)
	}
}

// A Child is a process that runs a [Program].
type Child struct {
	t       *testing.T
	command *exec.Cmd
	stderr  bytes.Buffer
	exited  chan struct{}
}

// StartChild runs program in a new process, which is killed when the test ends. It calls onEvent on one other
// goroutine for each call of [SendEvent] in that process.
func StartChild[Event any](t *testing.T, program Program, onEvent func(Event)) *Child {
	child := &Child{t: t, command: exec.CommandContext(t.Context(), os.Args[0]), exited: make(chan struct{})}
	child.command.Env = append(os.Environ(), childVariable+"=1")
	child.command.Stderr = &child.stderr
	stdin := assert.Must(child.command.StdinPipe())
	stdout := assert.Must(child.command.StdoutPipe())
	assert.NoError(t, child.command.Start())
	go func() {
		defer close(child.exited)
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			var event Event
			assert.ErrorIs(t, json.Unmarshal(lines.Bytes(), &event), nil)
			onEvent(event)
		}
		_ = child.command.Wait() // ProcessState has the result
	}()
	t.Cleanup(func() { <-child.exited })
	assert.NoError(t, json.NewEncoder(stdin).Encode(program))
	return child
}

// WaitFor blocks until signal is closed, and stops the test if the process exits first or signalTimeout passes.
func (c *Child) WaitFor(signal <-chan struct{}) {
	c.t.Helper()
	select {
	case <-signal:
	case <-c.exited:
		c.t.Fatalf("the child process exited early: %v: %s", c.command.ProcessState, &c.stderr)
	case <-time.After(signalTimeout):
		c.t.Fatalf("no signal within %v", signalTimeout)
	}
}

// Signal sends signal to the process.
func (c *Child) Signal(signal os.Signal) {
	c.t.Helper()
	assert.NoError(c.t, c.command.Process.Signal(signal))
}

// Kill sends SIGKILL and waits for the process and its events. It stops the test if the process had exited
// already, or has written to standard error.
func (c *Child) Kill() {
	c.t.Helper()
	_ = c.command.Process.Kill() // Wait reports a process that had exited
	if !c.Wait() {
		c.t.Fatal("the child process exited before it was killed")
	}
}

// Wait waits for the process and its events, and reports whether SIGKILL ended it. It stops the test if the
// process has failed in another way, or has written to standard error.
func (c *Child) Wait() (wasKilled bool) {
	c.t.Helper()
	<-c.exited
	state := c.command.ProcessState
	wasKilled = state.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL
	if !wasKilled && !state.Success() || c.stderr.Len() > 0 {
		c.t.Fatalf("the child process ended with %v: %.2000s", state, &c.stderr)
	}
	return wasKilled
}
