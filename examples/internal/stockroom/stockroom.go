// Package stockroom is the command-line interface that the stock and sharedstock examples
// share. Each of them implements [Stock].
package stockroom

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/idem/idem"
)

const usage = `Usage:
  %[1]s                                 run a demonstration
  %[1]s in|out SCANFILE                 write incoming or outgoing goods to a new scan file
  %[1]s [-db FILE] apply [SCANFILE]...  count each scan once, even if it is delivered repeatedly
  %[1]s [-db FILE] list                 print the stock

"in" and "out" read a barcode scanner or the keyboard: one barcode per line, or 12*BARCODE.
With no file, "apply" reads standard input, so "%[1]s out till.csv | %[1]s apply" counts as you scan.

`

// A Stock stores a count for each barcode.
type Stock interface {
	// Apply adds scan to the stock once, and returns the barcode's count after that change.
	Apply(ctx context.Context, scan Scan, opts ...idem.Option) (int64, error)
	// Counts returns the count of each barcode.
	Counts(ctx context.Context) (map[string]int64, error)
	io.Closer
}

// An OpenFunc opens the stock in the file at path, and creates the file if it does not exist.
type OpenFunc func(ctx context.Context, path string) (Stock, error)

// Main runs the command that os.Args specifies, and exits.
func Main(programName string, openStock OpenFunc) {
	dbPath := flag.String("db", programName+".db", "`file` that stores the stock and the IDs of the applied scans")
	flag.Usage = func() {
		fmt.Fprintf(os.Stderr, usage, programName)
		flag.PrintDefaults()
	}
	flag.Parse()

	var err error
	if len(os.Args) == 1 {
		err = runDemo(context.Background(), programName)
	} else {
		err = runCommand(context.Background(), openStock, *dbPath, flag.Args())
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", programName, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func runCommand(ctx context.Context, openStock OpenFunc, dbPath string, args []string) error {
	errUsage := errors.New(`expected "in SCANFILE", "out SCANFILE", "apply SCANFILE..." or "list"; see -h`)
	if len(args) == 0 {
		return errUsage
	}
	command, scanPaths := args[0], args[1:]
	switch {
	case slices.ContainsFunc(scanPaths, func(path string) bool { return strings.HasPrefix(path, "-") }):
		// If a misplaced -db were treated as a file name, the scans would go to the wrong stock.
		return errors.New("flags go before the command; see -h")
	case dbPath == "":
		return errors.New("-db is empty; expected a file name")
	case command == "in" && len(scanPaths) == 1:
		return recordScans(scanPaths[0], +1)
	case command == "out" && len(scanPaths) == 1:
		return recordScans(scanPaths[0], -1)
	case command == "apply":
		return applyScans(ctx, openStock, dbPath, scanPaths)
	case command == "list" && len(scanPaths) == 0:
		return listCounts(ctx, openStock, dbPath)
	}
	return errUsage
}

// recordScans turns each entry on standard input into a scan with a new ID, and writes it to a new
// file at path and to standard output. sign is +1 for incoming goods and -1 for outgoing goods.
func recordScans(path string, sign int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_SYNC, 0o600)
	if err != nil {
		return fmt.Errorf("%w; name a new scan file", err)
	}
	defer file.Close()
	if _, err := fmt.Fprintln(file, scanFileHeader); err != nil {
		return err
	}
	invalidCount, err := processLines("standard input", os.Stdin, func(line string) error {
		scans, err := formatNewScans(line, sign)
		if err != nil {
			return invalidLineError{err}
		}
		// The file is written first, so that the ID is on disk before anything can apply the scan.
		_, err = io.WriteString(io.MultiWriter(file, os.Stdout), scans)
		return err
	})
	if err == nil && invalidCount > 0 {
		return fmt.Errorf("lines omitted from %s: %d; enter only those again", path, invalidCount)
	}
	return err
}

// formatNewScans returns the scan file's lines for one line of input, which contains several
// entries if the scanner ends each one with a tab.
func formatNewScans(line string, sign int64) (string, error) {
	var scans strings.Builder
	for entry := range strings.FieldsFuncSeq(line, func(r rune) bool { return r == '\t' }) {
		barcode, quantity, err := parseEntry(entry)
		if err != nil {
			return "", err
		}
		fmt.Fprintln(&scans, Scan{ID: idem.NewID(), Barcode: barcode, Change: sign * quantity})
	}
	return scans.String(), nil
}

var errReusedID = errors.New("this id was counted with another barcode or change; correct a count with a new scan")

func applyScans(ctx context.Context, openStock OpenFunc, dbPath string, scanPaths []string) error {
	stock, err := openStock(ctx, dbPath)
	if err != nil {
		return err
	}
	defer stock.Close()

	var appliedCount, replayedCount int
	invalidCount, err := processFiles(scanPaths, func(line string) error {
		if isHeader(line) {
			return nil
		}
		scan, err := parseScan(line)
		if err != nil {
			return invalidLineError{err}
		}
		var info idem.Info
		count, err := stock.Apply(ctx, scan, idem.Report(&info))
		switch {
		case errors.Is(err, idem.ErrMismatch):
			return invalidLineError{errReusedID}
		case err != nil:
			return err
		case info.Replayed:
			replayedCount++
		default:
			appliedCount++
			fmt.Printf("%s %+d, now %d\n", scan.Barcode, scan.Change, count)
		}
		return nil
	})
	fmt.Printf("%d counted, %d counted before\n", appliedCount, replayedCount)
	if err == nil && invalidCount > 0 {
		return fmt.Errorf("lines not counted: %d; correct them and apply the whole file again", invalidCount)
	}
	return err
}

func listCounts(ctx context.Context, openStock OpenFunc, dbPath string) error {
	if _, err := os.Stat(dbPath); err != nil { // openStock would create the file
		return fmt.Errorf(`%w; name the stock with -db, or create one with "apply"`, err)
	}
	stock, err := openStock(ctx, dbPath)
	if err != nil {
		return err
	}
	defer stock.Close()
	counts, err := stock.Counts(ctx)
	if err != nil {
		return err
	}
	for _, barcode := range slices.Sorted(maps.Keys(counts)) {
		fmt.Println(barcode, counts[barcode])
	}
	return nil
}
