// Bench measures idem and its peers. It prints the tables of README.md and docs/performance.md as
// Markdown, followed by the details of each benchmark, and draws a chart of the ratios against peers.
//
// Usage, in this directory:
//
//	GOWORK=off go run . [-run REGEXP] [-manual] [-time 750ms] [-keep DIR] [-svg FILE] [-cpuprofile FILE] [-smoke]
//
// -list prints the names that -run matches; each begins with the name of its group. -run '^headline'
// takes less than a minute and needs only Go. -manual runs only what docs/performance.md shows, and needs
// PostgreSQL's binaries, and strace to count and delay syncs. A full run also needs about 12 GB in the
// temporary directory.
//
// The exit status is 1 if a benchmark could not run, returned a wrong result, or executed the operation
// a wrong number of times.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/idem/idem/internal/testsupport/pgtest"
)

const defaultDuration = 750 * time.Millisecond

// A runner holds the settings and the shared resources of one run of the program.
type runner struct {
	ctx context.Context // cancels the run; timed calls do not receive it

	filter        *regexp.Regexp // of benchmark names
	duration      time.Duration  // for each side of a ratio
	smoke         bool
	manualOnly    bool
	listOnly      bool
	chartPath     string
	profilePath   string
	fillDirectory string // for the prefilled databases
	tempDirectory string
	syncLogPath   string // strace's log of syncs; set only in a child process that runs under strace

	postgres *pgtest.Server // started on first use
}

func main() {
	log.SetFlags(log.Ltime)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil {
		log.Fatal("bench: ", err)
	}
}

func newRunner(ctx context.Context, args []string) *runner {
	r := &runner{ctx: ctx, filter: new(regexp.Regexp), syncLogPath: os.Getenv(syncLogEnv)}
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	flags.TextVar(r.filter, "run", regexp.MustCompile(""),
		"run only the benchmarks whose names match this `regexp`, such as ^headline")
	flags.DurationVar(&r.duration, "time", 0,
		"how long to measure each side of a ratio (default 750ms); a benchmark with no baseline runs half as long")
	flags.BoolVar(&r.manualOnly, "manual", false, "run only the benchmarks that docs/performance.md shows")
	flags.BoolVar(&r.smoke, "smoke", false, "use minimal sizes and durations, to check that everything runs")
	flags.StringVar(&r.fillDirectory, "keep", "",
		"keep the prefilled databases in this `directory` between runs; empty it when their format changes")
	flags.StringVar(&r.chartPath, "svg", filepath.Join(os.TempDir(), "idem-bench.svg"),
		"write the chart to this `file`")
	flags.StringVar(&r.profilePath, "cpuprofile", "",
		"write a CPU profile to this `file`; pprof's -tagfocus side=subject selects idem's timed calls")
	flags.BoolVar(&r.listOnly, "list", false, "print the names of the benchmarks without running them")
	mustSucceed(flags.Parse(args))
	if r.duration <= 0 {
		r.duration = time.Duration(r.scaleForSmoke(int(defaultDuration), 50))
	}
	return r
}

func run(ctx context.Context, args []string, output io.Writer) (err error) {
	defer recoverAbort(&err)
	r := newRunner(ctx, args)
	benchmarks := slices.DeleteFunc(r.allBenchmarks(), func(b benchmark) bool {
		return !b.matchesFilter(r.filter) || (r.manualOnly && b.fullRunOnly)
	})
	if len(benchmarks) == 0 {
		return fmt.Errorf("no benchmark matches -run %q; -list prints their names", r.filter)
	}
	if r.listOnly {
		for _, b := range benchmarks {
			fmt.Fprintln(output, b.name())
		}
		return nil
	}

	r.tempDirectory = must(os.MkdirTemp("", "idem-bench"))
	defer r.close()
	if r.syncLogPath != "" { // see measureUnderStrace
		return json.NewEncoder(output).Encode(must(r.measure(benchmarks[0])))
	}
	r.fillDirectory = cmp.Or(r.fillDirectory, r.tempDirectory)
	mustSucceed(os.MkdirAll(r.fillDirectory, 0o700))
	if r.profilePath != "" {
		file := must(os.Create(r.profilePath))
		defer file.Close()
		mustSucceed(pprof.StartCPUProfile(file))
		defer pprof.StopCPUProfile()
	}

	results, err := r.measureAll(benchmarks)
	r.writeReport(output, results)
	if peerResults := filterByGroup(results, headlineGroup, peersGroup); len(peerResults) > 0 {
		mustSucceed(os.WriteFile(r.chartPath, drawChart(peerResults), 0o644))
		log.Print("wrote the chart to ", r.chartPath)
	}
	return err
}

func (r *runner) close() {
	defer os.RemoveAll(r.tempDirectory)
	if r.postgres != nil {
		mustSucceed(r.postgres.Close())
	}
}

// measureAll returns the results of the benchmarks that succeeded, and the joined errors of the others.
func (r *runner) measureAll(benchmarks []benchmark) ([]result, error) {
	var results []result
	var errs []error
	for i, b := range benchmarks {
		if err := r.ctx.Err(); err != nil {
			errs = append(errs, err)
			break
		}
		log.Printf("%d/%d %s", i+1, len(benchmarks), b.name())
		res, err := r.measure(b)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", b.name(), err))
			continue
		}
		results = append(results, res)
	}
	return results, errors.Join(errs...)
}

// scaleForSmoke returns size, or size/divisor in a smoke run.
func (r *runner) scaleForSmoke(size, divisor int) int {
	if r.smoke {
		return size / divisor
	}
	return size
}
