package idem_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestListFiltersByScopeAndStateAndYieldsEachKeyOnce(t *testing.T) {
	forEachStore(t, func(t *testing.T, db *idem.DB) {
		ctx := t.Context()
		scope := db.Scope("s", time.Hour)
		fnErrors := []error{nil, errInjected, idem.Final("c", errInjected)}
		var calls sync.WaitGroup // concurrent calls share commits
		for i := range 1500 {
			calls.Go(func() { _, _ = idem.Do(ctx, scope.Key(fmt.Sprint(i)), nil, returnError(fnErrors[i%3])) })
		}
		calls.Wait()
		idemtest.PutInDoubt(t, db.Scope("s2", time.Hour).Key("k"), nil)
		assert.Equal(t, len(collectRecords(t, scope.List(ctx, idem.InDoubt))), 500)
		assert.Equal(t, len(collectRecords(t, scope.List(ctx, idem.Failed, idem.Running))), 500)
		assert.Equal(t, len(collectRecords(t, db.List(ctx, idem.InDoubt))), 501)
		assert.DeepEqual(t, db.Scopes(), []string{"s", "s2"})

		// The loop body updates and inserts keys during the listing.
		seen := make(map[idem.Key]bool)
		for record, err := range scope.List(ctx) {
			assertErrorIs(t, err, nil)
			assert.Equal(t, seen[record.Key], false)
			seen[record.Key] = true
			time.Sleep(time.Millisecond)
			if record.State == idem.InDoubt {
				assertErrorIs(t, idem.Resolve(ctx, record, 1, nil), nil)
				assert.Must(idem.Do(ctx, scope.Key(idem.NewID()), nil, returnValue(1)))
			}
		}
		assert.Equal(t, len(seen), 1500)
		assert.Equal(t, seen[scope.Key("7")], true)
	})
}
