package idem

import (
	"context"
	"time"
)

// An Option configures one call or, if it is given to [DB.Scope], every call in the scope.
type Option func(*callOptions)

// callOptions are the options of one call: the scope's, and then the call's own.
type callOptions struct {
	repeatWindow   time.Duration // zero if the call is not Repeatable
	maxWait        time.Duration
	hasMaxWait     bool
	note           string
	codec          Codec
	info           *Info
	isDistinctStep bool
	retry          *RetryPolicy // nil without Retry
	lookup         lookupFunc   // nil without Reconcile
	worker         *worker      // nil unless an outbox makes the call
	minAge         time.Duration
}

func (options *callOptions) apply(opts []Option) {
	for _, opt := range opts {
		if opt != nil {
			opt(options)
		}
	}
}

// Repeatable declares that running fn again is harmless, or that the provider deduplicates by [Token], for
// this long after the key's first claim. Within that window, a call that finds the key in doubt runs fn
// again, one caller at a time, provided that the first claim was Repeatable too. The shorter of the two
// windows applies.
func Repeatable(within time.Duration) Option {
	return func(options *callOptions) { options.repeatWindow = within }
}

// MaxWait limits how long a duplicate waits for the running call, after which it gets [ErrInProgress].
// Zero does not wait. The default is to wait until the context ends.
func MaxWait(d time.Duration) Option {
	return func(options *callOptions) {
		options.maxWait = max(d, 0)
		options.hasMaxWait = true
	}
}

// Note stores text with the claim, so that whoever finds the key in doubt can tell what the operation was.
// The text is truncated to 4 KiB.
func Note(text string) Option {
	return func(options *callOptions) { options.note = truncateText(text) }
}

// A Codec encodes and decodes results. Both methods are given a pointer: the result itself if its type is
// a pointer type, and otherwise its address. Unmarshal may retain data.
type Codec interface {
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

// WithCodec stores results with codec instead of JSON. Strings and byte slices bypass it, and results that
// were stored as JSON still replay. Whether a result survives the round trip, or a change of its type,
// then depends on codec.
func WithCodec(codec Codec) Option {
	return func(options *callOptions) { options.codec = codec }
}

// A DBOption configures [Open] or [New].
type DBOption func(*dbOptions)

type dbOptions struct {
	lockWait time.Duration
	observe  func(context.Context, Event)
}

func buildDBOptions(opts []DBOption) dbOptions {
	options := dbOptions{lockWait: 5 * time.Second}
	for _, opt := range opts {
		if opt != nil {
			opt(&options)
		}
	}
	return options
}

// LockWait sets how long [Open] waits for another process to close the file, after which it returns
// [ErrLocked]. Zero does not wait. The default is 5 seconds.
func LockWait(d time.Duration) DBOption {
	return func(options *dbOptions) { options.lockWait = d }
}
