package main

import (
	"os"
	"strings"
	"testing"

	"github.com/idem/idem/examples/internal/processtest"
)

// TestMain lets the tests run their own binary as the demonstration, or as a job.
func TestMain(m *testing.M) {
	if encodedJob := os.Getenv("CHECKOUT_JOB"); encodedJob != "" {
		runJob(encodedJob)
		return
	}
	processtest.Main(m, main)
}

func TestDemoPrintsEachEffectOnce(t *testing.T) {
	output := processtest.NewFixture(t).RunCommand("", "", 0)
	for text, expectedCount := range map[string]int{
		chargeEffect:                         1,
		"booked a parcel":                    1,
		"accepted a receipt":                 1,
		"is in doubt":                        2,
		"recognized the token":               1,
		"found parcel P3":                    1,
		"-> bought: payment T1, parcel P3":   2,
		"from shop to bob@example.com":       1,
		"-> sold out":                        2,
		"-> outbox: needs attention":         1,
		"from shop to frozen@example.com":    1,
		"-> the payment was declined":        1,
		"-> the payment deadline has passed": 1,
		"Teapots left: 0":                    1,
	} {
		if count := strings.Count(output, text); count != expectedCount {
			t.Errorf("%q appears %d times, expected %d, in\n%s", text, count, expectedCount, output)
		}
	}
}
