package idemadmin

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/admin"
)

const maxListedScopes = 100

// An overview has the counts of the records that have no stored outcome.
type overview struct {
	Tab               tab            // the records that the list has
	Total             stateCounts    // of all scopes
	Selected          stateCounts    // of the scope in the query, or Total if there is none
	Scopes            []*stateCounts // sorted by descending NeedsAttention
	OmittedScopeCount int            // scopes beyond maxListedScopes
}

// A tab is one of the overview's lists. Each record without an outcome is in exactly one.
type tab string

// The tabs. Other than attentionTab, each is selected by a query parameter of its name.
const (
	attentionTab tab = "attention"
	pendingTab   tab = "pending"
	runningTab   tab = "running"
)

func parseTab(query url.Values) tab {
	for _, candidate := range []tab{pendingTab, runningTab} {
		if query.Has(string(candidate)) {
			return candidate
		}
	}
	return attentionTab
}

func findTab(entry admin.Entry) tab {
	switch {
	case entry.State == idem.Running:
		return runningTab
	case entry.NeedsAttention():
		return attentionTab
	default:
		return pendingTab
	}
}

type stateCounts struct {
	Scope          string
	NeedsAttention int // see [admin.Entry.NeedsAttention]
	Pending        int // waiting for an outbox's next attempt
	Running        int
}

func (c *stateCounts) add(entryTab tab) {
	switch entryTab {
	case attentionTab:
		c.NeedsAttention++
	case pendingTab:
		c.Pending++
	case runningTab:
		c.Running++
	}
}

type countsByScope map[string]*stateCounts

func (c countsByScope) getOrCreate(scope string) *stateCounts {
	if c[scope] == nil {
		c[scope] = &stateCounts{Scope: scope}
	}
	return c[scope]
}

// loadOverview lists the records of selectedScope, or of all scopes if it is empty. It reads no Done or
// Failed record, so its cost does not depend on their number, and it retains only one page of records.
func (p *page) loadOverview(ctx context.Context, db *idem.DB, selectedScope string, selectedTab tab) error {
	view := &overview{Tab: selectedTab}
	counts := make(countsByScope)
	for _, scope := range db.Scopes() {
		counts.getOrCreate(scope)
	}
	for entry, err := range admin.Entries(db.List(ctx, idem.InDoubt, idem.Unfinished, idem.Pending, idem.Running)) {
		if err != nil {
			return err
		}
		if !entry.HasKey() { // it can belong to any scope and have any state
			p.List.add(entry)
			continue
		}
		scope := entry.Key.Scope()
		entryTab := findTab(entry)
		view.Total.add(entryTab)
		counts.getOrCreate(scope).add(entryTab)
		matchesScope := selectedScope == "" || selectedScope == scope
		if matchesScope && entryTab == selectedTab {
			p.List.add(entry)
		}
	}

	view.setScopes(counts)
	view.Selected = view.Total
	if selectedScope != "" {
		view.Selected = *counts.getOrCreate(selectedScope)
	}
	p.Overview = view
	if index := slices.IndexFunc(p.List.Rows, isSelectable); index >= 0 {
		p.Outcomes = p.List.Rows[index].AvailableOutcomes()
	}
	return nil
}

func (o *overview) setScopes(counts countsByScope) {
	sorted := slices.SortedFunc(maps.Values(counts), func(a, b *stateCounts) int {
		return cmp.Or(cmp.Compare(b.NeedsAttention, a.NeedsAttention), strings.Compare(a.Scope, b.Scope))
	})
	o.Scopes = sorted[:min(len(sorted), maxListedScopes)]
	o.OmittedScopeCount = len(sorted) - len(o.Scopes)
}
