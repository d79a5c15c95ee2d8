package idem_test

import (
	"errors"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestLongErrorAndNoteAreTruncatedAtRuneBoundary(t *testing.T) {
	key := newKeyOnStore(idem.NewMemoryStore())
	longText := strings.Repeat("€", 2000)
	_, err := idem.Do(t.Context(), key, nil, returnError(idem.Final("c", errors.New(longText))), idem.Note(longText))
	record := assert.Must(key.Lookup(t.Context()))
	for _, text := range []string{err.Error(), record.Note, record.LastError} {
		assert.Equal(t, len(text), 4095)
		assert.Equal(t, utf8.ValidString(text), true)
	}
}
