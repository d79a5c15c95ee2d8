// Package observe contains recipes for monitoring an idem.DB: logging, metrics, and an alert
// on keys in doubt.
package observe

import (
	"context"
	"errors"
	"log/slog"

	"github.com/idem/idem"
)

// LogCalls returns an option for idem.Open that logs every call. The outcome selects the log level.
func LogCalls(logger *slog.Logger) idem.DBOption {
	return idem.Observe(func(ctx context.Context, event idem.Event) {
		level := slog.LevelWarn
		switch event.Outcome {
		case "done", "failed":
			level = slog.LevelDebug
		case "in_doubt", "not_saved", "result_type", "store_error":
			level = slog.LevelError
		}
		logger.Log(ctx, level, "idem call",
			"scope", event.Scope,
			"outcome", event.Outcome,
			"replayed", event.Replayed,
			"attempts", event.Attempts,
			"lookups", event.Lookups,
			"reconciled", event.Reconciled,
			"delayed", event.Delayed,
			"duration", event.Total,
		)
	})
}

// LogKeysInDoubt logs each key that is in doubt. Call it at start-up, because a crash leaves
// keys in doubt without emitting an event. It continues after a record that cannot be read, and
// returns the errors of all such records.
func LogKeysInDoubt(ctx context.Context, logger *slog.Logger, db *idem.DB) error {
	var errs []error
	for record, err := range db.List(ctx, idem.InDoubt) {
		if err != nil {
			errs = append(errs, err)
			continue
		}
		logger.ErrorContext(ctx, "key in doubt", "key", record.Key.String(), "since", record.Created)
	}
	return errors.Join(errs...)
}
