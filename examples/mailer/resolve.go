package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsmtp"
)

var errNotInDoubt = errors.New("no mail to this address is in doubt")

// A resolution is the user's statement, with -arrived or -lost, about a message in doubt.
type resolution struct {
	address string
	arrived bool
}

// applyResolutions applies each of resolutions to the store at dbPath, and returns all errors.
func applyResolutions(ctx context.Context, dbPath string, resolutions []resolution) error {
	if _, err := os.Stat(dbPath); err != nil { // idem.Open would create the file
		return err
	}
	db, err := idem.Open(dbPath)
	if err != nil {
		return err
	}
	defer db.Close()
	past, err := loadHistory(ctx, openMailScope(db))
	if err != nil {
		return err
	}
	var errs []error
	for _, r := range resolutions {
		if err := r.apply(ctx, past); err != nil {
			errs = append(errs, fmt.Errorf("%q: %w", r.address, err))
		}
	}
	return errors.Join(errs...)
}

func (r resolution) apply(ctx context.Context, past history) error {
	to, err := parseRecipient(r.address)
	if err != nil {
		return err
	}
	records := past[normalizeAddress(to.address)].inDoubt
	if len(records) == 0 {
		return errNotInDoubt
	}
	for _, record := range records {
		if err := resolveRecord(ctx, record, r.arrived); err != nil {
			return err
		}
		fmt.Println("resolved:", record.Note)
	}
	return nil
}

// resolveRecord stores a message in doubt as sent if arrived is true, and otherwise releases its key.
func resolveRecord(ctx context.Context, record idem.Record, arrived bool) error {
	if arrived {
		return idem.Resolve(ctx, record, idemsmtp.Receipt{Reply: "found at the server"}, nil)
	}
	return idem.Resolve(ctx, record, idemsmtp.Receipt{}, idem.NotDone(errors.New("not found at the server")))
}
