package mutation_test

func inSQLTests(test string) detectingTest { return detectingTest{"integration/sql", test} }

var (
	postgresConformance = inSQLTests("TestConformance/^pgx$")
	optimisticClaimTest = inSQLTests("TestFailedOptimisticClaimChangesNothing/^pgx$")
	syncedCommitTest    = inSQLTests("TestEveryClaimAndCompletionIsSynced")

	openTransactionTest  = inSQLTests("TestOpenTransactionBlocksOnlyWritersOfItsKeys/^pgx$")
	largeTransactionTest = inSQLTests("TestLargeTransactionUsesFewLocksAndNoTableScan")
)

const (
	sqlCore          = "internal/sqlcore/"
	postgresDialect  = sqlCore + "postgres/"
	sqliteDialect    = sqlCore + "sqlite/"
	postgresSchema   = postgresDialect + "schema.sql"
	postgresTxWriter = postgresDialect + "tx_writer.go"
)

var sqlMutations = []mutation{
	{"PostgreSQL claim is not atomic", postgresSchema, "n := 0;", "n := 1;", postgresConformance},
	{"PostgreSQL single claim overwrites", postgresSchema,
		`"@_lock"(k) ON CONFLICT DO NOTHING`, `"@_lock"(k) ON CONFLICT (key) DO UPDATE SET version = v, data = d`,
		optimisticClaimTest},
	{"PostgreSQL batched claim overwrites", postgresSchema,
		"DO NOTHING RETURNING", "(key) DO UPDATE SET version = excluded.version RETURNING", postgresConformance},
	{"PostgreSQL reports conflicting claim as lapsed", postgresSchema,
		`'held', lease > "@_now"()`, `'held', false`, optimisticClaimTest},
	{"PostgreSQL single completion ignores version", postgresSchema,
		"version = old_version AND ", "", postgresConformance},
	{"PostgreSQL batched completion ignores version", postgresSchema,
		"version = steps[i][6] AND ", "", postgresConformance},
	{"PostgreSQL single claim is not synced", postgresSchema, `WHERE "@_durable"() AND `, "WHERE ", syncedCommitTest},
	{"PostgreSQL single completion is not synced", postgresSchema, `0 AND "@_durable"()`, "0", syncedCommitTest},
	{"PostgreSQL batch is not synced", postgresSchema, `:= "@_durable"()`, ":= true", syncedCommitTest},
	{"PostgreSQL does not raise local commit", postgresDialect + "write.go", "<> 'local'", "<> ''", syncedCommitTest},
	{"PostgreSQL replaces held claim", postgresSchema,
		"(s[7] = 0 OR lease <= now_ms) FOR UPDATE", "true FOR UPDATE", postgresConformance},
	{"PostgreSQL commits late claim", postgresDialect + "write.go", "if containsClaim(lists) {", "if false {",
		inSQLTests("TestClaimThatArrivesAfterItsRevertIsRejected")},
	{"PostgreSQL clock is not refreshed after jump", postgresDialect + "read.go", "if d.isStale() {", "if false {",
		inSQLTests("TestPostgresIgnoresJumpOfLocalClock")},
	{"SQLite replaces held claim", sqliteDialect + "statements.go", "NOT (?3 AND", "NOT (0 AND ?3 AND",
		inSQLTests("TestConformance/^modernc$")},
	{"SQLite does not detect autocommit", sqliteDialect + "commit_observer.go", " || current != o.baseline", "",
		inSQLTests("TestDoTxLeavesKeyInDoubtAfterAutocommittedWrite/^mattn_wal$")},
	{"SQLite does not save its clock", sqliteDialect + "clock.go", "d.clock.Snapshot()", "[]byte{0}",
		inSQLTests("TestProcessWithClockBehindKeepsFullRetention")},
	{"SQL failed commit is not detected", "sqlstore/direct_query.go",
		"return cmp.Or(scanDriverRows(rows, scan), rows.Close())",
		"_ = cmp.Or(scanDriverRows(rows, scan), rows.Close()); return nil",
		inSQLTests("TestWriteThatFailsAtCommitReturnsError")},
	{"SQL claim is confirmed without standby", sqlCore + "write.go",
		"return nil //nolint:nilerr", "confirmed = true; return nil //",
		inSQLTests("TestFnDoesNotRunWhileSynchronousStandbyIsDown")},
	{"SQL lease is not renewed", sqlCore + "lease.go",
		"s.buildRenewals(leases, 0)", "s.buildRenewals(leases, time.Hour)",
		inSQLTests("TestLeaseIsRenewedWhileFnRuns")},
	{"SQL connection is not reserved", sqlCore + "reservation.go", "s.pool.Stats().MaxOpen > 1", "false",
		inSQLTests("TestLeasesAreRenewedWhileFnOccupiesPool/^pgx$")},
	{"SQL sweep trusts the time of its caller", sqlCore + "sweep.go", "min(now, s.dialect.VerifiedTime())", "now",
		inSQLTests("TestProcessWithClockAheadSweepsNothingEarly")},
	{"SQL sweep has no grace period", sqlCore + "sweep.go", "-int64(sweepGracePeriod)", "",
		inSQLTests("TestOnlyPurgeRemovesEntryThatHasJustExpired")},
	{"SQL swap is confirmed by its first Delete", sqlCore + "write.go",
		"locks = append(locks, buildLock(write.Key, 0)...)", "return buildLock(write.Key, 0)",
		inSQLTests("TestSwapWithLostReplyIsConfirmedOnlyIfCommitted/^pgx$")},
	{"SQL blocked write stays in shared batches", sqlCore + "write.go",
		"errors.Is(result.err, ErrLockTimeout)", "false", openTransactionTest},
	{"SQL lapse does not cancel", sqlCore + "lapse.go", "lease.cancel(errLeaseLapsed)", "",
		detectingTest{"internal/sqlcore", "TestCancelOnLapseCancelsBeforeOthersSeeLapse"}},
	{"SQL lease counts from the confirmation", sqlCore + "lease.go", "new(sentAt)", "new(time.Now())",
		detectingTest{"internal/sqlcore", "TestCancelOnLapseCountsFromAttemptWhoseReplyWasLost"}},
	{"PostgreSQL transaction takes no advisory lock", postgresTxWriter, "< 64", "< 0", openTransactionTest},
	{"PostgreSQL transaction takes every advisory lock", postgresTxWriter, "< 64", ">= 0", largeTransactionTest},
	{"PostgreSQL transaction caches a table scan", postgresTxWriter, "1, 1000000", "1, 0", largeTransactionTest},
	{"PostgreSQL transaction keeps a partial swap", postgresTxWriter, "(isConflict || ", "(",
		inSQLTests("TestConcurrentEnqueueTxOfOneKeyGivesOneOperation/^pgx_commit$")},
	{"PostgreSQL transaction is not synced", postgresTxWriter, "('off', 'local')", "('')",
		inSQLTests("TestEnqueueTxChangesNoSettingButSynchronousCommit")},
	{"PostgreSQL transaction blocks renewals", postgresTxWriter, "`KEY SHARE`", "`SHARE`",
		inSQLTests("TestEnqueueTxOnRunningKeyLetsOwnerRenewItsLease")},
	{"SQLite transaction keeps a partial swap", sqliteDialect + "tx_writer.go", "ROLLBACK TO idem_swap; ", "",
		inSQLTests("TestConformance/^mattn_wal$")},
	{"SQLite ignores the lock of a live owner", sqliteDialect + "claim.go", "if isLocked {", "if isLocked && false {",
		inSQLTests("TestSQLiteClaimIsHeldWhileItsProcessIsStopped")},
	{"SQLite waits for the lease of a dead owner", sqliteDialect + "claim.go", "if operation.Held {", "if false {",
		inSQLTests("TestSQLiteClaimLapsesWhenItsProcessDies")},
	{"SQLite renewal drops the tag", sqliteDialect + "statements.go", "` + ` + leaseFraction + ` END`", "` END`",
		inSQLTests("TestRenewedClaimStillFollowsItsLock")},
	{"SQLite trusts a replaced lock file", sqliteDialect + "statements.go", "AND ?3 = `", "AND 0 < `",
		inSQLTests("TestLeaseDecidesAfterLockFileIsReplaced")},
	{"SQLite takes a completed claim for a lapsed one", sqliteDialect + "claim.go",
		"scan := func", "isLapsed = true; scan := func", inSQLTests("TestCompletingClaimIsNeverReadAsLapsed")},
	{"batch is canceled by one caller", "internal/batch/batch.go", "if !detach() {", "if false {",
		detectingTest{"internal/batch", "TestInlineCallerFinishesTakenBatchAfterCancellation"}},
}
