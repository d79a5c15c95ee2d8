package recordtest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/outbox"
)

// The values of the operations that PutOperations stores.
const (
	OperationInput   = "confidential input"
	OperationError   = "the server is unreachable"
	OperationNextRun = "2100-01-02T03:04:05Z"
)

// PutOperations stores two pending operations in scope. The key "delayed" is due at OperationNextRun. The key
// "exhausted" needs attention, because its only allowed attempt has failed with OperationError.
func PutOperations(t *testing.T, scope *idem.Scope) {
	t.Helper()
	box := assert.Must(outbox.New(scope, outbox.Config[string, string]{
		Handler: func(context.Context, string) (string, error) {
			return "", idem.NotDone(errors.New(OperationError))
		},
		Retry: idem.RetryPolicy{MaxAttempts: 1},
	}))
	runAt := outbox.RunAt(assert.Must(time.Parse(time.RFC3339, OperationNextRun)))
	assert.NoError(t, box.Enqueue(t.Context(), scope.Key("delayed"), OperationInput, runAt))
	assert.NoError(t, box.Enqueue(t.Context(), scope.Key("exhausted"), OperationInput))
	assert.NoError(t, box.Drain(t.Context()))
}

// DrainOperations runs the due operations of scope with a handler that succeeds, and returns their inputs.
func DrainOperations(t *testing.T, scope *idem.Scope) []string {
	t.Helper()
	var inputs []string
	box := assert.Must(outbox.New(scope, outbox.Config[string, string]{
		Handler: func(_ context.Context, input string) (string, error) {
			inputs = append(inputs, input)
			return "", nil
		},
		Workers: 1,
	}))
	assert.NoError(t, box.Drain(t.Context()))
	return inputs
}
