package idem

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/idem/idem/internal/encoding/keycodec"
)

// Forever is the retention of a scope whose outcomes never expire.
const Forever time.Duration = math.MaxInt64

// maxScopes limits the memory that a DB uses for an application that has a scope per tenant.
const maxScopes = 1024

// A Scope is a namespace of keys for one kind of operation. Get one from [DB.Scope].
type Scope struct {
	db        *DB
	name      string
	prefix    string // of its keys in the store
	retention time.Duration
	defaults  callOptions
}

// Scope returns the scope with this name, with opts as the defaults of its calls. If opts select no codec,
// the scope keeps the codec from an earlier call of Scope with this name.
//
// An outcome is kept for retention, counted from when it was stored. After that the key is new, and a
// retry runs fn again, so retention must be longer than the latest possible retry. Keys that are running,
// in doubt or unfinished never expire. A retention under one second must be a whole number of milliseconds,
// so that a number without a unit, such as 86400, is [ErrInvalid].
func (db *DB) Scope(name string, retention time.Duration, opts ...Option) *Scope {
	scope := db.newScope(name, retention)
	db.mu.Lock()
	defer db.mu.Unlock()
	earlier, isKnown := db.scopes[name]
	if isKnown {
		scope.defaults.codec = earlier.defaults.codec
	}
	scope.defaults.apply(opts)
	if scope.validate() == nil && (isKnown || len(db.scopes) < maxScopes) {
		db.scopes[name] = scope
	}
	return scope
}

func (db *DB) newScope(name string, retention time.Duration) *Scope {
	return &Scope{db: db, name: name, prefix: keycodec.Append("", name), retention: retention}
}

// findScope returns the scope for a key that was read from the store or parsed from text.
func (db *DB) findScope(name string) *Scope {
	db.mu.Lock()
	defer db.mu.Unlock()
	if scope := db.scopes[name]; scope != nil {
		return scope
	}
	return db.newScope(name, Forever)
}

// Scopes returns the first 1,024 names that were given to [DB.Scope], sorted.
func (db *DB) Scopes() []string {
	db.mu.Lock()
	defer db.mu.Unlock()
	return slices.Sorted(maps.Keys(db.scopes))
}

// RepeatWindow returns the duration of the scope's [Repeatable] option, or zero if it has none. It is for
// adapters, such as a middleware, that make calls in an application's scope.
func (s *Scope) RepeatWindow() time.Duration { return max(s.defaults.repeatWindow, 0) }

// MaxWait returns the duration of the scope's [MaxWait] option, and whether it has one. It is for adapters.
func (s *Scope) MaxWait() (time.Duration, bool) { return s.defaults.maxWait, s.defaults.hasMaxWait }

func (s *Scope) validate() error {
	switch {
	case s == nil || s.name == "":
		return errors.New("the scope has no name")
	case s.retention <= 0:
		return fmt.Errorf("retention of scope %q is %v; expected a positive duration or idem.Forever",
			s.name, s.retention)
	case lacksUnit(s.retention):
		return fmt.Errorf("retention of scope %q is %v, which suggests a missing unit; write it as in %d*time.Second",
			s.name, s.retention, int64(s.retention))
	}
	return nil
}

// lacksUnit reports whether d looks like a number of seconds or days that was passed as nanoseconds.
func lacksUnit(d time.Duration) bool { return d < time.Second && d%time.Millisecond != 0 }
