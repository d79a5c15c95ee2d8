package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
)

// A table is a Markdown table under a heading.
type table struct {
	title        string
	header       []string
	labelColumns int // the number of left-aligned columns; the others are right-aligned
	rows         [][]string
}

// A cell is one value of a table whose rows and columns are identified by their labels.
type cell struct {
	tableTitle, row, column, text string
}

// newPivotTable returns the table of the cells that have this title. Its columns are those of columnOrder
// followed by any others, and its rows are in order of first appearance.
func newPivotTable(title string, cells []cell, columnOrder ...string) table {
	cells = slices.DeleteFunc(slices.Clone(cells), func(c cell) bool { return c.tableTitle != title })
	t := table{title: title, header: append([]string{""}, columnOrder...), labelColumns: 1}
	for _, c := range cells {
		if !slices.Contains(t.header, c.column) {
			t.header = append(t.header, c.column)
		}
	}
	for _, c := range cells {
		rowIndex := slices.IndexFunc(t.rows, func(row []string) bool { return row[0] == c.row })
		if rowIndex < 0 {
			rowIndex = len(t.rows)
			t.rows = append(t.rows, make([]string, len(t.header)))
			t.rows[rowIndex][0] = c.row
		}
		t.rows[rowIndex][slices.Index(t.header, c.column)] = c.text
	}
	return t
}

// write writes nothing if the table has no rows.
func (t table) write(w io.Writer) {
	if len(t.rows) == 0 {
		return
	}
	alignments := slices.Concat(
		slices.Repeat([]string{"---"}, t.labelColumns),
		slices.Repeat([]string{"--:"}, len(t.header)-t.labelColumns))
	fmt.Fprintf(w, "\n## %s\n\n", t.title)
	for _, row := range append([][]string{t.header, alignments}, t.rows...) {
		fmt.Fprintf(w, "| %s |\n", strings.Join(row, " | "))
	}
}
