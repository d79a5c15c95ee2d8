package sim

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/idem/idem"
)

// formatModelKey returns the model's name for the key of record.
func formatModelKey(record idem.Record) string {
	name := record.Key.Parts()[0]
	if record.Parent == (idem.Key{}) {
		return name
	}
	flowTokens := strings.Split(record.Key.String(), "/")[1] // The text is scope/~root.parent/name.
	return flowTokens[len(flowTokens)-len(record.Token):] + "/" + name
}

// compareRecords orders records by the age of their flow and then by name, since tokens are random.
func (m *model) compareRecords(a, b idem.Record) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	findFlowIndex := func(key string) int {
		return slices.IndexFunc(m.generations, func(flow *keyGeneration) bool {
			return strings.HasPrefix(key, flow.token)
		})
	}
	keyA, keyB := formatModelKey(a), formatModelKey(b)
	return cmp.Or(findFlowIndex(keyA)-findFlowIndex(keyB), strings.Compare(keyA, keyB))
}

// beginResolve registers a call of Resolve that is about to be made, and returns the ID of its outcome.
func (m *model) beginResolve(record idem.Record, resolution move) (generation *keyGeneration, id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	generation = m.findOrBeginGeneration(formatModelKey(record), record.Token, record.IsFlow)
	id = m.newID()
	generation.pendingResolves = append(generation.pendingResolves, id)
	if resolution == returnNotDone {
		generation.releaseCount++
	} else {
		generation.proposeOutcome(id)
	}
	return generation, id
}

// endResolve checks err, which Resolve has returned.
func (m *model) endResolve(generation *keyGeneration, id string, resolution move, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.markReached("a Resolve", err == nil)
	m.markReached("a Resolve over a lapsed claim", err == nil && generation.lapsedAttemptCount > 0)
	if index := slices.Index(generation.pendingResolves, id); index >= 0 {
		generation.pendingResolves = slices.Delete(generation.pendingResolves, index, index+1)
	} else if err == nil {
		m.reportViolation("1: Resolve succeeded, although fn ran again after its record was read")
	}
	isRejected := errors.Is(err, idem.ErrStale) || errors.Is(err, idem.ErrInvalid)
	switch {
	case isRejected && resolution == returnNotDone:
		generation.releaseCount--
	case isRejected:
		delete(generation.proposedOutcomes, id)
	case err == nil && resolution != returnNotDone:
		m.commitOutcome(generation, id)
	case err == nil && (generation.outcome != "" || generation.isFlow):
		m.reportViolation("2: Resolve released a flow, or a key that has an outcome")
	}
}
