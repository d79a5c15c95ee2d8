package main

import (
	"context"
	"fmt"
	"iter"
	"strings"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/admin"
	"github.com/idem/idem/internal/boltstore"
)

func runList(inv *invocation) error {
	var states []idem.State
	inv.flags.Func("state", "list only these comma-separated `states`: in-doubt, unfinished, pending, failed, done",
		func(names string) error {
			for name := range strings.SplitSeq(names, ",") {
				state, err := parseState(name)
				if err != nil {
					return err
				}
				states = append(states, state)
			}
			return nil
		})
	scope := inv.flags.String("scope", "", "list only the scope with this `name`")
	attentionOnly := inv.flags.Bool("attention", false, "list only the records that need attention")
	asJSON := inv.flags.Bool("json", false, "print one JSON object per line")
	if err := inv.parseArgs(); err != nil {
		return err
	}
	if *attentionOnly && len(states) == 0 {
		states = []idem.State{idem.InDoubt, idem.Unfinished, idem.Pending} // avoids reading the terminal records
	}
	return inv.withDB(boltstore.Read, func(ctx context.Context, db *idem.DB, _ *boltstore.File) error {
		records := db.List(ctx, states...)
		if *scope != "" {
			records = db.Scope(*scope, idem.Forever).List(ctx, states...)
		}
		if *attentionOnly {
			records = filterByAttention(records)
		}
		if *asJSON {
			return inv.printJSONLines(records)
		}
		return inv.printTable(records)
	})
}

// filterByAttention yields the records that need attention, and every error.
func filterByAttention(records iter.Seq2[idem.Record, error]) iter.Seq2[idem.Record, error] {
	return func(yield func(idem.Record, error) bool) {
		for record, err := range records {
			isSelected := err != nil || admin.Entry{Record: record}.NeedsAttention()
			if isSelected && !yield(record, err) {
				return
			}
		}
	}
}

// parseState returns the state with this name. It ignores case, spaces, hyphens and underscores.
func parseState(name string) (idem.State, error) {
	removeSeparators := strings.NewReplacer(" ", "", "-", "", "_", "").Replace
	states := []idem.State{idem.InDoubt, idem.Unfinished, idem.Pending, idem.Running, idem.Failed, idem.Done}
	for _, state := range states {
		if strings.EqualFold(removeSeparators(name), removeSeparators(state.String())) {
			return state, nil
		}
	}
	return 0, fmt.Errorf("unknown state %.40q; expected in-doubt, unfinished, pending, running, failed or done", name)
}

func runShow(inv *invocation) error {
	asJSON := inv.flags.Bool("json", false,
		"print one JSON object per line: the record with its whole result, then its steps")
	if err := inv.parseArgs(); err != nil {
		return err
	}
	return inv.withDB(boltstore.Read, func(ctx context.Context, db *idem.DB, _ *boltstore.File) error {
		entry, err := admin.Lookup(ctx, db, inv.keys[0])
		if err != nil {
			return err
		}
		inv.reportUnreadable(entry)
		if *asJSON {
			if err := inv.printJSONLine(entry); err != nil {
				return err
			}
			return inv.printJSONLines(entry.Steps(ctx))
		}
		inv.printFields(entry)
		if !entry.IsFlow {
			return nil
		}
		fmt.Fprint(inv.stdout, "\nSteps\n")
		return inv.printTable(entry.Steps(ctx))
	})
}
