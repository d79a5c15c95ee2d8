package mutation_test

func inBoltStore(test string) detectingTest { return detectingTest{"internal/boltstore", test} }

var (
	indexModelTest  = inBoltStore("TestIndexMatchesModelAcrossMergesAndReopening")
	durableReadTest = inBoltStore("TestReadersWaitUntilVisibleCommitIsDurable")
)

const (
	boltSwapFile     = "internal/boltstore/swap.go"
	boltSweepFile    = "internal/boltstore/sweep.go"
	boltMemtableFile = "internal/boltstore/memtable.go"
	boltListFile     = "internal/boltstore/list.go"
	boltStoreFile    = "internal/boltstore/store.go"
	boltTxWriterFile = "internal/boltstore/tx_writer.go"
)

var basicEmbeddedStoreMutations = []mutation{
	{"claim not atomic in the memory store", "memory_store.go",
		"if !claimtable.CheckPrecondition(", "if !write.Held && !claimtable.CheckPrecondition(", onMemory},
	{"claim not atomic in the bbolt store", boltSwapFile,
		"if !claimtable.CheckPrecondition(", "if !write.Held && !claimtable.CheckPrecondition(", onBolt},
	{"bbolt returns before the commit", boltSwapFile, "if err := s.queue.Do(",
		"if writes[0].Expires != driver.Pinned { go s.queue.Do(ctx, request, size); return nil }; " +
			"if err := s.queue.Do(", onBolt},
}

var embeddedStoreMutations = []mutation{
	{"embedded store replaces a held claim", "internal/claimtable/claimtable.go",
		"!write.Lapsed ||", "true ||", core("TestMemoryStore")},
	{"memory store sweeps unexpired entries", "memory_store.go",
		"sortKey.expires > now || ", "", core("TestMemoryStore")},
	{"memory store sweeps by the system clock", "memory_store.go", "s.sweepExpired(s.clock.Verified(),",
		"s.sweepExpired(s.clock.Now(),", core("TestMemoryStoreKeepsRecordsWhileClockIsAhead")},
	{"bbolt sweeps unexpired entries", boltSweepFile, " || entry.Expires > now", "", core("TestBoltStore")},
	{"bbolt sweeps by the system clock", boltSweepFile,
		"t.store.clock.Verified()", "t.store.clock.Now()", core("TestBoltStoreKeepsRecordsWhileClockIsAhead")},
	{"bbolt does not restore its clock", boltStoreFile,
		"s.clock = t.readClock()", "", core("TestBoltStoreKeepsRecordsWrittenWhileClockIsBehind")},
	{"bbolt ignores earlier writes of the batch", "internal/boltstore/entry.go",
		"t.changes[hash]; ok", "t.changes[keyHash{}]; ok", onBolt},
	{"bbolt DoTx ignores its checks", boltSwapFile, "current, err := t.checkPreconditions(checks)",
		"entry, err := t.findEntry(checks[0].Key); current := []storedEntry{entry}", onBolt},
	{"bbolt Get returns before the sync", boltStoreFile,
		"changes[hash]; isChanged", "changes[hash]; isChanged && false", durableReadTest},
	{"bbolt List returns before the sync", boltListFile, "commit = s.findVisibleCommit(t)", "", durableReadTest},
	{"bbolt journal not replayed", boltMemtableFile, "slices.Chunk(h.recentSlots, slotSize) {\n\t\tm.set(",
		"slices.Chunk(h.recentSlots[:0], slotSize) {\n\t\tm.set(", onBolt},
	{"bbolt journal segment deleted early", boltMemtableFile,
		"h.mergeCount-mergeCount < partitionCount", "h.mergeCount-mergeCount < partitionCount/2", indexModelTest},
	{"bbolt index keeps a replaced slot", "internal/boltstore/index.go",
		"if found {\n\t\t\tunmerged", "if found && false {\n\t\t\tunmerged", indexModelTest},
	{"bbolt checksum not verified", "internal/boltstore/layout.go",
		" || bigEndian.Uint32(value[size:]) != computeChecksum(key, value[:size])", "",
		inBoltStore("TestCheckDescribesCorruptionAndCompactRejectsIt")},
	{"bbolt commits to a deleted file", "internal/boltstore/commit.go", "s.identity.Verify(); err != nil",
		"s.identity.Verify(); false", core("TestCallsFailBeforeFnIfFileIsDeletedOrReplaced")},
	{"bbolt branch pages not validated", boltStoreFile,
		"return t.snapshot.Validate()", "return nil", inBoltStore("TestOpenAndAttachRejectCorruptBranchInLargeFile")},
	{"bbolt neighbor of a corrupt leaf written", "internal/boltfile/write_guard.go",
		"if leaf.First != nil {", "if false {", inBoltStore("TestDeletesNextToZeroedLeafSucceed")},
	{"bbolt List ignores loss records", boltListFile,
		"if record.affectsQuery(query) {", "if false {", inBoltStore("TestListWithPrefixReportsLossAfterRepair")},
	{"bbolt staging log not applied", "internal/boltstore/commit.go",
		"t.applyStagingLog(); err != nil", "error(nil); err != nil", core("TestBoltStore")},
	{"bbolt staging log ignored by Get", boltStoreFile,
		"err != nil || staged.Version != 0", "err != nil", core("TestBoltStore")},
	{"bbolt staging reads an outdated memtable", boltTxWriterFile, "commit := s.pendingCommit",
		"var commit *pendingCommit", inBoltStore("TestSwapInTxWaitsUntilPreviousCommitIsInMemtable")},
	{"bbolt staging log ignored after reopening", boltStoreFile, "s.staging.stagedTxID.Store(int64(t.tx.ID()))", "",
		detectingTest{"outbox", "TestStagedOperationsSurviveCrashBackupAndCompaction"}},
}
