package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/idem/idem/internal/testsupport/assert"
)

func TestSmokeRunReportsAndChartsRatiosAgainstPlainBolt(t *testing.T) {
	const expectedRatioCount = 8
	var report strings.Builder
	chartPath := filepath.Join(t.TempDir(), "chart.svg")
	args := []string{"-smoke", "-svg", chartPath, "-run", "^(headline|peers).*against (one )?plain bbolt"}
	assert.NoError(t, run(t.Context(), args, &report))

	ratioRow := regexp.MustCompile(`(?m)^\| Do(Tx)? on bbolt.*plain bbolt.*( \| [1-9][\d,.]*){2} \| [\d.]+x \|$`)
	if ratioCount := len(ratioRow.FindAllString(report.String(), -1)); ratioCount != expectedRatioCount {
		t.Errorf("%d rows have two rates and a ratio, expected %d:\n%s", ratioCount, expectedRatioCount, &report)
	}

	var chart struct {
		Rectangles []struct{} `xml:"rect"`
	}
	assert.NoError(t, xml.Unmarshal(assert.Must(os.ReadFile(chartPath)), &chart))
	barCount := len(chart.Rectangles) - 1 // one is the background
	assert.Equal(t, barCount, expectedRatioCount)
}

func TestSmokeRunReportsOutboxAgainstEachQueue(t *testing.T) {
	var report strings.Builder
	args := []string{"-smoke", "-run", "^headline: The outbox"}
	assert.NoError(t, run(t.Context(), args, &report))
	for _, peer := range []system{goqiteSystem, riverSystem, dbosQueueSystem} {
		assert.Contains(t, report.String(), "| The outbox on bbolt, 64 producers and workers | "+peer.name+" | ")
	}
	assert.Equal(t, strings.Count(report.String(), "\n| the outbox, 64 producers and workers | "), 1)
}
