// Package outbox_test tests the outbox on each durable store, with real processes and at scale.
package outbox_test

import (
	"iter"
	"strconv"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.RunMain[program](m) }

// A program is the code of a child process. Exactly one field is set.
type program struct {
	Service        *service
	BacklogWorker  *backlogWorker
	CrashingWorker *crashingWorker
	PausingWorker  *pausingWorker
}

func (p program) Run() error {
	switch {
	case p.Service != nil:
		return p.Service.run()
	case p.BacklogWorker != nil:
		return p.BacklogWorker.run()
	case p.PausingWorker != nil:
		return p.PausingWorker.run()
	default:
		return p.CrashingWorker.run()
	}
}

func openScope(db *idem.DB) *idem.Scope { return db.Scope("operations", 24*time.Hour) }

// buildKey returns the key of the operation with this number, which is also its input.
func buildKey(db *idem.DB, operation int) idem.Key { return openScope(db).Key(strconv.Itoa(operation)) }

// generateOperations yields the operations first, first+step, ... that are below end.
func generateOperations(db *idem.DB, first, end, step int) iter.Seq2[idem.Key, int] {
	return func(yield func(idem.Key, int) bool) {
		for operation := first; operation < end; operation += step {
			if !yield(buildKey(db, operation), operation) {
				return
			}
		}
	}
}
