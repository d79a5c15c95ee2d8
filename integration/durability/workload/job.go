package workload

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
)

var jobKinds = [...]func(job) error{
	job.storeValue, job.commitTransaction, job.storeShortLived, job.runFlow, job.failFinal,
	job.storeValue, job.failInDoubt, job.storeLargeValue, job.storeShortLived, job.failNotDone,
	job.resolveInDoubt, job.storeValue, job.runRepeatable, job.purgeExpired, job.storeShortLived,
}

// JobKindCount is the number of consecutive jobs that includes every kind of job.
const JobKindCount = len(jobKinds)

// txSuffix ends the name of every DoTx call.
const txSuffix = "/tx"

// effectsBucket is the application's bucket, which the DoTx calls write to.
var effectsBucket = []byte("effects")

// ErrNoReply is the error of the jobs that deliberately leave their key in doubt.
var ErrNoReply = errors.New("no reply")

type job struct {
	Load
	ctx    context.Context
	number int
	name   string
}

func formatJobName(number int) string { return fmt.Sprint("job-", number) }

func (j job) key() idem.Key { return j.DB.Scope("jobs", j.Retention).Key(j.name) }

// callDo makes a call whose fn has an effect outside the store, and returns fnError with a result
// that is paddingBytes longer than the minimum.
func (j job) callDo(ctx context.Context, key idem.Key, callName string, paddingBytes int, fnError error) error {
	result, err := idem.Do(ctx, key, j.number, func(context.Context) (string, error) {
		j.OnEvent(Event{Kind: EffectStarted, Name: callName})
		return rand.Text() + strings.Repeat(".", paddingBytes), fnError
	}, idem.Note(callName))
	return j.reportOutcome(callName, result, err)
}

// callDoTx makes a call whose effect is to write its result to effectsBucket.
func (j job) callDoTx(ctx context.Context, key idem.Key, callName string) error {
	callName += txSuffix
	result, err := idem.DoTx(ctx, key, j.number, func(_ context.Context, tx *bolt.Tx) (string, error) {
		bucket, err := tx.CreateBucketIfNotExists(effectsBucket)
		if err != nil {
			return "", err
		}
		if bucket.Get([]byte(callName)) != nil {
			j.OnEvent(Event{Kind: TxRepeated, Name: callName})
		}
		result := rand.Text()
		return result, bucket.Put([]byte(callName), []byte(result))
	}, idem.Note(callName))
	return j.reportOutcome(callName, result, err)
}

// reportOutcome emits an event if err is nil or a final error, and returns err.
func (j job) reportOutcome(callName, result string, err error) error {
	if err == nil {
		j.OnEvent(Event{Kind: OutcomeReturned, Name: callName, Text: computeDigest(result)})
	} else if final, ok := errors.AsType[*idem.FinalError](err); ok {
		j.OnEvent(Event{Kind: OutcomeReturned, Name: callName, Text: computeDigest(final.Message)})
	}
	return err
}

func computeDigest(outcome string) string {
	return fmt.Sprintf("%.8s-%08x", outcome, crc32.ChecksumIEEE([]byte(outcome)))
}

func (j job) storeValue() error { return j.callDo(j.ctx, j.key(), j.name, j.number%200, nil) }

func (j job) storeLargeValue() error {
	return j.callDo(j.ctx, j.key(), j.name, 4000+j.number%7*1500, nil)
}

func (j job) commitTransaction() error { return j.callDoTx(j.ctx, j.key(), j.name) }

func (j job) failFinal() error {
	return j.callDo(j.ctx, j.key(), j.name, 0, idem.Final("declined", errors.New(rand.Text())))
}

func (j job) failInDoubt() error { return j.callDo(j.ctx, j.key(), j.name, 0, ErrNoReply) }

func (j job) failNotDone() error {
	_, err := idem.Do(j.ctx, j.key(), j.number, func(context.Context) (string, error) {
		return "", idem.NotDone(errors.New("rejected"))
	})
	return err
}

// storeShortLived stores a record for later commits to sweep. The ledger does not track it.
func (j job) storeShortLived() error {
	key := j.DB.Scope("short-lived", time.Millisecond).Key(j.name)
	_, err := idem.Do(j.ctx, key, j.number, func(context.Context) (string, error) {
		return strings.Repeat(".", j.number%4*1500), nil
	})
	return err
}

func (j job) purgeExpired() error {
	if j.NoPurge {
		return nil
	}
	_, err := j.DB.Purge(j.ctx)
	return err
}

// resolveInDoubt leaves a key in doubt, and then resolves it as an operator would.
func (j job) resolveInDoubt() error {
	if err := j.failInDoubt(); !errors.Is(err, idem.ErrInDoubt) {
		return err
	}
	record, err := j.key().Lookup(j.ctx)
	if err != nil || record.State != idem.InDoubt {
		return err
	}
	result := rand.Text()
	err = j.reportOutcome(j.name, result, idem.Resolve(j.ctx, record, result, nil))
	if errors.Is(err, idem.ErrStale) {
		return nil
	}
	return err
}

// runRepeatable makes a call whose fn may run again after a crash, but only with the same token.
func (j job) runRepeatable() error {
	result, err := idem.Do(j.ctx, j.key(), j.number, func(ctx context.Context) (string, error) {
		j.OnEvent(Event{Kind: RepeatableStarted, Name: j.name, Text: idem.Token(ctx)})
		return rand.Text(), nil
	}, idem.Note(j.name), idem.Repeatable(idem.Forever))
	return j.reportOutcome(j.name, result, err)
}

func (j job) runFlow() error {
	// Flow reports a step's store error as ErrNotDone or ErrInDoubt, so the job returns the step's error.
	var stepError error
	result, err := idem.Flow(j.ctx, j.key(), j.number, func(ctx context.Context, steps *idem.Steps) (string, error) {
		stepError = j.runSteps(ctx, steps)
		return rand.Text(), stepError
	}, idem.Note(j.name))
	if stepError != nil {
		return stepError
	}
	return j.reportOutcome(j.name, result, err)
}

func (j job) runSteps(ctx context.Context, steps *idem.Steps) error {
	if err := j.callDo(ctx, steps.Key("charge"), j.name+"/charge", 0, nil); err != nil {
		return err
	}
	if err := j.callDoTx(ctx, steps.Key("stock"), j.name+"/stock"); err != nil {
		return err
	}
	return j.callDo(ctx, steps.Key("ship"), j.name+"/ship", j.number%4*1500, nil)
}
