package backup_test

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/examples/recipes/backup"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestRestoredBackupReplaysOnlyKeysStoredBeforeIt(t *testing.T) {
	runCounts := make(map[string]int)
	sendMail := func(db *idem.DB, user string) {
		key := db.Scope("mail", idem.Forever).Key(user)
		_, err := idem.Do(t.Context(), key, nil, func(context.Context) (bool, error) {
			runCounts[user]++
			return true, nil
		})
		assert.NoError(t, err)
	}
	live := idemtest.New(t)
	backupPath := filepath.Join(t.TempDir(), "copy.db")
	sendMail(live, "before")
	assert.NoError(t, backup.ToFile(t.Context(), live, backupPath))
	sendMail(live, "after")

	restored, err := idem.Open(backupPath)
	assert.NoError(t, err)
	defer restored.Close()
	sendMail(restored, "before")
	sendMail(restored, "after")
	assert.DeepEqual(t, runCounts, map[string]int{"before": 1, "after": 2})
}
