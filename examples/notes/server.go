package main

import (
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"sync"
)

// A fakeServer keeps edits in memory. It applies one edit for each idempotency key, in order of arrival.
type fakeServer struct {
	log io.Writer

	mu          sync.Mutex
	appliedKeys map[string]bool
	edits       map[string][]Edit // by note
	lockedNote  string            // its edits are rejected
}

// newFakeServer returns a server that prints each edit that it applies to log.
func newFakeServer(log io.Writer) *fakeServer {
	return &fakeServer{log: log, appliedKeys: map[string]bool{}, edits: map[string][]Edit{}}
}

func (s *fakeServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var edit Edit
	if err := json.UnmarshalRead(r.Body, &edit); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch key := r.Header.Get("Idempotency-Key"); {
	case s.appliedKeys[key]:
		w.WriteHeader(http.StatusNoContent)
	case edit.Note == s.lockedNote:
		w.WriteHeader(http.StatusLocked)
	default:
		s.appliedKeys[key] = true
		s.edits[edit.Note] = append(s.edits[edit.Note], edit)
		fmt.Fprintln(s.log, "server: applied", edit)
		w.WriteHeader(http.StatusNoContent)
	}
}

// setLockedNote locks the note with this name, and unlocks every other.
func (s *fakeServer) setLockedNote(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lockedNote = name
}
