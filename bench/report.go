package main

import (
	"cmp"
	"fmt"
	"io"
	"runtime"
	"slices"
)

// The titles of the tables. Those of docs/performance.md equal its headings.
const (
	headlineTitle = "Headline figures, for the README"
	peersTitle    = "Against peers"
	outboxTitle   = "The outbox"
	scalingTitle  = "Scaling and overhead"
	storesTitle   = "By store"
	openTitle     = "Opening a bbolt file"
	commandTitle  = "The idem command"
	slowDiskTitle = "On a slow disk"
	detailsTitle  = "Details of each benchmark"
)

// writeReport writes the README's table, the tables of docs/performance.md, and the details.
func (r *runner) writeReport(w io.Writer, results []result) {
	fmt.Fprintf(w, "%s on %s/%s with %d cores; %v for each side of a ratio. Rates are per second.\n",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0), r.duration)
	if r.smoke {
		fmt.Fprintln(w, "This is a smoke run, so its figures are not meaningful.")
	}
	cells := collectCells(results)
	storeNames := mapSlice(allStores, func(s store) string { return s.name })
	for _, t := range []table{
		newHeadlineTable(results),
		newRatioTable(peersTitle, "Peer", filterByGroup(results, headlineGroup, peersGroup)),
		newRatioTable(outboxTitle, "Peer", filterByGroup(results, outboxGroup)),
		newRatioTable(scalingTitle, "Baseline", filterByGroup(results, scalingGroup)),
		newPivotTable(storesTitle, cells, storeNames...),
		newPivotTable(openTitle, cells),
		newPivotTable(commandTitle, cells),
		newRatioTable(slowDiskTitle, "Peer", filterByGroup(results, slowDiskGroup)),
		newDetailsTable(results),
	} {
		t.write(w)
	}
}

func filterByGroup(results []result, groups ...*group) []result {
	return slices.DeleteFunc(slices.Clone(results), func(r result) bool {
		return !slices.Contains(groups, r.benchmark.group)
	})
}

// newHeadlineTable returns a table with a row for each workload and a column for each peer. A workload's
// rate is the one from its first comparison. The outbox has one row, against the queue with the highest rate.
func newHeadlineTable(results []result) table {
	var cells []cell
	hasRate := make(map[workload]bool)
	for _, r := range filterByGroup(results, headlineGroup) {
		load := r.benchmark.workload
		if !hasRate[load] {
			hasRate[load] = true
			cells = append(cells, cell{headlineTitle, load.String(), "Calls per second", formatNumber(r.Subject.Rate)})
		}
		column := "Against " + r.benchmark.baseline.name
		cells = append(cells, cell{headlineTitle, load.String(), column, formatRatio(r.medianRatio())})
	}
	t := newPivotTable(headlineTitle, append(cells, collectOutboxHeadlineCells(results)...))
	t.header[0] = "On bbolt"
	return t
}

func collectOutboxHeadlineCells(results []result) []cell {
	results = slices.DeleteFunc(slices.Clone(results), func(r result) bool { return !r.benchmark.isHeadline })
	if len(results) == 0 {
		return nil
	}
	fastest := slices.MaxFunc(results, func(a, b result) int { return cmp.Compare(a.Baseline.Rate, b.Baseline.Rate) })
	row := "the outbox, " + fastest.benchmark.workload.String()
	ratioText := formatRatio(fastest.medianRatio()) + " (" + fastest.benchmark.baseline.name + ")"
	return []cell{
		{headlineTitle, row, "Calls per second", formatNumber(fastest.Subject.Rate)},
		{headlineTitle, row, "Against the fastest of three queues", ratioText},
	}
}

func newRatioTable(title, baselineHeader string, results []result) table {
	return table{
		title:        title,
		header:       []string{"Benchmark", baselineHeader, "Rate", baselineHeader + "'s rate", "Ratio"},
		labelColumns: 2,
		rows: mapSlice(results, func(r result) []string {
			if !r.benchmark.hasBaseline() {
				return []string{r.benchmark.label(), "", formatNumber(r.Subject.Rate), "", ""}
			}
			return []string{
				r.benchmark.label(), r.benchmark.baseline.name,
				formatNumber(r.Subject.Rate), formatNumber(r.Baseline.Rate), formatRatio(r.medianRatio()),
			}
		}),
	}
}

// collectCells returns the cells of the table by store, and those of the probes.
func collectCells(results []result) []cell {
	var cells []cell
	addStoreCell := func(b benchmark, rowSuffix, text string) {
		if b.storeColumn != "" {
			cells = append(cells, cell{storesTitle, b.workload.String() + rowSuffix, b.storeColumn, text})
		}
	}
	for _, r := range filterByGroup(results, storesGroup, sizesGroup) {
		addStoreCell(r.benchmark, "", formatNumber(r.Subject.Rate))
		if r.benchmark.workload == first64 {
			addStoreCell(r.benchmark, ": p99 latency", formatDuration(r.Subject.P99Latency))
			addStoreCell(r.benchmark, ": maximum latency", formatDuration(r.Subject.MaxLatency))
			addStoreCell(r.benchmark, ": allocations per call", formatNumber(r.Subject.AllocsPerCall))
		}
	}
	for _, r := range filterByGroup(results, syncsGroup) {
		addStoreCell(r.benchmark, ": syncs per call", formatNumber(r.Subject.SyncsPerCall))
	}
	for _, r := range results {
		cells = append(cells, r.probeCells...)
	}
	return cells
}

// newDetailsTable returns a table with a row for the subject and the baseline of each benchmark.
func newDetailsTable(results []result) table {
	t := table{
		title: detailsTitle,
		header: []string{
			"Benchmark", "Rate", "Ratio in each round", "p99 latency", "Maximum latency",
			"Allocations per call", "Bytes written per call", "Syncs per call",
		},
		labelColumns: 1,
	}
	addRow := func(label, ratioRange string, s sample) {
		t.rows = append(t.rows, []string{
			label, formatNumber(s.Rate), ratioRange, formatDuration(s.P99Latency), formatDuration(s.MaxLatency),
			formatNumber(s.AllocsPerCall), formatNumber(s.BytesWrittenPerCall), formatNumber(s.SyncsPerCall),
		})
	}
	for _, r := range results {
		b := r.benchmark
		label := b.group.name + ": " + b.label()
		switch {
		case b.hasBaseline():
			addRow(label, formatRatio(slices.Min(r.Ratios))+" to "+formatRatio(slices.Max(r.Ratios)), r.Subject)
			addRow("… against "+b.baseline.name, "", r.Baseline)
		case !b.isProbe():
			addRow(label, "", r.Subject)
		}
	}
	return t
}
