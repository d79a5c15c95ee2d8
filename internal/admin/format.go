package admin

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/idem/idem"
)

const (
	maxResultBytes    = 8 << 10 // of a result in [Entry.Fields]
	maxAttentionBytes = 200     // of a reason for attention in [Entry.DescribeSchedule]
)

// A Field is one attribute of a record. Its value is escaped.
type Field struct{ Name, Value string }

// Fields returns the entry's non-empty attributes, other than its key, state and parent.
func (e Entry) Fields() []Field {
	if e.ReadError != nil {
		return []Field{{"Read error", Escape(e.ReadError.Error())}}
	}
	resultName := "Result"
	if e.ManualResult {
		resultName = "Manual result"
	}
	fields := []Field{
		{"Note", Escape(e.Note)},
		{"Needs attention", Escape(e.Attention)},
		{resultName, formatResult(e.Result)},
		{"Code", Escape(e.Code)},
		{"Last error", Escape(e.LastError)},
		{"Token", e.Token},
		{"Owner", Escape(e.Owner)},
		{"Attempts", strconv.Itoa(e.Attempts)},
		{"Enqueued", formatFlag(e.IsEnqueued)},
		{"Next run", FormatTime(e.NextRun)},
		{"Created", FormatTime(e.Created)},
		{"Updated", FormatTime(e.Updated)},
		{"Attempt ended", FormatTime(e.AttemptEnded)},
		{"Repeatable until", FormatTime(e.RepeatableUntil)},
		{"Expires", FormatTime(e.Expires)},
	}
	return slices.DeleteFunc(fields, func(field Field) bool { return field.Value == "" })
}

// DescribeSchedule returns one escaped line with the attempts of an enqueued operation, and either its next
// run time or its reason for attention. It returns "" for any other entry.
func (e Entry) DescribeSchedule() string {
	switch {
	case !e.IsEnqueued:
		return ""
	case e.Attention != "":
		reason := EscapeTruncated(e.Attention, maxAttentionBytes)
		return fmt.Sprintf("attempts: %d; needs attention: %s", e.Attempts, reason)
	case e.NextRun.IsZero():
		return fmt.Sprintf("attempts: %d", e.Attempts)
	default:
		return fmt.Sprintf("attempts: %d; next run: %s", e.Attempts, FormatTime(e.NextRun))
	}
}

// StateName returns the name of the entry's state, or "unreadable".
func (e Entry) StateName() string {
	if e.ReadError != nil {
		return "unreadable"
	}
	return e.State.String()
}

// ParentKey returns the key of the flow that the entry is a step of, or "" if it is not a step.
func (e Entry) ParentKey() string {
	if e.Parent == (idem.Key{}) {
		return ""
	}
	return e.Parent.String()
}

// formatFlag returns "yes" for true, and "" for false.
func formatFlag(isSet bool) string {
	if isSet {
		return "yes"
	}
	return ""
}

func formatResult(result []byte) string {
	if len(result) <= maxResultBytes {
		return Escape(string(result))
	}
	prefix := EscapeTruncated(string(result[:maxResultBytes+1]), maxResultBytes)
	return fmt.Sprintf("%s (truncated; %d bytes in total)", prefix, len(result))
}

// FormatTime returns t in RFC 3339 format in UTC, or "" for the zero time.
func FormatTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}
