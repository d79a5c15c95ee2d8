package main

import (
	"context"
	"strconv"

	"github.com/idem/idem"
)

// A history is the records of a mailing, by normalized address.
type history map[string]addressHistory

// An addressHistory summarizes the records of one address. A failure is final for its key, so each run that
// tries a rejected address again uses a new key.
type addressHistory struct {
	failureCount int
	isSent       bool
	isEnqueued   bool
	inDoubt      []idem.Record
	lastError    string
}

func openMailScope(db *idem.DB) *idem.Scope { return db.Scope("mail", idem.Forever) }

func loadHistory(ctx context.Context, scope *idem.Scope) (history, error) {
	loaded := history{}
	for record, err := range scope.List(ctx) {
		if err != nil {
			return nil, err
		}
		address := normalizeAddress(record.Key.Parts()[0])
		h := loaded[address]
		switch record.State {
		case idem.Done:
			h.isSent = true
		case idem.Failed:
			h.failureCount++
		case idem.Pending:
			h.isEnqueued = true
			h.lastError = record.LastError
		default:
			h.inDoubt = append(h.inDoubt, record)
		}
		loaded[address] = h
	}
	return loaded, nil
}

// isUnsent reports whether the server certainly has not accepted the message.
func (h addressHistory) isUnsent() bool { return !h.isSent && len(h.inDoubt) == 0 }

// buildNextKey returns the key for the next attempt to send to address.
func (h history) buildNextKey(scope *idem.Scope, address string) idem.Key {
	if failureCount := h[address].failureCount; failureCount > 0 {
		return scope.Key(address, strconv.Itoa(failureCount))
	}
	return scope.Key(address)
}

// listInDoubt returns the records of the messages that the server may or may not have accepted.
func listInDoubt(ctx context.Context, scope *idem.Scope) ([]idem.Record, error) {
	var records []idem.Record
	for record, err := range scope.List(ctx, idem.InDoubt) {
		if err != nil {
			return nil, err
		}
		records = append(records, record)
	}
	return records, nil
}
