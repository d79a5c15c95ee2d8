package observe_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/idem/idem"
	"github.com/idem/idem/examples/recipes/observe"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/internal/testsupport/recordtest"
)

// openMeasuredDB returns a DB with all of the recipe's instruments, and the reader of their metrics.
func openMeasuredDB(t *testing.T) (*idem.DB, sdk.Reader) {
	reader := sdk.NewManualReader()
	meter := sdk.NewMeterProvider(sdk.WithReader(reader)).Meter("test")
	option, err := observe.MeasureCalls(meter)
	assert.NoError(t, err)
	db := idemtest.New(t, option)
	assert.NoError(t, observe.RegisterInDoubtGauge(meter, db))
	return db, reader
}

// collectMetric returns the current data of the named metric.
func collectMetric[Data metricdata.Aggregation](t *testing.T, reader sdk.Reader, name string) Data {
	t.Helper()
	var collected metricdata.ResourceMetrics
	assert.NoError(t, reader.Collect(t.Context(), &collected))
	metrics := collected.ScopeMetrics[0].Metrics
	index := slices.IndexFunc(metrics, func(metric metricdata.Metrics) bool { return metric.Name == name })
	if index < 0 {
		t.Fatalf("metric %q was not collected", name)
	}
	return metrics[index].Data.(Data)
}

func TestMetricsCountCallsAndKeysInDoubt(t *testing.T) {
	db, reader := openMeasuredDB(t)
	assertMetrics := func(expectedCalls uint64, expectedInDoubt int64) {
		t.Helper()
		calls := collectMetric[metricdata.Histogram[float64]](t, reader, "idem.call.duration").DataPoints[0]
		outcome, _ := calls.Attributes.Value("outcome")
		assert.Equal(t, outcome.AsString(), "in_doubt")
		assert.Equal(t, calls.Count, expectedCalls)
		inDoubt := collectMetric[metricdata.Gauge[int64]](t, reader, "idem.keys.in_doubt").DataPoints[0]
		assert.Equal(t, inDoubt.Value, expectedInDoubt)
	}

	record := idemtest.PutInDoubt(t, db.Scope("mail", idem.Forever).Key("bob"), nil)
	assertMetrics(1, 1)
	assert.NoError(t, idem.Resolve(t.Context(), record, "sent", nil))
	assertMetrics(1, 0)
}

// reconcileLostResponse makes one call that takes two attempts: a lost response, and then a lookup.
func reconcileLostResponse(t *testing.T, db *idem.DB) {
	send := func(context.Context) (string, error) { return "", errors.New("response lost") }
	lookup := func(context.Context) (string, error) { return "sent", nil }
	_, err := idem.Do(t.Context(), db.Scope("mail", idem.Forever).Key("ann"), nil, send,
		idem.Retry(idem.RetryPolicy{InitialDelay: time.Millisecond}), idem.Reconcile(time.Minute, lookup))
	assert.NoError(t, err)
}

func TestMetricsReportRetriesAndReconciliation(t *testing.T) {
	db, reader := openMeasuredDB(t)
	reconcileLostResponse(t, db)

	calls := collectMetric[metricdata.Histogram[float64]](t, reader, "idem.call.duration").DataPoints[0]
	reconciled, _ := calls.Attributes.Value("reconciled")
	assert.Equal(t, reconciled.AsBool(), true)
	assert.Equal(t, collectMetric[metricdata.Sum[int64]](t, reader, "idem.call.retries").DataPoints[0].Value, 1)
	assert.Equal(t, collectMetric[metricdata.Sum[int64]](t, reader, "idem.call.lookups").DataPoints[0].Value, 1)
	delay := collectMetric[metricdata.Sum[float64]](t, reader, "idem.call.retry_delay").DataPoints[0].Value
	if delay <= 0 {
		t.Errorf("got a retry delay of %v s, expected a positive one", delay)
	}
}

// openDBWithUnreadableRecord returns a DB with three keys in doubt, of which mail/bob cannot be read.
func openDBWithUnreadableRecord(t *testing.T) *idem.DB {
	store := idem.NewMemoryStore()
	db := idem.New(store)
	t.Cleanup(func() { db.Close() })
	for _, recipient := range []string{"ann", "bob", "carol"} {
		idemtest.PutInDoubt(t, db.Scope("mail", idem.Forever).Key(recipient), nil)
	}
	recordtest.SetNewerVersion(t, store, "mail", "bob")
	return db
}

func TestInDoubtGaugeCountsAllKeysWhenOneRecordIsUnreadable(t *testing.T) {
	reader := sdk.NewManualReader()
	meter := sdk.NewMeterProvider(sdk.WithReader(reader)).Meter("test")
	assert.NoError(t, observe.RegisterInDoubtGauge(meter, openDBWithUnreadableRecord(t)))
	assert.Equal(t, collectMetric[metricdata.Gauge[int64]](t, reader, "idem.keys.in_doubt").DataPoints[0].Value, 3)
}
