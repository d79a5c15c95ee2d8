package idemadmin_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/testsupport/assert"
)

// outcomeTests has one form for each outcome, with the result and error of the retry that follows it.
var outcomeTests = []struct {
	fields                        []string
	expectedNotice, expectedRetry string
}{
	{[]string{"outcome", "done", "result", " \"queued\"\r\n"}, "A retry gets this result", "queued <nil>"},
	{[]string{"outcome", "not-done"}, "the next retry runs the operation again", "ran again <nil>"},
	{
		[]string{"outcome", "failed", "code", "bounced", "message", "no such user"},
		"A retry gets this failure", " no such user",
	},
}

func TestFormStoresEachOutcome(t *testing.T) {
	for _, test := range outcomeTests {
		f := newFixture(t)
		idemtest.PutInDoubt(t, f.mail.Key("a"), nil)
		f.submit("/?key=mail/a", http.StatusOK, test.expectedNotice, test.fields...)
		result, err := f.retry("a")
		assert.Equal(t, fmt.Sprint(result, " ", err), test.expectedRetry)
	}
}

func TestFormCorrectsManualResultButDoesNotRemoveIt(t *testing.T) {
	f := newFixture(t)
	const target = "/?key=mail/a"
	idemtest.PutInDoubt(t, f.mail.Key("a"), nil)
	f.submit(target, http.StatusOK, "Correct the result", "outcome", "done", "result", "7")
	f.submit(target, http.StatusBadRequest, "already done", "outcome", "not-done")
	f.assertRetryError("a", idem.ErrResultType)
	f.submit(target, http.StatusOK, "Resolved mail/a", "outcome", "done", "result", `"7"`)
	f.assertRetryResult("a", "7")
}

func TestFormRejectsChangedRecordAndResolvesOthers(t *testing.T) {
	f := newFixture(t)
	idemtest.PutInDoubt(t, f.mail.Key("a"), nil)
	record := idemtest.PutInDoubt(t, f.mail.Key("b"), nil)
	form := f.loadForm("/", "outcome", "not-done")
	assert.NoError(t, idem.Resolve(t.Context(), record, "", idem.NotDone(errors.New("not sent"))))
	idemtest.PutInDoubt(t, f.mail.Key("b"), nil) // a later attempt, which the form did not display

	body := f.post("/", form, http.StatusConflict, idem.ErrStale.Error()+": key mail/b")
	assert.Contains(t, body, "Resolved mail/a")
	f.assertRetryError("b", idem.ErrInDoubt)
}

func TestInvalidFormChangesNothing(t *testing.T) {
	f := newFixture(t)
	idemtest.PutInDoubt(t, f.mail.Key("a"), nil)
	formInQuery := "/?" + f.loadForm("/", "outcome", "not-done").Encode()
	f.get(formInQuery, http.StatusOK, "")
	f.post(formInQuery, url.Values{}, http.StatusBadRequest, "Needs attention (1)")
	f.submit("/", http.StatusBadRequest, `outcome is ""`)
	f.submit("/", http.StatusBadRequest, "needs a code", "outcome", "failed", "code", " ")
	f.submit("/", http.StatusBadRequest, "not valid JSON", "outcome", "done")
	f.submit("/", http.StatusBadRequest, "“curly”</textarea>", "outcome", "done", "result", "“curly”")
	f.submit("/", http.StatusRequestEntityTooLarge, "larger than 1 MiB",
		"outcome", "done", "result", strings.Repeat("1", 1<<20))
	f.submit("/", http.StatusBadRequest, "has no version", "outcome", "not-done", "record", "mail/a")
	f.assertRetryError("a", idem.ErrInDoubt)
}

func TestFormResolvesStepButNotItsFlow(t *testing.T) {
	f := newFixture(t)
	runFlow := func(chargeErr error) (int, error) {
		return idem.Flow(t.Context(), f.mail.Key("f"), nil, func(ctx context.Context, steps *idem.Steps) (int, error) {
			return idem.Do(ctx, steps.Key("charge"), nil, func(context.Context) (int, error) {
				f.get("/?running", http.StatusOK, "mail/f</bdi> › <bdi>charge")
				return 1, chargeErr
			})
		})
	}
	_, _ = runFlow(errors.New("timeout"))
	// The flow cannot be ended while its step is in doubt, and the rejected input is displayed again.
	body := f.submit("/?key=mail/f", http.StatusBadRequest, "3</textarea>", "outcome", "done", "result", "3")
	assert.Contains(t, findSubmatches(`role="alert">(.*)`, body)[0], "charge")

	f.submit("/", http.StatusOK, "unfinished flow", "outcome", "done", "result", "2") // only the step is selectable
	result, err := runFlow(nil)
	assert.NoError(t, err)
	assert.Equal(t, result, 2)
	f.get("/?key=mail/f", http.StatusOK, "charge")
}

func TestFormReplacesOrRemovesUnreadableRecord(t *testing.T) {
	forEachUnreadableCause(t, func(t *testing.T, newUnreadableFixture fixtureFactory, expectedCause string) {
		const target = "/?key=mail/broken"
		for _, test := range outcomeTests {
			f := newUnreadableFixture(t, 1)
			body := f.get(target, http.StatusOK, "Replace or remove this record")
			assert.Contains(t, findSubmatches(`<dt>Read error</dt><dd>(.*?)</dd>`, body)[0], expectedCause)
			f.submit(target, http.StatusOK, test.expectedNotice, test.fields...)
			result, err := f.retry("broken")
			assert.Equal(t, fmt.Sprint(result, " ", err), test.expectedRetry)
			f.get("/", http.StatusOK, "Needs attention (1)")
		}
	})
}
