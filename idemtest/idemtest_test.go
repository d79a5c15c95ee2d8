package idemtest_test

import (
	"context"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/testsupport/assert"
)

func sendMail(context.Context) (string, error) { return "sent", nil }

func TestStagedFailuresReachTheCaller(t *testing.T) {
	db := idemtest.New(t)
	mail := db.Scope("mail", 24*time.Hour)

	idemtest.PutInDoubt(t, mail.Key("42"), "a@example.com")
	_, err := idem.Do(t.Context(), mail.Key("42"), "a@example.com", sendMail)
	assert.ErrorIs(t, err, idem.ErrInDoubt)

	idemtest.FailNextSave(t, db)
	_, err = idem.Do(t.Context(), mail.Key("43"), "b@example.com", sendMail)
	assert.ErrorIs(t, err, idem.ErrNotSaved)
}

func TestLoseResponseRunsEffectAndLeavesKeyForLookup(t *testing.T) {
	key := idemtest.New(t).Scope("mail", 24*time.Hour).Key("42")
	var sentTokens []string
	send := func(ctx context.Context) (string, error) {
		sentTokens = append(sentTokens, idem.Token(ctx))
		return "sent", nil
	}
	lookup := func(ctx context.Context) (string, error) {
		assert.DeepEqual(t, sentTokens, []string{idem.Token(ctx)})
		return "found", nil
	}

	receipt, err := idem.Do(t.Context(), key, "a@example.com", idemtest.LoseResponse(send),
		idem.Retry(idem.RetryPolicy{InitialDelay: time.Millisecond}), idem.Reconcile(time.Minute, lookup))
	assert.NoError(t, err)
	assert.Equal(t, receipt, "found")
}

func TestFailNextSaveRollsBackDoTx(t *testing.T) {
	db := idemtest.New(t)
	key := db.Scope("s", time.Hour).Key("k")
	idemtest.FailNextSave(t, db)
	for _, expected := range []error{idem.ErrNotSaved, nil} {
		_, err := idem.DoTx(t.Context(), key, nil, func(_ context.Context, tx *bolt.Tx) (bool, error) {
			_, err := tx.CreateBucket([]byte("once"))
			return true, err
		})
		assert.ErrorIs(t, err, expected)
	}
}

func TestNewClosesDBWhenTestEnds(t *testing.T) {
	var db *idem.DB
	t.Run("user", func(t *testing.T) { db = idemtest.New(t) })
	_, err := db.Purge(t.Context())
	assert.ErrorIs(t, err, idem.ErrClosed)
}
