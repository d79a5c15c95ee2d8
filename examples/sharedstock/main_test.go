package main

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idem/idem/examples/internal/processtest"
	"github.com/idem/idem/examples/internal/stockroom/stocktest"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestMain(m *testing.M) { processtest.Main(m, main) }

func TestDemoCountsEachScanOnce(t *testing.T) {
	stocktest.NewFixture(t).RunCommand("", "", 0,
		"$ sharedstock list\n"+stocktest.Tissues+" 5\n"+stocktest.Pen+" 10\n")
}

func TestApplySharesCountsBetweenRunningProcesses(t *testing.T) {
	f := stocktest.NewFixture(t)
	first := f.StartCommand("apply")
	second := f.StartCommand("apply")
	f.SendScan(first, stocktest.Pen, 12, 12)
	f.SendScan(second, stocktest.Pen, -1, 11)
	f.SendScan(first, stocktest.Pen, 6, 17)
	f.AssertList(stocktest.Pen + " 17\n")
	for _, process := range []processtest.Process{first, second} {
		assert.NoError(t, process.Input.Close())
		assert.NoError(t, process.Wait())
	}
}

func TestConcurrentApplyCountsEachScanOnceDespiteKills(t *testing.T) {
	killCount := 20
	if os.Getenv("IDEM_FULL") != "" {
		killCount = 200
	}
	f := stocktest.NewFixture(t)
	rng := rand.New(rand.NewPCG(1, 2))
	scans, expectedList := stocktest.GenerateScans(rng, 2*killCount*stocktest.ScansPerKill)
	f.WriteFile("shared.csv", strings.Join(scans[:len(scans)/2], ""))

	processes := []processtest.Process{f.StartCommand("apply shared.csv"), f.StartCommand("apply shared.csv")}
	f.ApplyWithKills(rng, scans[len(scans)/2:])
	appliedCount := 0
	for _, process := range processes {
		for process.Output.Scan() {
			appliedCount += strings.Count(process.Output.Text(), ", now ")
		}
		assert.NoError(t, process.Wait())
	}
	assert.Equal(t, appliedCount, len(scans)/2)
	f.RunCommand("apply", strings.Join(scans, ""), 0)
	f.AssertList(expectedList)

	opened, err := openStock(t.Context(), filepath.Join(f.Dir, "sharedstock.db"))
	assert.NoError(t, err)
	defer opened.Close()
	f.AssertAllKeysDone(opened.(*stock).db, len(scans))
}
