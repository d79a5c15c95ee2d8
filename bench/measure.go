package main

import (
	"context"
	"math"
	"math/rand/v2"
	"runtime"
	"runtime/pprof"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	defaultRoundCount  = 5
	slowCallRoundCount = 3
	queueRoundFactor   = 3 // a queue's rounds are longer, so that its batches and its backlog reach a steady state

	noTimeLimit time.Duration = math.MaxInt64
	noCallLimit               = math.MaxInt

	notMeasured = -1 // the value of a counter that is not available
)

// A result holds the measurements of a benchmark. A child process returns the exported fields as JSON.
type result struct {
	benchmark         benchmark
	Subject, Baseline sample
	Ratios            []float64 // the subject's rate divided by the baseline's, for each round
	probeCells        []cell
}

func (r result) medianRatio() float64 { return median(r.Ratios) }

// A sample holds the measurements of one system, for one round or summarized over all rounds.
type sample struct {
	Rate                   float64 // per second
	P99Latency, MaxLatency time.Duration

	AllocsPerCall       float64
	BytesWrittenPerCall float64 // or notMeasured
	SyncsPerCall        float64 // or notMeasured
}

func (r *runner) measure(b benchmark) (res result, err error) {
	defer recoverAbort(&err)
	switch {
	case b.group.underStrace && r.syncLogPath == "":
		return r.measureUnderStrace(b), nil
	case b.isProbe():
		f := r.newFixture(b.workload)
		defer f.close()
		return result{benchmark: b, probeCells: b.probe.run(f)}, nil
	default:
		return r.measureRates(b), nil
	}
}

// measureRates alternates between the subject and the baseline, so that other load on the machine affects
// both equally.
func (r *runner) measureRates(b benchmark) result {
	subject := r.newFixture(b.workload)
	defer subject.close()
	subject.openSystem(b.subject)
	var baseline *fixture
	roundDuration := r.duration / defaultRoundCount
	if b.workload.mode == enqueueMode {
		roundDuration *= queueRoundFactor
	}
	if b.hasBaseline() {
		baseline = r.newFixture(b.workload)
		defer baseline.close()
		baseline.openSystem(b.baseline)
	} else {
		roundDuration /= 2 // no ratio depends on the rate, so it can be less precise
	}
	measureRound := func() (subjectSample, baselineSample sample) {
		subjectSample = subject.measureRound(roundDuration, "subject")
		if baseline != nil {
			baselineSample = baseline.measureRound(roundDuration, "baseline")
		}
		return subjectSample, baselineSample
	}

	roundCount := slowCallRoundCount
	if !b.slowCalls {
		roundCount = defaultRoundCount
		warmUpEnd := time.Now().Add(max(b.minWarmUp, roundDuration))
		for time.Now().Before(warmUpEnd) {
			measureRound()
		}
	}
	subjectSamples := make([]sample, roundCount)
	baselineSamples := make([]sample, roundCount)
	res := result{benchmark: b}
	for i := range roundCount {
		subjectSamples[i], baselineSamples[i] = measureRound()
		if baseline != nil {
			res.Ratios = append(res.Ratios, subjectSamples[i].Rate/baselineSamples[i].Rate)
		}
	}
	res.Subject = summarizeSamples(subjectSamples)
	res.Baseline = summarizeSamples(baselineSamples)
	return res
}

// openSystem sets f.call, and prepares the keys that a replay workload reads.
func (f *fixture) openSystem(s system) {
	f.call = s.open(f)
	if f.mode != replayMode {
		return
	}
	if f.hasReplayKeys {
		loadIntoPageCache(f.path)
	} else {
		f.storeKeys(f.call, 64, 0, f.replayKeyCount)
	}
}

// measureRound runs the workload for duration, and checks how often the calls executed the operation.
// side is the value of the profiler label of that name.
func (f *fixture) measureRound(duration time.Duration, side string) sample {
	firstNewKeyIndex := rand.Uint64() | 1<<63 // beyond the indexes of stored keys
	callsPerKey := 1
	if f.mode == duplicatesMode {
		callsPerKey = callsPerDuplicateKey
	}
	makeCall := func(callIndex uint64) error {
		if f.mode == replayMode {
			return f.callAndVerify(f.call, rand.Uint64N(uint64(f.replayKeyCount)))
		}
		return f.callAndVerify(f.call, firstNewKeyIndex+callIndex/uint64(callsPerKey))
	}

	var memoryBefore, memoryAfter runtime.MemStats
	var latencies []time.Duration
	var elapsed time.Duration
	runtime.GC() // so that this side does not pay for the other side's garbage
	executionsBefore := f.executionCount.Load()
	bytesWrittenBefore := f.countBytesWritten()
	syncsBefore := f.countSyncs()
	runtime.ReadMemStats(&memoryBefore)
	pprof.Do(context.Background(), pprof.Labels("side", side), func(context.Context) {
		latencies, elapsed = f.runCallers(f.callers, duration, noCallLimit, makeCall)
		if f.backlog != nil {
			elapsed += measureDuration(f.backlog.waitUntilExecuted)
		}
	})
	runtime.ReadMemStats(&memoryAfter)
	if f.backlog != nil {
		f.backlog.waitUntilStored()
	}

	callCount := len(latencies)
	newKeyCount := 0
	if f.mode != replayMode {
		newKeyCount = (callCount + callsPerKey - 1) / callsPerKey
	}
	mustEqual("executions", f.executionCount.Load()-executionsBefore, int64(newKeyCount*f.executionsPerKey))
	perCall := func(before, after int64) float64 {
		if before == notMeasured {
			return notMeasured
		}
		return float64(after-before) / float64(callCount)
	}
	slices.Sort(latencies)
	return sample{
		Rate:                float64(callCount*f.unitsPerCall) / elapsed.Seconds(),
		P99Latency:          latencies[callCount*99/100],
		MaxLatency:          latencies[callCount-1],
		AllocsPerCall:       perCall(int64(memoryBefore.Mallocs), int64(memoryAfter.Mallocs)),
		BytesWrittenPerCall: perCall(bytesWrittenBefore, f.countBytesWritten()),
		SyncsPerCall:        perCall(syncsBefore, f.countSyncs()),
	}
}

// storeKeys makes the first call for keyCount keys, starting at firstKeyIndex.
func (f *fixture) storeKeys(call callFunc, callers, firstKeyIndex, keyCount int) {
	executionsBefore := f.executionCount.Load()
	f.runCallers(callers, noTimeLimit, keyCount, func(callIndex uint64) error {
		return f.callAndVerify(call, uint64(firstKeyIndex)+callIndex)
	})
	mustEqual("executions", f.executionCount.Load()-executionsBefore, int64(keyCount*f.executionsPerKey))
}

// runCallers calls makeCall in a loop on each of callers goroutines, until timeLimit has passed or
// callLimit calls have started. Call indexes count up from zero. It returns the latency of each call, and
// the total elapsed time.
func (r *runner) runCallers(
	callers int, timeLimit time.Duration, callLimit int, makeCall func(callIndex uint64) error,
) ([]time.Duration, time.Duration) {
	ctx, cancel := context.WithCancelCause(r.ctx)
	defer cancel(nil)
	var startedCount atomic.Uint64
	var wg sync.WaitGroup
	latenciesByCaller := make([][]time.Duration, callers)
	start := time.Now()
	for caller := range callers {
		wg.Go(func() {
			latencies := make([]time.Duration, 0, 64)
			callStart := time.Since(start)
			for ctx.Err() == nil && (callStart < timeLimit || len(latencies) == 0) {
				callIndex := startedCount.Add(1) - 1
				if callIndex >= uint64(callLimit) {
					break
				}
				if err := makeCall(callIndex); err != nil {
					cancel(err)
				}
				callEnd := time.Since(start)
				latencies = append(latencies, callEnd-callStart)
				callStart = callEnd
			}
			latenciesByCaller[caller] = latencies
		})
	}
	wg.Wait()
	elapsed := time.Since(start)
	mustSucceed(context.Cause(ctx))
	return slices.Concat(latenciesByCaller...), elapsed
}
