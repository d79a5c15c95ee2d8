package main

import (
	"context"
	"testing"
	"time"

	"github.com/idem/idem/internal/testsupport/assert"
)

func TestMeasureRejectsIncorrectSystem(t *testing.T) {
	for name, test := range map[string]struct {
		workload      workload
		expectedError string
		call          func(*fixture) (receipt, error)
	}{
		"skips the operation": {first64, "executions", func(f *fixture) (receipt, error) {
			return f.receipt, nil
		}},
		"repeats the operation": {replay64, "executions", func(f *fixture) (receipt, error) {
			return f.runOperation(context.Background())
		}},
		"returns a wrong result": {first1, "wrong result", func(*fixture) (receipt, error) {
			return receipt{}, nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			incorrectSystem := system{name, func(f *fixture) callFunc {
				return func(string) (receipt, error) { return test.call(f) }
			}}
			r := &runner{ctx: t.Context(), duration: time.Millisecond, tempDirectory: t.TempDir()}
			_, err := r.measure(benchmark{group: peersGroup, workload: test.workload, subject: incorrectSystem})
			assert.ErrorContains(t, err, test.expectedError)
		})
	}
}

func TestMeasureRejectsQueueThatRepeatsOperations(t *testing.T) {
	repeatingQueue := newQueueSystem("repeats the operation", func(f *fixture, handle handlerFunc) queueClient {
		enqueue := func(string) error {
			must(handle(t.Context(), f.order))
			must(handle(t.Context(), f.order))
			return nil
		}
		return queueClient{enqueue: enqueue, countUnfinished: func() int { return 0 }}
	})
	r := &runner{ctx: t.Context(), duration: time.Millisecond, tempDirectory: t.TempDir()}
	_, err := r.measure(benchmark{group: outboxGroup, workload: enqueue1, subject: repeatingQueue})
	assert.ErrorContains(t, err, "executions")
}
