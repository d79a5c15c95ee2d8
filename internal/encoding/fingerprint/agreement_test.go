package fingerprint

import (
	"bytes"
	"encoding/json"
	"testing"

	"pgregory.net/rapid"

	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/internal/testsupport/jsontypes"
)

func TestValuesMatchExactlyWhenEncodingJSONWritesThemEqually(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		goType := jsontypes.DrawType(t, 2)
		first := jsontypes.DrawValue(t, goType).Interface()
		stored := assert.Must(Compute(first))
		for range 10 {
			retry := jsontypes.DrawValue(t, goType).Interface()
			fingerprint := assert.Must(Compute(retry))
			firstJSON, retryJSON := assert.Must(json.Marshal(first)), assert.Must(json.Marshal(retry))
			if matches := fingerprint.Matches(stored.Version, stored.Hash); matches != bytes.Equal(firstJSON,
				retryJSON) {
				t.Fatalf("%v: %s matches the record of %s: %v", goType, retryJSON, firstJSON, matches)
			}
		}
	})
}
