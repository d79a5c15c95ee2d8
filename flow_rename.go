package idem

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/encoding/keycodec"
)

// DistinctStep declares that a step is not a renamed one.
//
// A resumed flow does not start a step that has no record while a step with the same fingerprint, recorded
// by an earlier run, has not been requested by this run, because that is what a renamed or moved step looks
// like. The step returns [ErrMismatch] instead. With DistinctStep it starts.
func DistinctStep() Option {
	return func(options *callOptions) { options.isDistinctStep = true }
}

// parallelBranchTimeout is how long a new step waits for a parallel branch to request a matching step.
const parallelBranchTimeout = time.Second

// A renameDetector tracks which steps of earlier runs the current run of a resumed flow has not requested.
// All nested flows share the detector of the outermost flow. A nil detector detects nothing.
type renameDetector struct {
	flow *claim

	loadLock chan struct{} // full while the steps are listed; guards loaded
	loaded   bool

	mu        sync.Mutex
	requested map[string]bool // by store key; true if the step's own steps count as requested too
	steps     map[string]earlierStep
	children  map[string][]string // store keys of steps, by the store key of their flow
	// unrequested groups the steps so that a loop of any length is skipped in constant time.
	unrequested map[[32]byte]map[stepGroup]map[string]struct{}
	changed     chan struct{} // if not nil, closed by the next request
}

// A stepGroup is the siblings that have the same first key part, such as the steps of a loop.
type stepGroup struct{ flowID, firstPart string }

type earlierStep struct {
	fingerprint [32]byte
	group       stepGroup
}

func newRenameDetector(flow *claim) *renameDetector {
	return &renameDetector{
		flow:        flow,
		loadLock:    make(chan struct{}, 1),
		requested:   make(map[string]bool),
		steps:       make(map[string]earlierStep),
		children:    make(map[string][]string),
		unrequested: make(map[[32]byte]map[stepGroup]map[string]struct{}),
	}
}

// markRequested records that this run has requested the step id and, if withSteps, its steps at any depth.
func (d *renameDetector) markRequested(id string, withSteps bool) {
	if d == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.requested[id] = withSteps
	d.removeUnrequested(id, withSteps)
	if d.changed != nil {
		close(d.changed)
		d.changed = nil
	}
}

func (d *renameDetector) removeUnrequested(id string, withSteps bool) {
	step, ok := d.steps[id]
	if !ok {
		return
	}
	groups := d.unrequested[step.fingerprint]
	delete(groups[step.group], id)
	if len(groups[step.group]) == 0 {
		delete(groups, step.group)
	}
	if withSteps {
		for _, child := range d.children[id] {
			d.removeUnrequested(child, true)
		}
	}
}

// checkNewStep returns an error if step, which has no record, looks like a renamed step.
func (d *renameDetector) checkNewStep(ctx context.Context, step *call) error {
	if d == nil || step.isDistinctStep {
		return nil
	}
	if err := d.loadSteps(ctx); err != nil {
		return newStoreError(ctx, step.key, err)
	}
	matchID, changed := d.findUnrequestedMatch(step)
	if matchID == "" {
		return nil
	}
	timeout := time.After(parallelBranchTimeout)
	for matchID != "" {
		select {
		case <-changed:
			matchID, changed = d.findUnrequestedMatch(step)
		case <-timeout:
			return newRenamedStepError(step.key, matchID)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// newRenamedStepError has the remedies in its reason, so that the flow's error includes them.
func newRenamedStepError(key Key, earlierID string) error {
	reason := fmt.Sprintf("not started: an earlier run recorded step %q with the same fingerprint, and this run "+
		"has not requested it, so it may have been renamed or moved; restore its name, or pass "+
		"idem.DistinctStep if step %q is a different step", formatStepName(earlierID), formatStepName(key.id))
	return &keyError{key: key, kind: ErrMismatch, reason: reason}
}

// findUnrequestedMatch returns the store key of an unrequested step that has the fingerprint of step and is
// outside its group, and a channel that the next request closes. It returns "" if there is none.
func (d *renameDetector) findUnrequestedMatch(step *call) (id string, changed <-chan struct{}) {
	ownGroup := stepGroup{step.flowID, step.key.Parts()[0]}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.changed == nil {
		d.changed = make(chan struct{})
	}
	for _, hash := range step.fingerprint.ListHashes() {
		for group, ids := range d.unrequested[hash] {
			if group == ownGroup {
				continue
			}
			for id := range ids {
				return id, d.changed
			}
		}
	}
	return "", nil
}

// loadSteps lists the flow's steps at every depth, unless that has been done. A run that starts no new step
// does not need them.
func (d *renameDetector) loadSteps(ctx context.Context) error {
	select {
	case d.loadLock <- struct{}{}:
		defer func() { <-d.loadLock }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if d.loaded {
		return nil
	}
	db, scope := d.flow.call.db, d.flow.call.key.scope
	steps := make(map[string]earlierStep)
	query := driver.Query{Prefix: keycodec.Tree(scope.name, d.flow.record.Token), PinnedOnly: true}
	for entry, err := range listEntries(ctx, query, db.store.List) {
		if err != nil {
			return err
		}
		key := Key{scope: scope, id: entry.Key}
		snapshot, err := db.decodeRecord(entry, 0)
		if err != nil {
			return fmt.Errorf("reading step %s: %w", key, err)
		}
		steps[key.id] = earlierStep{snapshot.Fingerprint, stepGroup{snapshot.Parent, key.Parts()[0]}}
	}
	d.indexSteps(steps)
	d.loaded = true
	return nil
}

func (d *renameDetector) indexSteps(steps map[string]earlierStep) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.steps = steps
	for id, step := range steps {
		d.children[step.group.flowID] = append(d.children[step.group.flowID], id)
		if d.unrequested[step.fingerprint] == nil {
			d.unrequested[step.fingerprint] = make(map[stepGroup]map[string]struct{})
		}
		groups := d.unrequested[step.fingerprint]
		if groups[step.group] == nil {
			groups[step.group] = make(map[string]struct{})
		}
		groups[step.group][id] = struct{}{}
	}
	for id, withSteps := range d.requested {
		d.removeUnrequested(id, withSteps)
	}
}
