package main

import (
	"regexp"
	"slices"
	"time"
)

// A benchmark is either a system under a workload, optionally compared with a baseline, or a probe.
type benchmark struct {
	group             *group
	workload          workload
	subject, baseline system
	probe             probe

	minWarmUp   time.Duration
	slowCalls   bool   // run fewer rounds, and no warm-up
	storeColumn string // the benchmark's column in the table by store, if it has one
	isHeadline  bool   // -run also matches the benchmark as a member of headlineGroup
	fullRunOnly bool   // -manual omits the benchmark: it is slow, or docs/performance.md does not show it
}

func (b benchmark) hasBaseline() bool { return b.baseline.open != nil }

func (b benchmark) isProbe() bool { return b.probe.run != nil }

// label describes the benchmark without its group and baseline.
func (b benchmark) label() string {
	if b.isProbe() {
		return b.probe.name
	}
	return b.subject.name + ", " + b.workload.String()
}

// matchesFilter reports whether filter, the value of -run, selects the benchmark.
func (b benchmark) matchesFilter(filter *regexp.Regexp) bool {
	if filter.MatchString(b.name()) {
		return true
	}
	b.group = headlineGroup
	return b.isHeadline && filter.MatchString(b.name())
}

// name is what -run matches.
func (b benchmark) name() string {
	name := b.group.name + ": " + b.label()
	if b.hasBaseline() {
		name += " against " + b.baseline.name
	}
	return name
}

// A group is a set of benchmarks whose names have a common prefix.
type group struct {
	name        string
	underStrace bool
	syncDelay   time.Duration // that strace adds to each sync
}

var (
	headlineGroup   = &group{name: "headline"}   // the comparisons in the README
	peersGroup      = &group{name: "peers"}      // the other comparisons with peers
	outboxGroup     = &group{name: "outbox"}     // the outbox and other queues, end to end
	pgxGroup        = &group{name: "pgx"}        // idempgx compared with sqlstore
	scalingGroup    = &group{name: "scaling"}    // idem compared with itself
	storesGroup     = &group{name: "stores"}     // each store, by number of callers and keys
	sizesGroup      = &group{name: "sizes"}      // large results and fingerprints
	operationsGroup = &group{name: "operations"} // Open, List, Purge, waiting and the command
	featuresGroup   = &group{name: "features"}   // DoTx, flows, the middleware, expiry and the observer
	syncsGroup      = &group{name: "syncs", underStrace: true}
	slowDiskGroup   = &group{name: "slow", underStrace: true, syncDelay: 5 * time.Millisecond}

	allStores = []store{memoryStore, boltStore, sqliteStore, postgresStore}
	sqlStores = []store{sqliteStore, postgresStore}

	first1   = workload{mode: firstMode, callers: 1}
	first64  = workload{mode: firstMode, callers: 64}
	replay1  = workload{mode: replayMode, callers: 1}
	replay64 = workload{mode: replayMode, callers: 64}

	enqueue1  = workload{mode: enqueueMode, callers: 1}
	enqueue64 = workload{mode: enqueueMode, callers: 64}
)

// allBenchmarks returns the benchmarks in the order in which they run.
func (r *runner) allBenchmarks() []benchmark {
	return slices.Concat(
		assignGroup(headlineGroup, headlineBenchmarks()),
		assignGroup(peersGroup, r.peerBenchmarks()),
		assignGroup(peersGroup, mailBenchmarks()),
		assignGroup(outboxGroup, outboxBenchmarks()),
		assignGroup(pgxGroup, pgxBenchmarks()),
		assignGroup(scalingGroup, r.scalingBenchmarks()),
		assignGroup(operationsGroup, r.operationBenchmarks()),
		assignGroup(storesGroup, r.storeBenchmarks()),
		assignGroup(sizesGroup, sizeBenchmarks()),
		assignGroup(featuresGroup, markFullRunOnly(r.featureBenchmarks()...)),
		assignGroup(syncsGroup, syncBenchmarks()),
		assignGroup(slowDiskGroup, slowDiskBenchmarks()),
		// Last, because Fiber's store cannot be freed, and a larger heap makes garbage collections less frequent.
		assignGroup(peersGroup, fiberBenchmarks()),
	)
}

func assignGroup(g *group, benchmarks []benchmark) []benchmark {
	for i := range benchmarks {
		benchmarks[i].group = g
	}
	return benchmarks
}

func markFullRunOnly(benchmarks ...benchmark) []benchmark {
	for i := range benchmarks {
		benchmarks[i].fullRunOnly = true
	}
	return benchmarks
}

// largeKeyCount returns the number of keys in a prefilled store.
func (r *runner) largeKeyCount() int { return r.scaleForSmoke(1_000_000, 1000) }

func headlineBenchmarks() []benchmark {
	var benchmarks []benchmark
	for _, peer := range []system{plainBoltSystem(0), dbosSQLiteSystem(0)} {
		for _, load := range []workload{first64, first1, replay1} {
			benchmarks = append(benchmarks, benchmark{workload: load, subject: doSystem(boltStore), baseline: peer})
		}
	}
	return benchmarks
}

func (r *runner) peerBenchmarks() []benchmark {
	keyCount := r.largeKeyCount()
	onBolt := doSystem(boltStore)
	onLargeBolt := doSystem(prefilledStore(boltStore, keyCount))
	onSQLite := doSystem(sqliteStore)
	onPostgres := doSystem(postgresStore)
	return []benchmark{
		{workload: replay64, subject: onBolt, baseline: plainBoltSystem(0)},
		{workload: replay64, subject: onBolt, baseline: dbosSQLiteSystem(0)},
		{workload: first64, subject: onLargeBolt, baseline: plainBoltSystem(keyCount)},
		{workload: replay64, subject: onLargeBolt, baseline: plainBoltSystem(keyCount)},
		{workload: first1, subject: boltDoTxSystem, baseline: plainBoltTxSystem},
		{workload: first64, subject: boltDoTxSystem, baseline: plainBoltTxSystem},

		{workload: first64, subject: onSQLite, baseline: plainSQLiteSystem},
		{workload: first1, subject: onSQLite, baseline: dbosSQLiteSystem(0)},
		{workload: first64, subject: onSQLite, baseline: dbosSQLiteSystem(0)},

		{workload: first1, subject: onPostgres, baseline: plainPostgresSystem},
		{workload: first1, subject: cancelableDoSystem(postgresStore), baseline: plainPostgresSystem},
		{workload: first64, subject: onPostgres, baseline: plainPostgresSystem},
		{workload: first64, subject: onPostgres, baseline: dbosPostgresSystem},

		{workload: first64, subject: flowSystem(boltStore, 5), baseline: dbosSQLiteSystem(5)},
	}
}

func outboxBenchmarks() []benchmark {
	var benchmarks []benchmark
	for _, load := range []workload{enqueue64, enqueue1} {
		for _, peer := range []system{goqiteSystem, riverSystem, dbosQueueSystem} {
			benchmarks = append(benchmarks, benchmark{
				workload:   load,
				subject:    outboxSystem(boltStore),
				baseline:   peer,
				slowCalls:  true,
				isHeadline: load == enqueue64,
			})
		}
		for _, s := range sqlStores {
			benchmarks = append(benchmarks, benchmark{workload: load, subject: outboxSystem(s), slowCalls: true})
		}
	}
	return benchmarks
}

func fiberBenchmarks() []benchmark {
	middleware := middlewareSystem(memoryStore, smallBodyBytes)
	return []benchmark{
		{workload: replay64, subject: middleware, baseline: fiberSystem},
		{workload: first64, subject: middleware, baseline: fiberSystem},
	}
}

func (r *runner) scalingBenchmarks() []benchmark {
	keyCount := r.largeKeyCount()
	stepCount := r.scaleForSmoke(1000, 100)
	retention := 6 * r.duration
	onBolt := doSystem(boltStore)
	return []benchmark{
		{workload: first64, subject: reconcilingDoSystem(boltStore), baseline: onBolt},
		{workload: replay1, subject: reconcilingDoSystem(boltStore), baseline: onBolt},
		{workload: first64, subject: expiringDoSystem(boltStore, retention), baseline: onBolt, minWarmUp: retention},
		{
			workload:    first64,
			subject:     doSystem(prefilledStore(boltStore, 10*keyCount)),
			baseline:    doSystem(prefilledStore(boltStore, keyCount)),
			fullRunOnly: true,
		},
		{workload: first1, subject: flowSystem(boltStore, stepCount/10), baseline: onBolt},
		{
			workload:    first1,
			subject:     flowSystem(boltStore, 10*stepCount),
			baseline:    flowSystem(boltStore, stepCount),
			slowCalls:   true,
			fullRunOnly: true,
		},
		{
			workload:    replay1,
			subject:     resumedFlowSystem(boltStore, 10*stepCount),
			baseline:    resumedFlowSystem(boltStore, stepCount),
			fullRunOnly: true,
		},
		{workload: first64, subject: middlewareSystem(boltStore, smallBodyBytes), baseline: onBolt},
		{
			workload: first1,
			subject:  middlewareSystem(memoryStore, 10<<20),
			baseline: middlewareSystem(memoryStore, 1<<20),
		},
	}
}

func (r *runner) operationBenchmarks() []benchmark {
	keyCount := r.largeKeyCount()
	openKeyCounts := []int{keyCount / 100, keyCount, 10 * keyCount}
	listKeyCount := keyCount
	if r.manualOnly { // storing ten million keys, or one million in each SQL store, takes minutes
		openKeyCounts = openKeyCounts[:2]
		listKeyCount = keyCount / 10
	}
	probes := []probe{openProbe(openKeyCounts...), commandProbe(keyCount), replayProbe(boltStore)}
	for _, s := range sqlStores {
		probes = append(probes, replayProbe(s), waitProbe(s, r.scaleForSmoke(1000, 100)))
	}
	// Last, because replayProbe would count the WAL that the vacuum of a prefilled table writes.
	for _, s := range allStores {
		probes = append(probes, listProbe(s, listKeyCount), purgeProbe(s))
	}
	return mapSlice(probes, func(p probe) benchmark { return benchmark{probe: p, workload: replay1} })
}

func (r *runner) storeBenchmarks() []benchmark {
	workloads := []workload{
		first1, first64, {mode: firstMode, callers: 1024},
		replay1, replay64, {mode: replayMode, callers: 1024},
		{mode: duplicatesMode, callers: 64},
	}
	var benchmarks []benchmark
	for _, s := range allStores {
		for _, load := range workloads {
			benchmarks = append(benchmarks, benchmark{workload: load, subject: doSystem(s), storeColumn: s.name})
		}
	}
	return append(benchmarks, markFullRunOnly(r.storeDetailBenchmarks()...)...)
}

// storeDetailBenchmarks returns the benchmarks of storesGroup that have no cell in the table by store.
func (r *runner) storeDetailBenchmarks() []benchmark {
	var benchmarks []benchmark
	keyCount := r.largeKeyCount()
	for _, s := range sqlStores {
		onLargeStore := doSystem(prefilledStore(s, keyCount))
		benchmarks = append(benchmarks,
			benchmark{workload: first64, subject: onLargeStore},
			benchmark{workload: replay64, subject: onLargeStore})
	}
	return append(benchmarks,
		benchmark{workload: first1, subject: doSystem(prefilledStore(boltStore, keyCount))},
		benchmark{workload: replay64, subject: doSystem(prefilledStore(boltStore, 10*keyCount))},
		benchmark{workload: first64, subject: doDuringListSystem(prefilledStore(boltStore, keyCount))},
		benchmark{workload: first1, subject: doSystem(boltStore), baseline: twoSyncsSystem})
}

func sizeBenchmarks() []benchmark {
	var benchmarks []benchmark
	for _, s := range allStores {
		for _, mode := range []keyMode{firstMode, replayMode} {
			mediumResult := workload{mode: mode, callers: 64, resultBytes: 64 << 10}
			largeResult := workload{mode: mode, callers: 1, resultBytes: 8 << 20}
			pair := []benchmark{
				{workload: mediumResult, subject: doSystem(s), storeColumn: s.name},
				{workload: largeResult, subject: doSystem(s), storeColumn: s.name, slowCalls: true},
			}
			if mode == replayMode {
				pair = markFullRunOnly(pair...)
			}
			benchmarks = append(benchmarks, pair...)
		}
	}
	largeRequest := workload{mode: replayMode, callers: 1, requestBytes: 64 << 10}
	return append(benchmarks, benchmark{
		workload:    largeRequest,
		subject:     doSystem(boltStore),
		baseline:    plainBoltSystem(0),
		fullRunOnly: true,
	})
}

func (r *runner) featureBenchmarks() []benchmark {
	benchmarks := []benchmark{
		{workload: replay1, subject: doSystem(observedMemoryStore), baseline: doSystem(memoryStore)},
		{workload: replay64, subject: boltDoTxSystem},
		{workload: replay64, subject: middlewareSystem(boltStore, smallBodyBytes)},
		{workload: first64, subject: flowSystem(memoryStore, 5)},
	}
	// An SQL store sweeps a record 5s after it expires, so the steady state begins only after that.
	retention := r.duration
	expiryWarmUp := retention + 6*time.Second
	for _, s := range sqlStores {
		benchmarks = append(benchmarks,
			benchmark{workload: first64, subject: sqlDoTxSystem(s)},
			benchmark{workload: first64, subject: flowSystem(s, 5)},
			benchmark{workload: first64, subject: middlewareSystem(s, smallBodyBytes)},
			benchmark{workload: first64, subject: expiringDoSystem(s, retention), minWarmUp: expiryWarmUp})
	}
	return benchmarks
}

// newTracedBenchmark compares Do on s with peer, for a group that runs under strace.
func newTracedBenchmark(load workload, s store, peer system) benchmark {
	return benchmark{workload: load, subject: doSystem(s), baseline: peer, slowCalls: true, storeColumn: s.name}
}

// newTracedBenchmarks compares Do on bbolt with boltPeer, and on each SQL store with DBOS.
func newTracedBenchmarks(load workload, boltPeer system) []benchmark {
	return []benchmark{
		newTracedBenchmark(load, boltStore, boltPeer),
		newTracedBenchmark(load, sqliteStore, dbosSQLiteSystem(0)),
		newTracedBenchmark(load, postgresStore, dbosPostgresSystem),
	}
}

func syncBenchmarks() []benchmark {
	return slices.Concat(
		markFullRunOnly(newTracedBenchmarks(first1, plainBoltSystem(0))...),
		newTracedBenchmarks(first64, plainBoltSystem(0)))
}

func slowDiskBenchmarks() []benchmark {
	return slices.Concat(
		newTracedBenchmarks(first1, dbosSQLiteSystem(0)),
		newTracedBenchmarks(first64, dbosSQLiteSystem(0)),
		markFullRunOnly(
			newTracedBenchmark(first1, boltStore, twoSyncsSystem),
			newTracedBenchmark(first1, boltStore, plainBoltSystem(0)),
			newTracedBenchmark(first64, boltStore, plainBoltSystem(0))))
}
