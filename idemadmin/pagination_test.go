package idemadmin_test

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestPaginationListsOldestFirstWhileRecordsAreResolved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keysPerHour = 7
		f := newFixture(t)
		idemtest.PutInDoubt(t, f.db.Scope("other", idem.Forever).Key("x"), nil)
		var expectedKeys, listedKeys []string
		for i := range 120 {
			if i%keysPerHour == 0 {
				time.Sleep(time.Hour)
			}
			key := f.mail.Key(fmt.Sprint(99-i/keysPerHour, "-", i%keysPerHour))
			idemtest.PutInDoubt(t, key, nil)
			expectedKeys = append(expectedKeys, key.String())
		}
		f.get("/", http.StatusOK, "17 hours ago")

		nextLinks := []string{"?scope=mail"}
		for len(nextLinks) > 0 {
			target := "/" + nextLinks[0]
			body := f.get(target, http.StatusOK, "")
			listedKeys = append(listedKeys, findSubmatches(`aria-label="(mail/.*?)"`, body)...)
			shownRefs := findSubmatches(`name="shown" value="(.*?)"`, body)
			selectAll := url.Values{"all": {"on"}, "shown": shownRefs, "outcome": {"not-done"}}
			f.post(target, selectAll, http.StatusOK, "Resolved")
			nextLinks = findSubmatches(`rel="next" href="(.*?)"`, body)
		}
		assert.DeepEqual(t, listedKeys, expectedKeys)
		f.get("/", http.StatusOK, "Needs attention (1)")
	})
}
