package stockroom

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
)

// A demoStep is a command that processCount processes run concurrently.
type demoStep struct {
	description, command, input string
	processCount                int
}

var demoSteps = []demoStep{
	{
		"Twelve pens and five boxes of tissues arrive. Each scan gets its ID here, once.",
		"in delivery.csv", "12*4006381333931\n5*036000291452\n", 1,
	},
	{"Two pens are sold: one barcode, two scans.", "out till.csv", "4006381333931\n4006381333931\n", 1},
	{"Two processes apply both files concurrently.", "apply delivery.csv till.csv", "", 2},
	{"The till's file is delivered again.", "apply till.csv", "", 1},
	{"Each scan was counted once.", "list", "", 1},
}

// runDemo runs demoSteps in a temporary directory, and prints each command and its output.
func runDemo(ctx context.Context, programName string) error {
	dir, err := os.MkdirTemp("", programName)
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	for _, step := range demoSteps {
		fmt.Println("#", step.description)
		errs := make([]error, step.processCount)
		var running sync.WaitGroup
		for index := range errs {
			running.Go(func() { errs[index] = step.runProcess(ctx, programName, dir) })
		}
		running.Wait()
		if err := errors.Join(errs...); err != nil {
			return err
		}
		fmt.Println()
	}
	fmt.Println("To track a stock of your own, see -h.")
	return nil
}

func (s demoStep) runProcess(ctx context.Context, programName, dir string) error {
	executable, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, executable, strings.Fields(s.command)...)
	cmd.Dir = dir
	cmd.Stdin = strings.NewReader(s.input)
	output, err := cmd.CombinedOutput()
	fmt.Printf("$ %s %s\n%s", programName, s.command, output)
	return err
}
