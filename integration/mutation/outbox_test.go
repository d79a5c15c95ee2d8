package mutation_test

// inOutbox returns a test of package outbox.
func inOutbox(pattern string) detectingTest { return detectingTest{"outbox", pattern} }

// inOutboxScenario returns the exhaustive search of the outbox's scenarios whose name starts with prefix.
func inOutboxScenario(prefix string) detectingTest {
	return detectingTest{"internal/testsupport/sim", "TestEveryOutboxSchedule/^" + prefix}
}

// inOutboxSchedules returns the random schedules of an outbox with a "handler" or a "flow".
func inOutboxSchedules(kind string) detectingTest {
	return detectingTest{"internal/testsupport/sim", "TestOutboxSchedules/" + kind}
}

var outboxMutations = []mutation{
	// Enqueue.
	{
		"enqueued input not compared", "outbox_enqueue.go",
		"&current); !isMatch {", "&current); !isMatch && false {",
		inOutbox("TestEnqueueRejectsOtherInputAndForeignKey"),
	},
	{
		"mismatch in a transaction ignored", "outbox_enqueue.go",
		"if holder == nil {\n\t\treturn rejection, err",
		"if holder == nil {\nrejection = nil\nreturn rejection, err",
		inOutbox("TestEnqueueTxOnBoltRejectsMismatchAndIgnoresDuplicate"),
	},
	{
		"enqueued operation replaced by its duplicate", "outbox_enqueue.go",
		"isTerminal() || current.Operation != nil {", "isTerminal() {",
		inOutboxSchedules("handler"),
	},
	{
		"terminal key enqueued again", "outbox_enqueue.go",
		"if current.state() == absent {", "if current.state() == absent || current.state().isTerminal() {",
		inOutbox("TestOperationIsPendingUntilItRunsAndThenLeavesOnlyItsOutcome"),
	},
	{
		"Enqueue makes a key in doubt pending", "outbox_enqueue.go",
		"holder.record = *replaceOperation(&current, &req.operation)\n", "",
		inOutbox("TestEnqueueAttachesInputToKeyInDoubt"),
	},
	{
		"batch continues after a rejection", "outbox_enqueue.go",
		"holders = holders[:index]\n", "",
		inOutbox("TestEnqueueAllStoresPrefixBeforeError"),
	},
	{
		"input of any size stored", "outbox/input.go",
		"len(data) > maxInputBytes", "false",
		inOutbox("TestEnqueueRejectsInputThatWouldNotComeBackWhole"),
	},
	{
		"negative Workers accepted", "outbox/outbox.go",
		"case c.Workers < 0:", "case false:",
		inOutbox("TestNewRejectsInvalidConfig"),
	},
	{
		"RunAt ignored", "transition_outbox.go",
		"if operation.RunAt != 0 {", "if false {",
		inOutboxSchedules("handler"),
	},

	// Transactions.
	{
		"commit does not wake the workers", "outbox_enqueue.go",
		"tx.OnCommit(func() { o.db.notifyWrites(writes) })\n", "",
		inOutbox("TestEnqueueTxOnBoltStartsOperationOnlyAfterCommit"),
	},
	{
		"failed write in a transaction acknowledged", "outbox_enqueue.go",
		"if err := tx.Swap(ctx, writes...); err != nil {",
		"if err := tx.Swap(ctx, writes...); err != nil && false {",
		inOutbox("TestEnqueueTxOnBoltRejectsUnusableTransaction"),
	},
	{
		"transaction writes no queue entry", "outbox_enqueue.go",
		"append(holder.buildWrites(&operation), o.queues.PlanInsert(item))",
		"append(holder.buildWrites(&operation), o.queues.PlanInsert(item))[:1]",
		inOutbox("TestEnqueueTxInBoltDoTxCommitsOnlyWithSuccess"),
	},
	{
		"Enqueue overtakes an arrival", "outbox_enqueue.go",
		"if hasLanes {", "if hasLanes && false {",
		inOutbox("TestEnqueueTxOnBoltKeepsOrderWithEnqueue"),
	},
	{
		"arrivals ordered by key", "outbox_enqueue.go",
		"operation.Position.Time, err = tx.NextSequence(ctx)", "operation.Position.Time = 1",
		inOutbox("TestStagedOperationsSurviveCrashBackupAndCompaction"),
	},
	{
		"linked arrival dropped", "outbox_enqueue.go",
		"if holder != nil { //", "if holder != nil && false { //",
		inOutbox("TestEnqueueTxInRerunBoltBatchesRunsEachCommittedOperationOnce"),
	},
	{
		"direct call overtakes an arrival", "outbox_wait.go",
		"operation.Position.Queue == record.QueueArrivals {",
		"operation.Position.Queue == record.QueueArrivals && false {",
		inOutboxScenario("a direct call behind"),
	},

	// Attachments.
	{
		"Enqueue replaces a running claim", "outbox_enqueue.go",
		"holder.isAttachment = true\n", "",
		inOutboxScenario("Enqueue against a direct call"),
	},
	{
		"attachment gets a new token", "outbox_enqueue.go",
		"holder.record.Token = current.Token\n", "",
		inOutbox("TestEnqueueAttachesInputToRunningCall"),
	},
	{
		"record released from under its attachment", "outbox_swap.go",
		"writes[0].Op == driver.Delete && !key.isStep()", "false",
		inOutboxScenario("an attachment against another input"),
	},
	{
		"release restarts the count of attempts", "transition_outbox.go",
		"attached.Attempts = released.Attempts\n", "",
		inOutboxScenario("a late owner against"),
	},
	{
		"adopted arrival loses its queue entry", "outbox_attachment.go",
		"current, err = o.db.loadRecord(ctx, key) //", "//",
		inOutboxScenario("an attached arrival"),
	},
	{
		"adoption makes a key in doubt pending", "transition_outbox.go",
		"if current.state() != absent {\n\t\tadopted", "if false {\nadopted",
		inOutboxScenario("an attached arrival"),
	},

	// Order.
	{
		"every operation is first in its lane", "internal/queue/lane.go",
		"item.Position.Sequence == 1 {", "true {",
		inOutbox("TestConcurrentProducersAndWorkersKeepOrder"),
	},
	{
		"ordering key ignored", "outbox_enqueue.go",
		"if added.OrderingKey != \"\" {", "if false {",
		inOutbox("TestBlockedBacklogIsNotRead"),
	},
	{
		"successor not unblocked", "internal/queue/lane.go",
		"unblock, s.PlanInsert(successor)}", "unblock}",
		inOutboxScenario("two workers and a crash"),
	},
	{
		"removal of a waiting operation unblocks the next", "internal/queue/lane.go",
		"decodeNumber(suffix) <= item.Position.Sequence {", "false {",
		inOutbox("TestCancelEndsOnlyPendingOperationAndUnblocksSuccessor"),
	},
	{
		"append does not change the version of its lane", "internal/queue/lane.go",
		"write.Old = lane.storedVersion\n",
		"write.Old = lane.storedVersion; if write.Old != 0 { write.Version = write.Old }\n",
		inOutboxScenario("Enqueue against the end"),
	},
	{
		"header of an empty lane kept", "internal/queue/lane.go",
		"writes = append(writes, buildDelete(headerKey, entry.Version))\n", "",
		inOutboxScenario("Cancel against a worker"),
	},
	{
		"direct call ignores order", "outbox_wait.go",
		"if !isWaiting {", "if !isWaiting || true {",
		inOutbox("TestDirectCallSharesExecutionAndRespectsOrderAndRunAt"),
	},
	{
		"direct call ignores RunAt", "outbox_wait.go",
		"if timeout <= 0 {", "if true {",
		inOutboxScenario("a direct call behind"),
	},

	// Attempts and their outcomes.
	{
		"error makes an operation pending", "transition_outbox.go",
		"case state == absent: //", "case state == absent, state == InDoubt: //",
		inOutboxScenario("two workers and a crash"),
	},
	{
		"unfinished flow becomes pending", "transition_outbox.go",
		"case state == absent: //", "case state == absent, state == Unfinished: //",
		inOutboxSchedules("flow"),
	},
	{
		"outcome keeps the input", "transition_outbox.go",
		"rec.Operation = nil\n", "",
		inOutbox("TestOperationIsPendingUntilItRunsAndThenLeavesOnlyItsOutcome"),
	},
	{
		"NotDone releases an enqueued key", "transition_outbox.go",
		"rec.State = record.Pending\n", "",
		inOutboxScenario("Cancel against a worker"),
	},
	{
		"worker ignores RetryAfter", "transition_outbox.go",
		"max(backoff, findRetryAfter(err))", "backoff",
		inOutbox("TestNotDoneKeepsTokenAndBacksOff"),
	},
	{
		"retryable error needs attention", "transition_outbox.go",
		"if !IsRetryable(err) &&", "if true &&",
		inOutbox("TestReconcileResolvesDoubtWithoutOperator"),
	},
	{
		"one attempt more than MaxAttempts", "transition_outbox.go",
		"operation.Attempts >= int64", "operation.Attempts > int64",
		inOutbox("TestOperationOutOfAttemptsIsKeptAndRetryNowContinuesIt"),
	},
	{
		"eleven attempts may end with their process", "transition_outbox.go",
		"operation.OpenAttempts >= maxOpenAttempts", "operation.OpenAttempts > maxOpenAttempts",
		inOutbox("TestTenAttemptsThatNeverEndNeedAttention"),
	},
	{
		"panic not logged", "outbox_attempt.go",
		"slog.ErrorContext(ctx,", "slog.DebugContext(ctx,",
		inOutbox("TestPanicIsLoggedLeavesDoubtAndStopsNoWorker"),
	},
	{
		"undecodable input parked for every process", "outbox_attempt.go",
		"moveOperation(operation, record.QueueUndecodable,", "moveOperation(operation, record.QueueAttention,",
		inOutbox("TestUndecodableInputBlocksNothingAndAnotherProcessRunsIt"),
	},
	{
		"long RetryAfter shortened", "transition_outbox.go",
		"addSaturating(now, max(backoff, findRetryAfter(err)))",
		"addSaturating(now, max(backoff, min(findRetryAfter(err), 24*time.Hour)))",
		inOutbox("TestLongestRetryAfterDoesNotScheduleIntoThePast"),
	},
	{
		"backoff exceeds MaxDelay", "retry.go",
		"return limit - rand.N(limit/2+1)", "return 2*limit - rand.N(limit/2+1)",
		inOutbox("TestDelaysDoNotOverflowAfterThousandsOfAttempts"),
	},
	{
		"operation in backoff is parked", "transition_outbox.go",
		"moveOperation(operation, record.QueueBackoff,", "moveOperation(operation, record.QueueAttention,",
		inOutbox("TestOperationInBackoffIsNotOvertaken"),
	},
	{
		"early lookup counts as an attempt", "transition_outbox.go",
		"closed.Attempts = max(operation.Attempts-1, 0)\n", "",
		inOutbox("TestLookupBeforeMinAgeDoesNotCountTowardMaxAttempts"),
	},
	{
		"attention lacks its advice", "transition_outbox.go",
		"truncateText(describeAttention(cause))", "truncateText(cause.Error())",
		inOutbox("TestHandlerCanAskForAttention"),
	},

	// Operators.
	{
		"Cancel of an operation in doubt", "transition_outbox.go",
		"case Pending:\n", "case Pending, InDoubt:\n",
		inOutboxScenario("Cancel against a worker"),
	},
	{
		"Resolve leaves the operation parked", "transition_outbox.go",
		"if isPostponed(operation) {", "if false {",
		inOutbox("TestOperationInDoubtBlocksOnlyItsOrderingKeyUntilResolved"),
	},
	{
		"Resolve of a step leaves its flow parked", "resolve.go",
		"return db.requeueEnclosingFlow(ctx, key, current.Parent)", "return nil",
		inOutbox("TestResolvingStepLetsFlowContinue"),
	},
	{
		"flow parked after its step was resolved", "outbox_attempt.go",
		"o.requeueIfStepsResolved(ctx, key, w.claim)\n", "",
		inOutboxScenario("Resolve of a step"),
	},
	{
		"RetryNow keeps the count of attempts", "transition_outbox.go",
		"requeued.Attempts = 0\n", "",
		inOutbox("TestRetryNowRequeuesMoreOperationsThanOnePage"),
	},
	{
		"RetryNow skips an operation that is not parked yet", "transition_outbox.go",
		" || operation.OpenAttempts > 0", "",
		inOutbox("TestOperationWhoseLastAttemptNeverEndedContinuesBeforeWorkerHasParkedIt"),
	},
	{
		"Wait not notified of the outcome", "outbox_swap.go",
		"db.hub.Publish(write.Key, write.Entry)\n", "",
		inOutbox("TestWaitReturnsOutcomeWithShortRetention"),
	},
	{
		"List omits the reason for attention", "outbox/outbox.go",
		"Attention: wrapAttention(listed.Attention)", "Attention: nil",
		inOutbox("ExampleOutbox_List"),
	},
	{
		"Wait returns no result", "outbox/outbox.go",
		"if replay == nil {", "if replay == nil || err == nil {",
		inOutbox("Example"),
	},

	// The dispatcher.
	{
		"outage does not slow retries", "outbox/breaker.go",
		"b.computeDelay(b.probeCount), min", "b.computeDelay(b.probeCount)/2, min",
		inOutbox("TestWeekOfflineCostsOneAttemptPerIntervalAndLosesNothing"),
	},
	{
		"outage does not slow first attempts", "outbox/breaker.go",
		"return b.firstAttemptErrors >= outageThreshold", "return false",
		inOutbox("TestOutageThatLeavesDoubtSparesMostOperations"),
	},
	{
		"new operation waits for the next retry", "outbox/dispatcher.go",
		"notify.Signal(d.wake)\n", "_ = notify.Signal\n",
		inOutbox("TestOperationsThatAlwaysFailDoNotDelayNewOnes"),
	},
	{
		"outage of few operations not detected", "outbox/breaker.go",
		" || len(b.failureCounts) > 1 && b.hasFailedRepeatedly(recordKey)", "",
		inOutbox("TestOutageWithFewOperationsCostsOneAttemptPerInterval"),
	},
	{
		"repeated failures restrict every retry", "outbox/breaker.go",
		"> 1 && b.hasFailedRepeatedly(recordKey)", "> 1 && b.hasRepeatedFailure",
		inOutbox("TestFewOperationsThatAlwaysFailDoNotDelayRetryOfAnother"),
	},
	{
		"probe of a retry delays a new operation", "outbox/breaker.go",
		"!attempt.isRetry || attempt.precedesFirstAttempt", "true",
		inOutbox("TestNewOperationIsProbedAtOnceIfOnlyRetriesAreWaiting"),
	},
	{
		"outage keeps the earlier probe count", "outbox/breaker.go",
		"b.probeCount = 0 //", "//",
		inOutbox("TestFewOperationsThatAlwaysFailDoNotProlongShortOutage"),
	},
	{
		"rate limit ignored", "outbox/dispatcher.go",
		"d.rateLimiter.recordStart(time.Now())\n", "",
		inOutbox("TestRateLimitHoldsAcrossCallsOfDrain"),
	},
	{
		"Enqueue does not wake the workers", "outbox_swap.go",
		"db.hub.Publish(topic, driver.Entry{})", "_ = topic",
		inOutbox("TestEnqueueStartsWorkAtOnceAndIdleOutboxWritesNothing"),
	},
	{
		"shared store polled rarely", "outbox/dispatcher.go",
		"now.Add(d.scheduler.PollInterval())", "now.Add(time.Minute)",
		inOutbox("TestOperationFromAnotherProcessStartsWithinASecond"),
	},
	{
		"one worker too many", "outbox/worker_pool.go",
		"p.workerCount) < p.workerCount", "p.workerCount) <= p.workerCount",
		inOutbox("TestWorkersAndRateLimitBoundAttempts"),
	},
	{
		"shutdown cancels handlers at once", "outbox/dispatcher.go",
		"time.AfterFunc(d.shutdownTimeout,", "time.AfterFunc(0,",
		inOutbox("TestShutdownFinishesHandlersAndCancelsThemAfterTimeout"),
	},
	{
		"store failure not logged", "outbox/dispatcher.go",
		"slog.WarnContext(", "slog.DebugContext(",
		inOutbox("TestRunOutlastsStoreFailureAndEndsWhenDBIsClosed"),
	},
	{
		"Drain omits the last error", "outbox/runner.go",
		"errors.Join(err, d.loadLastError())", "err",
		inOutbox("TestDrainReturnsLastErrorWhenContextEnds"),
	},
	{
		"closing DB parks an operation", "transition_outbox.go",
		" && !errors.Is(err, ErrClosed)", "",
		inOutbox("TestOperationThatFailsBecauseDBIsClosingStaysPending"),
	},
}
