package driver

import (
	"context"
	"io"
)

// A Wrapper is a Store that passes keys and data to another Store unchanged, for example to record
// metrics or traces. If a Wrapper does not implement one of the optional interfaces of this package,
// idem uses the implementation of the wrapped store.
type Wrapper interface {
	Store

	// Unwrap returns the wrapped store.
	Unwrap() Store
}

// A TxStore is a Store that can commit the application's own writes, made through a Tx, atomically with
// an entry. idem.DoTx requires one.
type TxStore[Tx any] interface {
	Store

	// SwapTx begins a transaction, tests the preconditions of checks, and calls effect, at most once and
	// on the caller's goroutine. Other calls of SwapTx for the key of checks[0] wait until it ends. Unless
	// effect panics, it commits the returned [Commit]. Errors mean what they do for Swap, so ErrConflict
	// after effect has run means that its writes were rolled back.
	//
	// The Entry of checks[0] is a claim. If effect is able to commit writes by itself, the store ensures
	// that this claim is then stored, so that the key is not left absent. Only in that case does it
	// return an error after the zero Commit.
	SwapTx(ctx context.Context, checks []Write, effect func(Tx) Commit) error
}

// A Commit specifies how the transaction of a [TxStore] ends. The zero Commit rolls everything back.
type Commit struct {
	Entry  Entry // replaces the entry of checks[0], unless its Version is zero
	Effect bool  // commit the application's writes
}

// A TxWriter is a Store that can write entries inside a transaction that the application has begun, or that
// SwapTx has. The EnqueueTx method of package outbox requires one. Its methods must not wait for a lock or a
// connection that tx holds. They are not called concurrently with one tx.
type TxWriter[Tx any] interface {
	// GetInTx is Get, including the writes of tx. It may report any claim as held.
	GetInTx(ctx context.Context, tx Tx, key string) (Entry, error)

	// SwapInTx is Swap, except that the writes take effect if and when tx commits, and that tx remains usable
	// after [ErrConflict]. Each write is a Check or the Put of a [Pinned] entry; none is a claim, or has Lapsed
	// or Unpin set. Once the commit has returned, every read of the store sees the writes.
	SwapInTx(ctx context.Context, tx Tx, writes ...Write) error

	// NextSequence returns a positive number that is greater than every number that it has returned for tx,
	// or for a transaction that has committed. It does not make other transactions wait.
	NextSequence(ctx context.Context, tx Tx) (int64, error)
}

// A BackupStore is a Store that can copy itself. idem.DB.Backup requires one.
type BackupStore interface {
	// Backup writes a consistent snapshot to w, while other calls continue.
	Backup(ctx context.Context, w io.Writer) error
}

// An OptimisticClaimer is a Store for which a Get costs nearly as much as a claim.
type OptimisticClaimer interface {
	// ShouldClaimFirst reports whether the next call should try to claim its key without a Get. If the key
	// exists, the claim fails with [ErrConflict]; unless that is a [Conflict], the call then reads the key.
	ShouldClaimFirst() bool
}

// A Clock is a Store with a better source of time than the system clock, such as the clock of a database
// server. idem uses it for every timestamp, expiry and Repeatable window.
type Clock interface {
	// Now returns the current time in Unix nanoseconds. It does not block.
	Now() int64
}
