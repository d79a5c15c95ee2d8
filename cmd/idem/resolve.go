package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/admin"
	"github.com/idem/idem/internal/boltstore"
)

func runResolve(inv *invocation) error {
	resolution, err := parseResolveArgs(inv)
	if err != nil {
		return err
	}
	return inv.withDB(boltstore.Write, func(ctx context.Context, db *idem.DB, _ *boltstore.File) error {
		failureCount := 0
		for _, key := range inv.keys {
			entry, err := admin.Lookup(ctx, db, key)
			if err == nil {
				err = resolution.Apply(ctx, entry.Record)
			}
			if err != nil {
				failureCount++
				inv.printError(err)
				continue
			}
			if entry.ReadError != nil {
				inv.printError(entry.ReadError)
			}
			fmt.Fprintf(inv.stdout, "Resolved %s. %s\n", entry.Key, resolution.Outcome.DescribeRetry())
		}
		if failureCount > 0 {
			return fmt.Errorf("idem: keys not resolved: %d of %d", failureCount, len(inv.keys))
		}
		return nil
	})
}

// parseResolveArgs parses the arguments of the resolve command, and returns a valid resolution.
func parseResolveArgs(inv *invocation) (admin.Resolution, error) {
	var resolution admin.Resolution
	var outcomes []admin.Outcome
	inv.flags.Func("done", "the operation succeeded, with this `JSON` as its result", func(result string) error {
		outcomes = append(outcomes, admin.Done)
		resolution.Result = result
		return nil
	})
	inv.flags.Func("failed", "the operation failed permanently, with this `code`", func(code string) error {
		outcomes = append(outcomes, admin.Failed)
		resolution.Code = code
		return nil
	})
	inv.flags.StringVar(&resolution.Message, "message", "", "the error `text` for -failed (default: the code)")
	notDone := inv.flags.Bool("not-done", false,
		"the operation did not take effect: the next retry runs it, or its outbox if it is enqueued")
	if err := inv.parseArgs(); err != nil {
		return resolution, err
	}
	if *notDone {
		outcomes = append(outcomes, admin.NotDone)
	}
	if len(outcomes) != 1 {
		return resolution, usageError{errors.New("expected exactly one of -done, -not-done and -failed")}
	}
	resolution.Outcome = outcomes[0]
	if resolution.Message != "" && resolution.Outcome != admin.Failed {
		return resolution, usageError{errors.New("-message requires -failed")}
	}
	if err := resolution.Validate(); err != nil {
		return resolution, usageError{err}
	}
	return resolution, nil
}
