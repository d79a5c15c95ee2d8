package workload

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
)

// An EventKind is the type of an [Event].
type EventKind int

// The kinds of event.
const (
	JobStarted        EventKind = iota + 1 // job number Job was started
	EffectStarted                          // the fn of call Name was entered
	RepeatableStarted                      // the Repeatable fn of call Name was entered with the token Text
	TxRepeated                             // the transaction of call Name found its own earlier write
	OutcomeReturned                        // call Name returned the outcome whose digest is Text

	OutboxStarted      // an OutboxLoad began to run
	OperationEnqueued  // operation number Job of an outbox was acknowledged
	OperationPerformed // it had its effect, with the result Text
	OperationCanceled  // Cancel returned nil for it
	OperationReturned  // Wait returned its result Text
)

// An Event is an observation made outside the store.
type Event struct {
	Kind EventKind
	Job  int
	Name string
	Text string
}

// The violations of the guarantee that a [Ledger] detects.
var (
	ErrRepeated  = errors.New("an effect was repeated")
	ErrChanged   = errors.New("an outcome changed")
	ErrLost      = errors.New("an outcome was not replayed")
	ErrUnlisted  = errors.New("a record is missing from List, or is stale there")
	ErrNotAtomic = errors.New("a transaction's effect and its record differ")
)

// A Ledger records events and checks them against the at-most-once guarantee. Record, Clone and Err
// are safe for concurrent use.
type Ledger struct {
	mu             sync.Mutex
	startedJobs    map[int]bool
	effects        map[string]string // by call name: the token if the call is Repeatable, else ""
	outcomes       map[string]string // by call name: the digest
	jobsWithEvents map[string]bool   // by job name: one of its calls had an effect or an outcome
	newOutcomes    map[string]bool   // by call name: it returned an outcome since Clone or RetryJobs
	outbox         outboxHistory
	violations     []error
}

// NewLedger returns an empty ledger.
func NewLedger() *Ledger {
	return &Ledger{
		startedJobs:    map[int]bool{},
		effects:        map[string]string{},
		outcomes:       map[string]string{},
		jobsWithEvents: map[string]bool{},
		newOutcomes:    map[string]bool{},
		outbox:         outboxHistory{performed: map[int]string{}, acknowledged: map[int]idem.State{}},
	}
}

// Clone returns an independent copy of l.
func (l *Ledger) Clone() *Ledger {
	l.mu.Lock()
	defer l.mu.Unlock()
	return &Ledger{
		startedJobs:    maps.Clone(l.startedJobs),
		effects:        maps.Clone(l.effects),
		outcomes:       maps.Clone(l.outcomes),
		jobsWithEvents: maps.Clone(l.jobsWithEvents),
		newOutcomes:    map[string]bool{},
		outbox:         l.outbox.clone(),
		violations:     slices.Clone(l.violations),
	}
}

// Record adds event to the ledger.
func (l *Ledger) Record(event Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	jobName, _, _ := strings.Cut(event.Name, "/")
	l.jobsWithEvents[jobName] = true
	firstOutcome, hasOutcome := l.outcomes[event.Name]
	switch event.Kind {
	case JobStarted:
		l.startedJobs[event.Job] = true
	case EffectStarted, RepeatableStarted, TxRepeated:
		token, hasStarted := l.effects[event.Name]
		isValidRerun := event.Kind == RepeatableStarted && token == event.Text
		if hasOutcome || event.Kind == TxRepeated || hasStarted && !isValidRerun {
			l.addViolation(ErrRepeated, event.Name)
		}
		l.effects[event.Name] = event.Text
	case OutcomeReturned:
		if hasOutcome && firstOutcome != event.Text {
			l.addViolation(ErrChanged, event.Name)
		}
		l.outcomes[event.Name] = event.Text
		l.newOutcomes[event.Name] = true
	default:
		l.recordOperationEvent(event)
	}
}

func (l *Ledger) addViolation(kind error, callName string) {
	l.violations = append(l.violations, fmt.Errorf("%w: %s", kind, callName))
}

// Err returns the violations detected so far.
func (l *Ledger) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return errors.Join(l.violations...)
}

// EffectCount returns the number of calls whose effect was started.
func (l *Ledger) EffectCount() int { return len(l.effects) }

// OutcomeCount returns the number of calls that returned a value or a final error.
func (l *Ledger) OutcomeCount() int { return len(l.outcomes) }

// Verify lists db, retries every job, runs new jobs, checks the transactions' effects and drains the
// outbox. It returns the violations and the first error of each stage, and does not modify l.
func (l *Ledger) Verify(ctx context.Context, db *idem.DB) error {
	clone := l.Clone()
	nextJob := 0
	for number := range clone.startedJobs {
		nextJob = max(nextJob, number+1)
	}
	return errors.Join(
		clone.VerifyList(ctx, db),
		clone.RetryJobs(ctx, db),
		clone.RunNewJobs(ctx, db, nextJob, nextJob+JobKindCount),
		clone.verifyTransactions(ctx, db),
		clone.verifyOutbox(ctx, db),
		clone.Err(),
	)
}

// VerifyList checks that db lists every call whose effect was started, and every returned outcome
// unchanged.
func (l *Ledger) VerifyList(ctx context.Context, db *idem.DB) error {
	listed := make(map[string]bool)
	for record, err := range db.Scope("jobs", idem.Forever).List(ctx) {
		if err != nil {
			return err
		}
		stored, isTerminal := formatStoredOutcome(record)
		returned, hasOutcome := l.outcomes[record.Note]
		if hasOutcome && isTerminal && returned != computeDigest(stored) {
			l.addViolation(ErrChanged, record.Note+", in List")
		}
		if isTerminal || !hasOutcome {
			listed[record.Note] = true
		}
	}
	for _, calls := range []map[string]string{l.effects, l.outcomes} {
		for callName := range calls {
			if !listed[callName] {
				return fmt.Errorf("%w: %s", ErrUnlisted, callName)
			}
		}
	}
	return nil
}

func formatStoredOutcome(record idem.Record) (text string, isTerminal bool) {
	switch record.State {
	case idem.Done:
		return string(record.Result), true
	case idem.Failed:
		return record.LastError, true
	default:
		return "", false
	}
}

// RetryJobs reruns every job that had an effect or an outcome, and returns the first error. A job
// that had an outcome must return it again, or fail with a store error.
func (l *Ledger) RetryJobs(ctx context.Context, db *idem.DB) error {
	clear(l.newOutcomes)
	load := l.newLoad(db)
	var firstError error
	for _, number := range slices.Sorted(maps.Keys(l.startedJobs)) {
		jobName := formatJobName(number)
		if !l.jobsWithEvents[jobName] {
			continue
		}
		err := load.RunJob(ctx, number)
		if firstError == nil {
			firstError = err
		}
		for _, callName := range []string{jobName, jobName + txSuffix} {
			if _, hasOutcome := l.outcomes[callName]; hasOutcome && !l.newOutcomes[callName] && err == nil {
				l.addViolation(ErrLost, callName)
			}
		}
	}
	return firstError
}

// RunNewJobs runs the jobs numbered [first, end) sequentially.
func (l *Ledger) RunNewJobs(ctx context.Context, db *idem.DB, first, end int) error {
	return l.newLoad(db).RunJobs(ctx, 1, first, end)
}

func (l *Ledger) newLoad(db *idem.DB) Load {
	return Load{DB: db, Retention: idem.Forever, OnEvent: l.Record}
}

// verifyTransactions checks that the write of every DoTx that returned an outcome is in the file.
func (l *Ledger) verifyTransactions(ctx context.Context, db *idem.DB) error {
	errRollback := errors.New("roll back the read-only transaction")
	key := db.Scope("audit", idem.Forever).Key("audit")
	_, err := idem.DoTx(ctx, key, nil, func(_ context.Context, tx *bolt.Tx) (bool, error) {
		bucket := tx.Bucket(effectsBucket)
		for callName, returned := range l.outcomes {
			if !strings.HasSuffix(callName, txSuffix) {
				continue
			}
			if bucket == nil || computeDigest(string(bucket.Get([]byte(callName)))) != returned {
				l.addViolation(ErrNotAtomic, callName)
			}
		}
		return false, errRollback
	})
	if errors.Is(err, errRollback) {
		return nil
	}
	return err
}
