package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/admin"
	"github.com/idem/idem/internal/boltstore"
)

// progressInterval is the minimum time before the first progress message, and between two of them.
var progressInterval = 2 * time.Second

// An invocation is one run of a command.
type invocation struct {
	command
	args  []string
	flags *flag.FlagSet

	// Set by parseArgs.
	path        string
	keys        []string
	lockTimeout time.Duration

	stdout           *bufio.Writer // retains its first write error, which execute returns
	stderr           io.Writer
	lastProgressTime time.Time
	unreadableCount  int // entries passed to reportUnreadable
}

func newInvocation(c command, args []string, stdout, stderr io.Writer) *invocation {
	inv := &invocation{
		command:          c,
		args:             args,
		flags:            flag.NewFlagSet(c.name, flag.ContinueOnError),
		stdout:           bufio.NewWriter(stdout),
		stderr:           stderr,
		lastProgressTime: time.Now(),
	}
	inv.flags.SetOutput(io.Discard) // package flag would print control characters unescaped
	inv.flags.DurationVar(&inv.lockTimeout, "wait", time.Second,
		"how long to wait for another process to close the file")
	return inv
}

// execute runs the command and flushes its output. It fails if the command read an unreadable record.
func (inv *invocation) execute() error {
	runErr := inv.run(inv)
	flushErr := addPrefix(inv.stdout.Flush())
	if runErr == nil && inv.unreadableCount > 0 {
		runErr = fmt.Errorf("idem: unreadable records: %d", inv.unreadableCount)
	}
	return cmp.Or(runErr, flushErr)
}

// parseArgs parses the flags, which the command must have defined, and the operands between them.
func (inv *invocation) parseArgs() error {
	var operands []string
	remaining := inv.args
	for len(remaining) > 0 {
		err := inv.flags.Parse(remaining)
		if errors.Is(err, flag.ErrHelp) {
			return err
		}
		if err != nil {
			return usageError{err}
		}
		remaining = inv.flags.Args()
		if len(remaining) > 0 {
			operands = append(operands, remaining[0])
			remaining = remaining[1:]
		}
	}
	expectedCount := len(strings.Fields(inv.operands))
	isVariadic := strings.HasSuffix(inv.operands, "...")
	if len(operands) < expectedCount || (len(operands) > expectedCount && !isVariadic) {
		return usageError{fmt.Errorf("%s expects %s, got %q", inv.name, inv.operands, operands)}
	}
	inv.path = operands[0]
	inv.keys = operands[1:]
	return nil
}

// withDB opens the file, calls fn, and closes the file.
func (inv *invocation) withDB(mode boltstore.Mode, fn func(context.Context, *idem.DB, *boltstore.File) error) error {
	file, err := boltstore.Open(inv.path, mode, inv.lockTimeout)
	if err != nil {
		return addPrefix(err)
	}
	db := idem.New(file.Store)
	err = fn(context.Background(), db, file)
	return errors.Join(err, db.Close(), addPrefix(file.Close()))
}

func (inv *invocation) printUsage(w io.Writer) {
	fmt.Fprintf(w, "usage: idem %s [flags] %s\n", inv.name, inv.operands)
	inv.flags.SetOutput(w)
	inv.flags.PrintDefaults()
}

func (inv *invocation) printError(err error) {
	fmt.Fprintln(inv.stderr, admin.Escape(err.Error()))
}

// reportUnreadable prints entry.ReadError, if there is one. The command then continues, and fails at the end.
func (inv *invocation) reportUnreadable(entry admin.Entry) {
	if entry.ReadError != nil {
		inv.unreadableCount++
		inv.printError(entry.ReadError)
	}
}

// printProgress prints the progress of task, at most once per progressInterval. A total of zero is unknown.
func (inv *invocation) printProgress(task string, completed, total uint64) {
	if time.Since(inv.lastProgressTime) < progressInterval {
		return
	}
	inv.lastProgressTime = time.Now()
	if total == 0 {
		fmt.Fprintf(inv.stderr, "%s: %d so far\n", task, completed)
	} else {
		fmt.Fprintf(inv.stderr, "%s: %d%%\n", task, 100*completed/total)
	}
}
