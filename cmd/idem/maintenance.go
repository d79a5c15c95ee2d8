package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/admin"
	"github.com/idem/idem/internal/boltstore"
)

// purgeBatchTimeout limits one call of Purge, so that progress can be printed between calls.
const purgeBatchTimeout = time.Second

func runPurge(inv *invocation) error {
	if err := inv.parseArgs(); err != nil {
		return err
	}
	return inv.withDB(boltstore.Write, func(ctx context.Context, db *idem.DB, _ *boltstore.File) error {
		totalRemoved := 0
		for {
			batchContext, cancel := context.WithTimeout(ctx, purgeBatchTimeout)
			removed, err := db.Purge(batchContext)
			cancel()
			totalRemoved += removed
			if !errors.Is(err, context.DeadlineExceeded) {
				fmt.Fprintf(inv.stdout, "Expired records removed: %d\n", totalRemoved)
				return err
			}
			inv.printProgress("purging", uint64(totalRemoved), 0)
		}
	})
}

func runCheck(inv *invocation) error {
	if err := inv.parseArgs(); err != nil {
		return err
	}
	errorCount := 0
	recordCount, err := boltstore.Check(inv.path, inv.lockTimeout, boltstore.CheckCallbacks{
		Progress: inv.printProgress,
		OnCorruption: func(description string) {
			errorCount++
			fmt.Fprintln(inv.stdout, admin.Escape(description))
		},
	})
	if errorCount > 0 {
		return fmt.Errorf("idem: %s is corrupt (errors: %d); keep a copy of it, and repair it or restore a backup",
			inv.path, errorCount)
	}
	if err != nil {
		return addPrefix(err)
	}
	fmt.Fprintf(inv.stdout, "OK. Records checked: %d\n", recordCount)
	return nil
}

func runCompact(inv *invocation) error {
	if err := inv.parseArgs(); err != nil {
		return err
	}
	callbacks := boltstore.CheckCallbacks{Progress: inv.printProgress}
	oldSize, newSize, err := boltstore.Compact(inv.path, inv.lockTimeout, callbacks)
	if err != nil {
		return addPrefix(err)
	}
	fmt.Fprintf(inv.stdout, "Compacted from %s to %s.\n", formatSize(oldSize), formatSize(newSize))
	return nil
}
