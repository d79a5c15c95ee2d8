package observe_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/examples/recipes/observe"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestLogReportsOutcomesAndKeysInDoubtButNoResults(t *testing.T) {
	var output strings.Builder
	logger := slog.New(slog.NewTextHandler(&output, &slog.HandlerOptions{Level: slog.LevelDebug}))
	db := idemtest.New(t, observe.LogCalls(logger))
	mail := db.Scope("mail", idem.Forever)

	_, err := idem.Do(t.Context(), mail.Key("ann"), nil, func(context.Context) (string, error) { return "secret", nil })
	assert.NoError(t, err)
	idemtest.PutInDoubt(t, mail.Key("bob"), nil)
	assert.NoError(t, observe.LogKeysInDoubt(t.Context(), logger, db))

	assert.Contains(t, output.String(), `level=DEBUG msg="idem call" scope=mail outcome=done`)
	assert.Contains(t, output.String(), `level=ERROR msg="idem call" scope=mail outcome=in_doubt`)
	assert.Contains(t, output.String(), `level=ERROR msg="key in doubt" key=mail/bob`)
	if strings.Contains(output.String(), "secret") {
		t.Errorf("the log contains a result:\n%s", &output)
	}
}

func TestLogReportsRetriesAndReconciliation(t *testing.T) {
	var output strings.Builder
	logger := slog.New(slog.NewTextHandler(&output, &slog.HandlerOptions{Level: slog.LevelDebug}))
	reconcileLostResponse(t, idemtest.New(t, observe.LogCalls(logger)))
	assert.Contains(t, output.String(), "outcome=done replayed=false attempts=2 lookups=1 reconciled=true delayed=")
}

func TestLogKeysInDoubtContinuesAfterUnreadableRecord(t *testing.T) {
	var output strings.Builder
	logger := slog.New(slog.NewTextHandler(&output, nil))
	assert.ErrorContains(t, observe.LogKeysInDoubt(t.Context(), logger, openDBWithUnreadableRecord(t)), "mail/bob")
	assert.Contains(t, output.String(), "key=mail/ann")
	assert.Contains(t, output.String(), "key=mail/carol")
}
