// Package idem provides idempotency keys: it makes an operation safe to retry.
//
// However calls with one key interleave, fail or crash, the effect happens at most once and every caller
// gets the same result. If the outcome cannot be known, idem reports [ErrInDoubt] and does not guess.
//
// # Calls
//
// [Open] a file, declare a [Scope] for each kind of operation, and wrap the operation in [Do]. Do claims the
// key durably, runs the function, stores its typed result, and replays that to every retry. A duplicate that
// arrives in the meantime waits for the result.
//
// The key identifies the operation: an order's ID, a message's ID, or an ID from [NewID] that was stored
// before the first call. The fingerprint is the request itself. If a key is reused with another request, the
// call gets [ErrMismatch] instead of the other request's result.
//
// # Errors
//
// An error's type does not tell whether the effect happened: a charge can succeed although its response is
// lost. So the function states what it knows. [NotDone] releases the key for a retry, and [Final] stores the
// failure as the outcome. Any other error, a panic or a crash leaves the key in doubt, and the function is not
// run again.
//
// # Retries
//
// [Retry] repeats a call for as long as that can get further. A key in doubt can be resolved in three ways.
// If the provider deduplicates requests, send it the [Token] and declare the call [Repeatable]. If it can
// search for the token, pass [Reconcile] a lookup function. Otherwise, find the key with [Scope.List], find
// out what happened, and call [Resolve].
//
// An effect is repeated only where you have allowed it: after the scope's retention, under Repeatable, or
// when something that did happen was declared NotDone.
//
// # Transactions and flows
//
// [DoTx] is for an effect inside the store's own database. The effect is committed with its key, so it
// happens exactly once and is never in doubt. [Flow] is for an operation with several effects: a retry runs
// only the remaining steps.
//
// # The outbox
//
// Package outbox stores an operation's input, and its workers make the Do or Flow call. So the operation
// finishes after a restart even if no caller retries.
//
// # Stores and other packages
//
// A bbolt file belongs to one process. Package sqlstore gives the same guarantee to many processes on SQLite
// or PostgreSQL, and [NewMemoryStore] gives it until the process exits.
//
// Package idemsmtp sends mail, idemhttp serves the Idempotency-Key header and makes outbound requests,
// idemadmin is a web page for resolving keys, and idemtest stages failures in your tests. The command idem
// inspects a file that no process has open.
package idem
