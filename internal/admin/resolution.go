package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/idem/idem"
)

// An Outcome is what an operator has determined about an operation.
type Outcome string

// The outcomes.
const (
	Done    Outcome = "done"
	NotDone Outcome = "not-done"
	Failed  Outcome = "failed"
)

// AvailableOutcomes returns the outcomes to offer for the entry. It only selects what a form shows;
// idem.Resolve decides what is accepted.
func (e Entry) AvailableOutcomes() []Outcome {
	switch {
	case e.State == idem.InDoubt, e.State == idem.Pending && e.NeedsAttention():
		return []Outcome{Done, NotDone, Failed}
	case e.State == idem.Unfinished:
		return []Outcome{Done, Failed}
	case e.ManualResult:
		return []Outcome{Done}
	}
	return nil
}

// DescribeRetry returns a sentence that says what a retry does after a key is resolved with o.
func (o Outcome) DescribeRetry() string {
	switch o {
	case Done:
		return "A retry gets this result, and the operation does not run again."
	case NotDone:
		return "The record is removed, and the next retry runs the operation again. " +
			"An enqueued operation returns to its outbox instead."
	default:
		return "A retry gets this failure, and the operation does not run again."
	}
}

// A Resolution is an operator's input for resolving a record. White space around a value is ignored.
type Resolution struct {
	Outcome Outcome
	Result  string // for Done: JSON
	Code    string // for Failed
	Message string // for Failed; the default is Code
}

// Validate returns an error if r is invalid for every record.
func (r Resolution) Validate() error {
	switch r.Outcome {
	case Done:
		if err := json.Unmarshal(r.resultJSON(), new(json.RawMessage)); err != nil {
			return fmt.Errorf(
				`result is not valid JSON (%w); expected a value such as {"id": 7}, or "text" in straight quotes`, err)
		}
	case Failed:
		if strings.TrimSpace(r.Code) == "" {
			return errors.New("code is empty; a failure needs a code that the application can match, such as rejected")
		}
	case NotDone:
	default:
		return fmt.Errorf("outcome is %.40q; expected %s, %s or %s", r.Outcome, Done, NotDone, Failed)
	}
	return nil
}

// Apply resolves record with r, which must have passed Validate. It returns the error of idem.Resolve.
func (r Resolution) Apply(ctx context.Context, record idem.Record) error {
	var outcomeErr error
	switch r.Outcome {
	case NotDone:
		outcomeErr = idem.NotDone(errors.New("resolved by an operator"))
	case Failed:
		code := strings.TrimSpace(r.Code)
		message := cmp.Or(strings.TrimSpace(r.Message), code)
		outcomeErr = idem.Final(code, errors.New(message))
	}
	return idem.Resolve(ctx, record, r.resultJSON(), outcomeErr)
}

func (r Resolution) resultJSON() json.RawMessage {
	return json.RawMessage(strings.TrimSpace(r.Result))
}
