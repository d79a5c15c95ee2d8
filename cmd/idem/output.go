package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"iter"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/admin"
)

const (
	alignedRowCount = 1000 // rows of a table that are buffered to align their columns
	maxTextBytes    = 100  // of a note or an error in a table
)

func (inv *invocation) newTableWriter() *tabwriter.Writer {
	return tabwriter.NewWriter(inv.stdout, 0, 0, 2, ' ', 0)
}

// forEachEntry calls visit for each record that has a key, and reports the unreadable ones. It returns
// the first other error of records or visit.
func (inv *invocation) forEachEntry(records iter.Seq2[idem.Record, error], visit func(admin.Entry) error) error {
	for entry, err := range admin.Entries(records) {
		if err != nil {
			return err
		}
		inv.reportUnreadable(entry)
		if !entry.HasKey() {
			continue
		}
		if err := visit(entry); err != nil {
			return err
		}
	}
	return nil
}

func (inv *invocation) printFields(entry admin.Entry) {
	fields := []admin.Field{{Name: "Key", Value: entry.Key.String()}, {Name: "State", Value: entry.StateName()}}
	if parentKey := entry.ParentKey(); parentKey != "" {
		fields = append(fields, admin.Field{Name: "Step of", Value: parentKey})
	}
	for _, field := range append(fields, entry.Fields()...) {
		fmt.Fprintf(inv.stdout, "%-17s %s\n", field.Name, field.Value)
	}
}

func (inv *invocation) printTable(records iter.Seq2[idem.Record, error]) error {
	table := inv.newTableWriter()
	fmt.Fprintln(table, "CREATED\tSTATE\tKEY\tNOTE\tOUTBOX")
	rowCount := 0
	listErr := inv.forEachEntry(records, func(entry admin.Entry) error {
		created := cmp.Or(admin.FormatTime(entry.Created), "-")
		note := admin.EscapeTruncated(entry.Note, maxTextBytes)
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", created, entry.StateName(), entry.Key, note, formatOutboxCell(entry))
		rowCount++
		if rowCount%alignedRowCount == 0 {
			return addPrefix(table.Flush())
		}
		return nil
	})
	return cmp.Or(listErr, addPrefix(table.Flush()))
}

// formatOutboxCell returns the schedule and the last error of an enqueued operation, or "" for any other entry.
func formatOutboxCell(entry admin.Entry) string {
	text := entry.DescribeSchedule()
	if entry.IsEnqueued && entry.LastError != "" {
		text += "; last error: " + admin.EscapeTruncated(entry.LastError, maxTextBytes)
	}
	return text
}

func (inv *invocation) printJSONLines(records iter.Seq2[idem.Record, error]) error {
	return inv.forEachEntry(records, inv.printJSONLine)
}

func (inv *invocation) printJSONLine(entry admin.Entry) error {
	line, err := json.Marshal(newJSONRecord(entry))
	if err == nil {
		_, err = fmt.Fprintln(inv.stdout, admin.Escape(string(line))) // json.Marshal leaves some controls unescaped
	}
	return addPrefix(err)
}

// A jsonRecord is one line of the output of -json. Scripts depend on its member names.
type jsonRecord struct {
	Key             string    `json:"key"`
	Scope           string    `json:"scope"`
	State           string    `json:"state"`
	ReadError       string    `json:"read_error,omitzero"`
	Note            string    `json:"note,omitzero"`
	Result          string    `json:"result,omitzero"`
	ResultBase64    []byte    `json:"result_base64,omitzero"` // replaces Result if that is not valid UTF-8
	ManualResult    bool      `json:"typed,omitzero"`
	Code            string    `json:"code,omitzero"`
	LastError       string    `json:"last_error,omitzero"`
	Token           string    `json:"token"`
	Owner           string    `json:"owner,omitzero"`
	Attempts        int       `json:"attempts"`
	Created         time.Time `json:"created"`
	Updated         time.Time `json:"updated"`
	AttemptEnded    time.Time `json:"attempt_ended,omitzero"`
	RepeatableUntil time.Time `json:"repeatable_until,omitzero"`
	Expires         time.Time `json:"expires,omitzero"`
	IsEnqueued      bool      `json:"enqueued,omitzero"`
	NextRun         time.Time `json:"next_run,omitzero"`
	Attention       string    `json:"attention,omitzero"`
	IsFlow          bool      `json:"flow,omitzero"`
	ParentKey       string    `json:"step_of,omitzero"`
}

func newJSONRecord(entry admin.Entry) jsonRecord {
	record := jsonRecord{
		Key:             entry.Key.String(),
		Scope:           entry.Key.Scope(),
		State:           entry.State.String(),
		Note:            entry.Note,
		ManualResult:    entry.ManualResult,
		Code:            entry.Code,
		LastError:       entry.LastError,
		Token:           entry.Token,
		Owner:           entry.Owner,
		Attempts:        entry.Attempts,
		Created:         entry.Created.UTC(),
		Updated:         entry.Updated.UTC(),
		AttemptEnded:    entry.AttemptEnded.UTC(),
		RepeatableUntil: entry.RepeatableUntil.UTC(),
		Expires:         entry.Expires.UTC(),
		IsEnqueued:      entry.IsEnqueued,
		NextRun:         entry.NextRun.UTC(),
		Attention:       entry.Attention,
		IsFlow:          entry.IsFlow,
		ParentKey:       entry.ParentKey(),
	}
	if entry.ReadError != nil {
		record.ReadError = entry.ReadError.Error()
	}
	if utf8.Valid(entry.Result) {
		record.Result = string(entry.Result)
	} else {
		record.ResultBase64 = entry.Result
	}
	return record
}

func formatSize(byteCount int64) string {
	if byteCount < 1<<20 {
		return fmt.Sprintf("%.1f KiB", float64(byteCount)/(1<<10))
	}
	return fmt.Sprintf("%.1f MiB", float64(byteCount)/(1<<20))
}
