package idemadmin_test

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/internal/testsupport/recordtest"
	"github.com/idem/idem/outbox"
)

func findListedKeys(body string) []string { return findSubmatches(`">(mail/\w+)</a>`, body) }

func TestPagesDescribePendingOperationsWithoutInput(t *testing.T) {
	f := newFixture(t)
	recordtest.PutOperations(t, f.mail)

	attentionList := f.get("/", http.StatusOK, "attempts: 1; needs attention: ")
	assert.DeepEqual(t, findListedKeys(attentionList), []string{"mail/exhausted"})
	assert.Contains(t, attentionList, "<small>"+recordtest.OperationError)
	pendingList := f.get("/?pending", http.StatusOK, "attempts: 0; next run: "+recordtest.OperationNextRun)
	assert.DeepEqual(t, findListedKeys(pendingList), []string{"mail/delayed"})
	f.get("/?pending&scope=other", http.StatusOK, "Nothing is waiting")

	delayedPage := f.get("/?key=mail/delayed", http.StatusOK, "Next run</dt><dd>"+recordtest.OperationNextRun)
	exhaustedPage := f.get("/?key=mail/exhausted", http.StatusOK, "<dt>Needs attention</dt>")
	allPages := attentionList + pendingList + delayedPage + exhaustedPage
	assert.Equal(t, strings.Contains(allPages, recordtest.OperationInput), false)
}

func TestFormIsOfferedForPendingOperationOnlyIfItNeedsAttention(t *testing.T) {
	f := newFixture(t)
	recordtest.PutOperations(t, f.mail)
	for _, target := range []string{"/?pending", "/?key=mail/delayed"} {
		assert.Equal(t, len(f.loadForm(target)["record"]), 0)
	}
	f.submit("/?key=mail/exhausted", http.StatusOK, "Resolved mail/exhausted", "outcome", "not-done")
	f.get("/", http.StatusOK, "Pending (2)")
	assert.DeepEqual(t, recordtest.DrainOperations(t, f.mail), []string{recordtest.OperationInput})
}

func TestOverviewListsEnqueuedUnfinishedFlowAsPending(t *testing.T) {
	f := newFixture(t)
	flow := func(ctx context.Context, steps *idem.Steps, _ int) (int, error) {
		assert.Must(idem.Do(ctx, steps.Key("first"), nil, func(context.Context) (int, error) { return 1, nil }))
		return 0, errors.New("offline")
	}
	_, _ = idem.Flow(t.Context(), f.mail.Key("flow"), 1, func(ctx context.Context, steps *idem.Steps) (int, error) {
		return flow(ctx, steps, 1)
	})
	f.get("/", http.StatusOK, "Needs attention (1)")

	box := assert.Must(outbox.New(f.mail, outbox.Config[int, int]{Flow: flow}))
	assert.NoError(t, box.Enqueue(t.Context(), f.mail.Key("flow"), 1))
	assert.Contains(t, f.get("/?pending", http.StatusOK, "Needs attention (0)"), `data-state="unfinished"`)
}

func TestOverviewKeepsLargeBacklogOutOfAttentionList(t *testing.T) {
	const backlogSize = 10_000
	f := newFixture(t)
	box := assert.Must(outbox.New(f.mail, outbox.Config[string, string]{
		Handler: func(context.Context, string) (string, error) { return "", nil },
	}))
	backlog := func(yield func(idem.Key, string) bool) {
		for i := range backlogSize {
			if !yield(f.mail.Key(strconv.Itoa(i)), "") {
				return
			}
		}
	}
	assert.NoError(t, box.EnqueueAll(t.Context(), backlog, outbox.RunAt(time.Now().Add(time.Hour))))
	recordtest.PutOperations(t, f.mail)

	attentionList := f.get("/", http.StatusOK, "Pending (10001)")
	assert.DeepEqual(t, findListedKeys(attentionList), []string{"mail/exhausted"})
	assert.Equal(t, len(findListedKeys(f.get("/?pending", http.StatusOK, "Next page (9951 newer)"))), 50)
}
