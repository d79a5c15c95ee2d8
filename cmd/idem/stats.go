package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/admin"
	"github.com/idem/idem/internal/boltstore"
)

// statsColumns omits Running: no other process has the file open, so no claim is held.
var statsColumns = []idem.State{idem.InDoubt, idem.Unfinished, idem.Failed, idem.Done, idem.Pending}

func runStats(inv *invocation) error {
	if err := inv.parseArgs(); err != nil {
		return err
	}
	return inv.withDB(boltstore.Read, func(ctx context.Context, db *idem.DB, file *boltstore.File) error {
		// If a page is corrupt, Usage fails, but the records on the other pages can still be counted.
		usage, usageErr := file.Usage(boltstore.CheckCallbacks{Progress: inv.printProgress})
		var recordCount, attentionCount uint64
		countsByScope := make(map[string]map[idem.State]int)
		err := inv.forEachEntry(db.List(ctx), func(entry admin.Entry) error {
			scope := entry.Key.Scope()
			if countsByScope[scope] == nil {
				countsByScope[scope] = make(map[idem.State]int)
			}
			countsByScope[scope][entry.State]++
			recordCount++
			if entry.NeedsAttention() {
				attentionCount++
			}
			inv.printProgress("counting", recordCount, usage.Records)
			return nil
		})
		if err != nil {
			return err
		}

		table := inv.newTableWriter()
		printStateCounts(table, countsByScope)
		fmt.Fprintf(table, "\nNeeds attention\t%d\nRecords\t%d\n", attentionCount, recordCount)
		switch {
		case inv.unreadableCount > 0: // the entries that were not listed need not be expired
			fmt.Fprintf(table, "Unreadable\t%d\n", inv.unreadableCount)
		case usageErr == nil:
			fmt.Fprintf(table, "Expired\t%d\n", usage.Records-recordCount)
		}
		if usageErr == nil {
			fmt.Fprintf(table, "File size\t%s\nIn use\t%s\n", formatSize(usage.Size), formatSize(usage.Used))
		}
		return addPrefix(cmp.Or(usageErr, table.Flush()))
	})
}

func printStateCounts(table io.Writer, countsByScope map[string]map[idem.State]int) {
	fmt.Fprint(table, "SCOPE")
	for _, state := range statsColumns {
		fmt.Fprintf(table, "\t%s", strings.ToUpper(state.String()))
	}
	fmt.Fprintln(table)
	for _, scope := range slices.Sorted(maps.Keys(countsByScope)) {
		fmt.Fprint(table, admin.Escape(scope))
		for _, state := range statsColumns {
			fmt.Fprintf(table, "\t%d", countsByScope[scope][state])
		}
		fmt.Fprintln(table)
	}
}
