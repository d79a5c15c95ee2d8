package idem

// This file is the state machine. Its functions perform no I/O and read no clock.
//
//	absent, expired --claim--> Running --value--> Done
//	Unfinished      --claim--> Running --Final--> Failed
//	InDoubt    --Repeatable--> Running --NotDone--> absent, or InDoubt after an attempt in doubt
//	                           Running --other error, panic, crash--> InDoubt, or Unfinished for a flow
//	InDoubt     --Reconcile--> Running (lookup) --value, Final--> Done, Failed
//	                           Running (lookup) --NotDone after minAge--> Running (fn)
//	                           Running (lookup) --anything else--> InDoubt
//	InDoubt, Unfinished --Resolve--> Done, Failed, or absent

import (
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/encoding/fingerprint"
	"github.com/idem/idem/internal/encoding/keycodec"
	"github.com/idem/idem/internal/encoding/record"
)

// A request is what the state machine knows about a call.
type request struct {
	callOptions
	isFlow      bool
	isTx        bool
	fingerprint fingerprint.Fingerprint
	resultShape []byte // set before a claim; see package resultshape
	retention   time.Duration
	flowID      string // for a step, the store key of its flow
}

// An action is what a call does about the record that it has read.
type action uint8

const (
	actionExecute           action = iota // claim the key and run fn
	actionReconcile                       // claim the key and run the lookup
	actionReplay                          // return the stored outcome
	actionWait                            // wait for the claim's owner, and read again
	actionReportInDoubt                   // return ErrInDoubt
	actionRejectFingerprint               // the key belongs to another request
	actionRejectKind                      // the key is used both for a Flow and for a single call
	actionRejectTx                        // the key is enqueued, and the call is a DoTx
	actionYield                           // the call is a worker's, and another caller has taken its operation
	actionRejectHashVersion               // the stored fingerprint cannot be compared
)

// decideAction returns what a call with req does about current.
func decideAction(req *request, current *recordSnapshot) action {
	state := current.state()
	if req.worker != nil && req.worker.policy != nil {
		if state == Running || !isInPosition(current.Operation, req.worker.position) {
			return actionYield
		}
	}
	if state == absent {
		return actionExecute
	}
	if rejection, isMatch := compareFingerprint(req, current); !isMatch {
		return rejection
	}
	switch {
	case state.isTerminal():
		return actionReplay
	case req.isTx && current.Operation != nil:
		return actionRejectTx
	case state == Pending:
		return actionExecute
	case current.Flow != req.isFlow:
		return actionRejectKind
	case state == Running:
		return actionWait
	case state == Unfinished:
		return actionExecute
	}
	return decideInDoubtAction(req, &current.Record, current.readAt)
}

// compareFingerprint reports whether current belongs to the request of req, and if not, how to reject req.
func compareFingerprint(req *request, current *recordSnapshot) (rejection action, isMatch bool) {
	switch {
	case req.worker != nil, current.Algorithm == record.NoFingerprint && current.state().isTerminal():
		return 0, true
	case current.Algorithm == record.NoFingerprint || current.Algorithm > fingerprint.LatestVersion:
		return actionRejectHashVersion, false
	}
	return actionRejectFingerprint, req.fingerprint.Matches(current.Algorithm, current.Fingerprint)
}

// decideInDoubtAction returns what a call with req does, at time now, about rec if that is in doubt.
func decideInDoubtAction(req *request, rec *record.Record, now int64) action {
	switch {
	case isInRepeatWindow(req, rec, now):
		return actionExecute
	case req.lookup != nil:
		return actionReconcile
	}
	return actionReportInDoubt
}

// isInRepeatWindow reports whether both req and the first claim of rec allow a rerun at time now.
func isInRepeatWindow(req *request, rec *record.Record, now int64) bool {
	window := min(req.repeatWindow, rec.Repeatable)
	age := time.Duration(now - rec.Created)
	return window > 0 && -maxClockAdjustment < age && age < window
}

// maxClockAdjustment is how far in the future a claim's time may be. Beyond that, the clock was or is wrong,
// and the claim's age is unknown.
const maxClockAdjustment = time.Minute

// buildClaim returns the record that claims the key for an attempt of req, in place of previous.
func buildClaim(req *request, previous *recordSnapshot, newToken func() uuid.UUID, owner string) record.Record {
	claim := previous.Record
	if previous.state() == absent {
		claim = record.Record{
			Algorithm:   req.fingerprint.Version,
			Fingerprint: req.fingerprint.Hash,
			Token:       newToken(),
			Parent:      req.flowID,
		}
	}
	if previous.state() == absent || previous.state() == Pending { // no earlier attempt has had an effect
		claim.Flow = req.isFlow
		claim.Created = previous.readAt
		claim.Repeatable = req.repeatWindow
		claim.Reconcilable = true
	}
	if !previous.provedNotDone { // otherwise the lookup has counted it
		claim.Operation = countAttempt(req, claim.Operation)
	}
	claim.State = record.Running
	claim.Updated = previous.readAt
	claim.Retention = req.retention
	claim.Owner = owner
	claim.Result = req.resultShape
	claim.Attempts++
	claim.AttemptEnded = 0
	// A lookup that finds nothing is proof only if every attempt in doubt has sent the token.
	claim.Reconcilable = claim.Reconcilable && req.lookup != nil
	if req.note != "" {
		claim.Note = req.note
	}
	return claim
}

// buildLookupClaim returns the record that claims previous, which is in doubt, for a lookup. It keeps the
// owner, error and number of the attempt in doubt.
func buildLookupClaim(req *request, previous *recordSnapshot) record.Record {
	claim := previous.Record
	claim.State = record.Running
	claim.Updated = previous.readAt
	claim.AttemptEnded = findAttemptEnd(previous)
	if time.Duration(claim.AttemptEnded-previous.readAt) > maxClockAdjustment {
		claim.AttemptEnded = previous.readAt // the clock was ahead, so minAge would not start until that time
	}
	claim.Operation = countAttempt(req, claim.Operation)
	return claim
}

func isLookupClaim(rec *record.Record) bool {
	return rec.State == record.Running && rec.AttemptEnded != 0
}

// findAttemptEnd returns the time by which the last attempt of a record in doubt is known to have ended.
func findAttemptEnd(current *recordSnapshot) int64 {
	switch {
	case current.AttemptEnded != 0:
		return current.AttemptEnded
	case current.lapsed: // Updated is when the attempt started, and fn may have run until now
		return current.readAt
	}
	return current.Updated
}

// computeRemainingMinAge returns how much of minAge is left, at time now, for the record of a lookup.
func computeRemainingMinAge(minAge time.Duration, lookupClaim *record.Record, now int64) time.Duration {
	return minAge - max(time.Duration(now-lookupClaim.AttemptEnded), 0)
}

// buildRevertedRecord returns the record that replaces a claim under which nothing has run.
func buildRevertedRecord(previous *recordSnapshot) record.Record {
	reverted := previous.Record
	if previous.lapsed {
		reverted.Updated = previous.readAt // it is now stored as in doubt, so findAttemptEnd uses this time
	}
	return reverted
}

// isSameOpenAttempt reports whether current is still about the attempt of claim, and has no outcome.
func isSameOpenAttempt(claim *record.Record, current *recordSnapshot) bool {
	return current.Token == claim.Token && current.Attempts == claim.Attempts &&
		(current.state() == Running || current.state() == InDoubt)
}

// An outcome is how an attempt or a Resolve ended: what to store, and what to tell the caller.
type outcome struct {
	state   State
	err     error  // what fn returned, or why its value cannot be stored
	message string // stored as the record's last error
	code    string // if state is Failed

	format record.Format // if state is Done
	data   []byte        // if state is Done

	callerErr  error       // what the call returns once the outcome is stored
	unstorable bool        // fn returned a value that cannot be stored
	steps      stepSummary // for a flow
	bodyEnded  bool        // the flow's body returned a value or Final, but a step keeps the flow Unfinished
}

// classifyResult returns the outcome to store: the encoded value if err is nil, else the state that err's
// markers select. For the body of a flow, steps is its run.
func classifyResult(value result, err error, codec Codec, steps *Steps) outcome {
	if err != nil {
		return classifyError(err, steps)
	}
	format, data, err := value.encode(codec)
	if err != nil {
		message := truncateText("fn succeeded, but its result cannot be stored: " + err.Error())
		return outcome{state: InDoubt, err: err, message: message, unstorable: true}
	}
	return outcome{state: Done, format: format, data: data}
}

// classifyError returns the outcome that the markers in err select. Without a marker it is InDoubt.
func classifyError(err error, steps *Steps) outcome {
	state, code := findMarker(err, steps)
	message := err.Error()
	_, isInnerFinal := err.(*FinalError) //nolint:errorlint // errors.As would match a marker too
	if state == InDoubt && steps == nil && (isInnerFinal || errors.Is(err, ErrNotDone)) {
		message += " (which does not apply to this key unless fn marks it with NotDone or Final)"
	}
	return outcome{state: state, code: code, err: err, message: truncateText(message)}
}

// preserveInDoubt keeps the key in doubt if a rerun was not done, which says nothing about the earlier
// attempt.
func preserveInDoubt(result outcome, isRerun bool) outcome {
	if isRerun && result.state == absent {
		result.state = InDoubt
		result.message = truncateText("an earlier attempt is in doubt, and the latest was not done: " + result.message)
	}
	return result
}

// buildLookupOutcome returns what to store for a lookup that does not lead to fn: its outcome if that is
// terminal, and otherwise the doubt as it was.
func buildLookupOutcome(lookupClaim *record.Record, found outcome) outcome {
	if found.state.isTerminal() {
		return found
	}
	return outcome{state: InDoubt, message: lookupClaim.Error}
}

// rollBackOutcome returns the outcome of a DoTx attempt whose transaction was rolled back.
func rollBackOutcome(result outcome) outcome {
	result.state = absent
	return result
}

// finalizeFlow returns the outcome of a flow, given that of its body and the state of its steps.
func finalizeFlow(body outcome, steps stepSummary) outcome {
	if stepError, ok := body.err.(*keyError); ok { //nolint:errorlint // only if the body returned it unwrapped
		body.message = truncateText(stepError.formatAsCause())
	}
	switch {
	case steps.blocker != "":
		message := steps.blocker
		if body.err != nil {
			message += "; the body returned: " + body.message
		}
		bodyEnded := body.state.isTerminal()
		body = outcome{state: Unfinished, err: body.err, message: truncateText(message), bodyEnded: bodyEnded}
	case body.state.isTerminal():
	case steps.hasRecords || body.unstorable:
		body.state = Unfinished
	default:
		body.state = absent
	}
	body.steps = steps
	return body
}

// buildCompletion returns rec with result applied at time now.
func buildCompletion(rec record.Record, result outcome, now int64) record.Record {
	rec.State = uint8(result.state)
	rec.Updated = now
	rec.Code = result.code
	rec.Error = result.message
	if result.state.isTerminal() { // otherwise Result keeps the claim's shape
		rec.Format = result.format
		rec.Result = result.data
		rec.Owner = ""
		rec.Reconcilable = false // so every terminal record has format version 1
		rec.AttemptEnded = 0
	}
	if rec.Operation != nil {
		return completeOperation(rec, now)
	}
	return rec
}

// buildWrite returns the write that replaces version old of key with rec, as version next.
func buildWrite(key Key, rec *record.Record, old, next driver.Version) driver.Write {
	state := State(rec.State)
	if state == absent {
		return driver.Write{Key: key.id, Op: driver.Delete, Old: old}
	}
	entry := driver.Entry{Key: key.id, Version: next, Data: rec.Encode(), Held: state == Running}
	write := driver.Write{Entry: entry, Op: driver.Put, Old: old}
	if !state.isTerminal() || key.isStep() { // a step stays pinned until its outermost flow is terminal
		return write
	}
	write.Expires = addSaturating(max(rec.Updated, 0), rec.Retention)
	if rec.Flow {
		write.Unpin = keycodec.Tree(key.scope.name, rec.Token)
	}
	return write
}

// addSaturating returns the time that is duration after start, or driver.Never if that would overflow.
func addSaturating(start int64, duration time.Duration) int64 {
	if start > 0 && int64(duration) >= driver.Never-start {
		return driver.Never
	}
	return start + int64(duration)
}

// checkResolvable returns an error unless Resolve may apply result to current, which its caller read as
// version seen.
func checkResolvable(key Key, current *recordSnapshot, seen driver.Version, result outcome) error {
	state := current.state()
	isCorrection := current.Format == record.ManualJSON && result.format == record.ManualJSON
	switch {
	case current.version != seen || state == absent:
		return newStaleError(key)
	case state == Running:
		return &keyError{
			key: key, kind: ErrInvalid, cause: ErrStale, reason: "the key is running", advice: "wait for its outcome",
		}
	case errors.Is(current.decodeErr, record.ErrNewerVersion) && current.expires != driver.Pinned:
		return newInvalidError(key, current.decodeErr) // the record is terminal
	case state == Pending && !isParked(current.Operation):
		return &keyError{
			key: key, kind: ErrInvalid, reason: "the key is pending, so nothing has happened yet",
			advice: "let its outbox run it, or cancel it there",
		}
	case state == Unfinished && result.state == absent:
		return &keyError{
			key: key, kind: ErrInvalid, reason: "a flow that has started cannot be resolved as not done",
			advice: "retry it, or resolve it with a value or Final",
		}
	case state.isTerminal() && !isCorrection:
		return &keyError{
			key:    key,
			kind:   ErrInvalid,
			reason: fmt.Sprintf("the key is already %v, and a stored outcome never changes", state),
		}
	}
	return nil
}

// buildReplacementRecord returns the record that Resolve completes in place of an unreadable one.
func buildReplacementRecord(key Key, token uuid.UUID, now int64) record.Record {
	return record.Record{
		State:     record.InDoubt,
		Algorithm: record.NoFingerprint,
		Token:     token,
		Created:   now,
		Retention: key.scope.retention,
	}
}
