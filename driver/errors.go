package driver

import "errors"

// ErrConflict reports that the precondition of a [Write] did not hold. Nothing was changed.
var ErrConflict = errors.New("entry was changed concurrently")

// A Conflict is an [ErrConflict] that a store may return to save its caller a Get.
type Conflict struct {
	Found Entry // what a Get of the first write's key returns, at some time during the Swap
}

func (*Conflict) Error() string { return ErrConflict.Error() }
func (*Conflict) Unwrap() error { return ErrConflict }

// ErrCorrupt is idem.ErrCorrupt. A store wraps it when it detects corruption.
var ErrCorrupt = errors.New("store is corrupt")

// A store wraps these errors to tell idem what a repeated operation can achieve. A caller may retry after
// any other error of a store, but idem does not repeat the write in the background.
var (
	// ErrUnavailable reports that the store cannot be written or reached now, and may recover by itself.
	// If it fails the write that ends a claim, idem repeats that write until the DB is closed.
	ErrUnavailable = errors.New("store is unavailable")

	// ErrPermanent reports that the operation fails in the same way until an operator intervenes.
	ErrPermanent = errors.New("store has failed permanently")
)
