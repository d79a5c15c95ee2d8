package sim

// This file models the external service that a call with Reconcile uses. The provider does not deduplicate
// requests, except that it honors a Repeatable window. It accepts a request some time after fn sends it, and
// its search finds the request some time after that. Both delays together are at most minAge, and the
// scheduler chooses them implicitly: until that limit, each search may or may not find the request.
//
// The model knows which requests were sent, and nothing about how idem measures minAge. So a lookup that is
// trusted too early shows up as what it causes: a second effect.

import (
	"context"
	"time"
)

// A providerRequest is a request that has had its effect, or is in transit and will have it.
type providerRequest struct {
	id           string    // of the attempt that sent it
	searchableAt time.Time // every search that starts at or after this time finds it
}

// callProvider is the fn of a call with Reconcile. An error before the request means that it was lost on the
// way, and an error after it means that the response was.
func (s *simulation[Tx]) callProvider(ctx context.Context, current *attempt) (result, error) {
	ending := suspend(ctx, beforeRequest, sendRequest, returnFinal, returnNotDone, returnError)
	if ending != sendRequest {
		return s.endFn(current, ending)
	}
	if !s.model.acceptRequest(current) {
		return s.endFn(current, returnNotDone)
	}
	return s.endFn(current, suspend(ctx, beforeResponse, returnValue, returnError, raisePanic, returnUnstorable))
}

// acceptRequest records the request of an attempt, and returns false if the attempt can no longer send one.
//
// An owner whose lease has lapsed can still send. The guarantee assumes that its pause, the transit and the
// search lag together are at most minAge; after that, the owner has noticed that its context is canceled.
func (m *model) acceptRequest(current *attempt) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	searchableAt := time.Now().Add(minAge)
	if current.hasLapsed {
		searchableAt = current.lapsedAt.Add(minAge)
	}
	if !time.Now().Before(searchableAt) {
		return false
	}
	generation := current.generation
	generation.possibleEffectCount++
	switch {
	case generation.request == nil:
		generation.request = &providerRequest{current.id, searchableAt}
	case !generation.isRepeatable:
		m.reportViolation("1: the provider accepted two requests for one key")
	}
	return true
}

// searchProvider is the lookup of a call with Reconcile. It sees the provider's state as of its start.
func (s *simulation[Tx]) searchProvider(ctx context.Context, call *callState) (result, error) {
	current, request := s.model.beginLookup(ctx, call)
	var moves []move
	if request != nil {
		moves = append(moves, reportFound)
	}
	if request == nil || time.Now().Before(request.searchableAt) {
		moves = append(moves, reportNotFound)
	}
	ending := suspend(ctx, inLookup, append(moves, returnError, raisePanic)...)
	switch ending {
	case reportFound:
		s.model.endAttempt(current, returnValue, request.id)
		return buildReturnValues(returnValue, request.id)
	case reportNotFound:
		s.model.markReached("a search that misses an accepted request", request != nil)
		return s.endFn(current, returnNotDone)
	}
	return s.endFn(current, ending)
}
