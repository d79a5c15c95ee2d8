package observe

import (
	"cmp"
	"context"
	"errors"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/idem/idem"
)

// MeasureCalls returns an option for idem.Open that counts and times calls, their retries,
// and the lookups of idem.Reconcile.
func MeasureCalls(meter metric.Meter) (idem.DBOption, error) {
	duration, durationErr := meter.Float64Histogram("idem.call.duration", metric.WithUnit("s"),
		metric.WithExplicitBucketBoundaries(0.001, 0.01, 0.1, 1, 10, 60))
	retries, retriesErr := meter.Int64Counter("idem.call.retries")
	retryDelay, retryDelayErr := meter.Float64Counter("idem.call.retry_delay", metric.WithUnit("s"))
	lookups, lookupsErr := meter.Int64Counter("idem.call.lookups")
	err := errors.Join(durationErr, retriesErr, retryDelayErr, lookupsErr)

	return idem.Observe(func(ctx context.Context, event idem.Event) {
		duration.Record(ctx, event.Total.Seconds(), metric.WithAttributes(
			attribute.String("scope", event.Scope),
			attribute.String("outcome", event.Outcome),
			attribute.Bool("replayed", event.Replayed),
			attribute.Bool("reconciled", event.Reconciled),
		))
		scope := metric.WithAttributes(attribute.String("scope", event.Scope))
		retries.Add(ctx, int64(event.Attempts-1), scope)
		retryDelay.Add(ctx, event.Delayed.Seconds(), scope)
		lookups.Add(ctx, int64(event.Lookups), scope)
	}), err
}

// RegisterInDoubtGauge registers a gauge of the number of keys in doubt in each scope. The gauge
// reads the store at every collection, so it includes the keys that a crash left in doubt. It also
// counts the records that cannot be read, because they need an operator too.
func RegisterInDoubtGauge(meter metric.Meter, db *idem.DB) error {
	observeCounts := func(ctx context.Context, gauge metric.Int64Observer) error {
		inDoubtCounts := make(map[string]int64)
		for _, scope := range db.Scopes() {
			inDoubtCounts[scope] = 0 // so that an alert can distinguish zero from missing data
		}
		var listErr error
		for record, err := range db.List(ctx, idem.InDoubt) {
			if err != nil {
				listErr = cmp.Or(listErr, err) // do not return: List continues after an unreadable record
			}
			inDoubtCounts[record.Key.Scope()]++ // an error is counted too, under the scope "" if it has no key
		}
		for scope, count := range inDoubtCounts {
			gauge.Observe(count, metric.WithAttributes(attribute.String("scope", scope)))
		}
		if listErr != nil {
			otel.Handle(listErr) // a periodic reader exports nothing if a callback returns an error
		}
		return nil
	}
	_, err := meter.Int64ObservableGauge("idem.keys.in_doubt", metric.WithInt64Callback(observeCounts))
	return err
}
