package main

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/examples/internal/processtest"
	"github.com/idem/idem/examples/internal/stockroom/stocktest"
	"github.com/idem/idem/internal/testsupport/assert"
)

const (
	pen     = stocktest.Pen
	tissues = stocktest.Tissues
	scanID  = "01940000-0000-7000-8000-00000000000a"
)

func TestMain(m *testing.M) { processtest.Main(m, main) }

func TestDemoCountsEachScanOnce(t *testing.T) {
	stocktest.NewFixture(t).RunCommand("", "", 0, "4 counted, 0 counted before", "0 counted, 4 counted before",
		"$ stock list\n"+tissues+" 5\n"+pen+" 10\n")
}

func TestApplyCountsEachScanOnceDespiteKills(t *testing.T) {
	const killCount = 200
	f := stocktest.NewFixture(t)
	rng := rand.New(rand.NewPCG(1, 2))
	scans, expectedList := stocktest.GenerateScans(rng, killCount*stocktest.ScansPerKill)

	interruptedCount := f.ApplyWithKills(rng, scans)
	t.Logf("%d of %d kills occurred between two new scans", interruptedCount, killCount)
	if interruptedCount == 0 {
		t.Error("no kill interrupted any work")
	}
	f.RunCommand("apply", strings.Join(scans, ""), 0)
	f.AssertList(expectedList)

	db, err := idem.Open(filepath.Join(f.Dir, "stock.db"))
	assert.NoError(t, err)
	defer db.Close()
	f.AssertAllKeysDone(db, len(scans))
}

func TestApplyFailsWhileAnotherProcessHasFileOpen(t *testing.T) {
	f := stocktest.NewFixture(t)
	first := f.StartCommand("apply")
	f.SendScan(first, pen, 5, 5)
	f.RunCommand("apply", pen+",-1,"+scanID, 1, "another process has stock.db open, so nothing was done")
	f.SendScan(first, pen, 5, 10)
	assert.NoError(t, first.Input.Close())
	assert.NoError(t, first.Wait())
	f.RunCommand("apply", pen+",-1,"+scanID, 0, "now 9")
}

func TestOutStoresScanIDBeforePrintingIt(t *testing.T) {
	f := stocktest.NewFixture(t)
	process := f.StartCommand("out till.csv")
	_, err := process.Input.Write([]byte(pen + "\r"))
	assert.NoError(t, err)
	process.Output.Scan()
	assert.NoError(t, process.Process.Kill())
	_ = process.Wait()

	f.RunCommand("apply", process.Output.Text(), 0, "1 counted, 0 counted before")
	f.RunCommand("apply till.csv", "", 0, "0 counted, 1 counted before")
	f.RunCommand("out till.csv", pen, 1, "name a new scan file")
	f.AssertList(pen + " -1\n")
}

func TestInAndOutAcceptScannerAndKeyboardInput(t *testing.T) {
	f := stocktest.NewFixture(t)
	f.RunCommand("in a.csv", "\ufeff036000291452\r"+tissues+"\r\n]E0"+tissues+"\n\x02"+tissues+"\x03\r\n\n"+
		pen+"\t"+pen+"\t\n 4 006381 333931 \n12 x "+pen+"\n# the rest\n3*978-3-16-148410-0", 0)
	f.RunCommand("out b.csv", pen+"\r\n4006381333932\r\n"+pen+"\t12\r\n-2*"+pen+"\r\n\x1b[2J"+pen+"\r\n", 1,
		`line 2, "4006381333932": the barcode's check digit is wrong`, "line 3", "line 4", "line 5", "b.csv: 4;")
	f.RunCommand("apply a.csv b.csv a.csv", "", 0, "10 counted, 9 counted before")
	f.AssertList(tissues + " 4\n" + pen + " 14\n" + stocktest.Book + " 3\n")
}

func TestApplyReplaysScanFileResavedBySpreadsheet(t *testing.T) {
	f := stocktest.NewFixture(t)
	line := tissues + ",+2," + scanID
	f.RunCommand("apply", line, 0, "1 counted")
	for _, text := range []string{
		"Barcode;Change;ID\r\n36000291452;2;" + strings.ToUpper(scanID) + ";;\r\n;;;;\r\n",
		`"barcode","change","id"` + "\n" + `"` + tissues + `", "2", "` + scanID + `"`,
		"\xff\xfe" + strings.Join(strings.Split(strings.ReplaceAll(line, ",", "\t"), ""), "\x00") + "\x00",
	} {
		f.RunCommand("apply", text, 0, "0 counted, 1 counted before")
	}
}

func TestApplyReportsInvalidLinesAndCountsValidOnes(t *testing.T) {
	f := stocktest.NewFixture(t)
	line := pen + ",-12," + scanID
	var truncatedLines strings.Builder
	for n := 1; n < len(line); n++ {
		truncatedLines.WriteString(line[:n] + "\n")
	}
	f.RunCommand("apply", truncatedLines.String(), 1, "\n0 counted, 0 counted before")
	lines := []string{"4.00638E+12,1," + scanID, pen + ",1.5," + scanID, line, pen + ",-13," + scanID, "\xe9"}
	f.RunCommand("apply", strings.Join(lines, "\n")+"\n", 1,
		"all of its digits", "whole number", "line 4",
		"counted with another barcode or change", "UTF-8", "lines not counted: 4")
	f.RunCommand("apply", "# a comment\n#N/A,1,"+scanID+"\n#REF!,1,"+scanID+"\n", 1, "lines not counted: 2")
	f.AssertList(pen + " -12\n")
}

func TestInvalidCommandOrFileIsReported(t *testing.T) {
	f := stocktest.NewFixture(t)
	f.RunCommand("list", "", 1, "name the stock with -db")
	f.RunCommand("apply a.csv -db other.db", "", 1, "flags go before the command")
	f.RunCommand("sell", "", 1, "see -h")
	if files, err := os.ReadDir(f.Dir); err != nil || len(files) > 0 {
		t.Errorf("got files %v and error %v, expected rejected commands to create no files", files, err)
	}
	f.WriteFile("a.csv", pen+",1,"+scanID)
	f.RunCommand("-db a.csv list", "", 1, "cannot use a.csv as the stock")
	f.RunCommand("apply a.csv missing.csv", "", 1, "1 counted", "missing.csv")
	assert.NoError(t, os.Truncate(filepath.Join(f.Dir, "stock.db"), int64(2*os.Getpagesize())))
	f.RunCommand("list", "", 1, idem.ErrCorrupt.Error())
}
