// Idem inspects and maintains a bbolt file of package idem that no other process has open. For a running
// application, see package idemadmin.
//
// Usage:
//
//	idem list FILE [-state STATE,...] [-scope NAME] [-attention] [-json]
//	idem show FILE KEY [-json]
//	idem resolve FILE KEY... -done JSON | -not-done | -failed CODE [-message TEXT]
//	idem stats FILE
//	idem purge FILE
//	idem check FILE
//	idem compact FILE
//
// Flags can be anywhere after the command. The exit status is 0 for success, 1 for a failure, a corrupt
// file or an unreadable record, and 2 for invalid arguments.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/idem/idem"
)

const (
	exitSuccess = 0
	exitFailure = 1
	exitUsage   = 2
)

type command struct {
	name     string
	operands string // as shown in the usage text; a final "..." allows more
	summary  string
	run      func(*invocation) error
}

var commands = []command{
	{"list", "FILE", "list the records", runList},
	{"show", "FILE KEY", "show one record and its steps", runShow},
	{"resolve", "FILE KEY...", "resolve keys that need attention", runResolve},
	{"stats", "FILE", "count the records by scope and state", runStats},
	{"purge", "FILE", "remove the records that are verified to be expired", runPurge},
	{"check", "FILE", "read the whole file and report any corruption", runCheck},
	{"compact", "FILE", "shrink the file by releasing unused space", runCompact},
}

func main() { os.Exit(run(os.Args[1:], os.Stdout, os.Stderr)) }

// run executes the command line args, and returns the exit status.
func run(args []string, stdout, stderr io.Writer) int {
	if len(args) == 0 {
		printCommands(stderr)
		return exitUsage
	}
	name := args[0]
	if slices.Contains([]string{"help", "-h", "-help", "--help"}, name) {
		printCommands(stdout)
		return exitSuccess
	}
	index := slices.IndexFunc(commands, func(c command) bool { return c.name == name })
	if index < 0 {
		fmt.Fprintf(stderr, "idem: unknown command %q\n", name)
		printCommands(stderr)
		return exitUsage
	}

	inv := newInvocation(commands[index], args[1:], stdout, stderr)
	err := inv.execute()
	switch {
	case err == nil:
		return exitSuccess
	case errors.Is(err, flag.ErrHelp):
		inv.printUsage(stdout)
		return exitSuccess
	case errors.Is(err, idem.ErrLocked):
		err = fmt.Errorf("idem: another process has %s open; stop it, or use its idemadmin page", inv.path)
	}
	inv.printError(err)
	if _, isUsageError := errors.AsType[usageError](err); isUsageError {
		inv.printUsage(stderr)
		return exitUsage
	}
	return exitFailure
}

func printCommands(w io.Writer) {
	fmt.Fprint(w, "idem inspects and maintains a bbolt file that no other process has open.\n\n")
	for _, c := range commands {
		fmt.Fprintf(w, "  idem %-21s %s\n", c.name+" "+c.operands, c.summary)
	}
	fmt.Fprint(w, "\nRun \"idem COMMAND -h\" for a command's flags.\n")
}

// A usageError reports invalid arguments.
type usageError struct{ cause error }

func (e usageError) Error() string { return "idem: " + e.cause.Error() }

// addPrefix returns err with the program's name before its message, or nil if err is nil. It is for the
// errors of internal packages and of I/O; those of package idem already begin with that name.
func addPrefix(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("idem: %w", err)
}
