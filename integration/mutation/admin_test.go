package mutation_test

var adminMutations = []mutation{
	{
		"admin: an unreadable record can be resolved in bulk", "idemadmin/resolve.go",
		" && entry.ReadError == nil", "",
		detectingTest{"idemadmin", "TestOverviewListsUnreadableRecordAndAllOthers"},
	},
	{
		"admin: an unreadable key fails the whole page", "internal/admin/entry.go",
		"errors.Is(err, idem.ErrCorrupt)", "errors.Is(err, idem.ErrInvalid)",
		detectingTest{"idemadmin", "TestOverviewReportsRecordsWithUnreadableKeys"},
	},
	{
		"admin: a form is offered for an ordinary pending record", "internal/admin/resolution.go",
		" && e.NeedsAttention()", "",
		detectingTest{"idemadmin", "TestFormIsOfferedForPendingOperationOnlyIfItNeedsAttention"},
	},
	{
		"admin: an operation that needs attention is listed as pending", "internal/admin/entry.go",
		` || e.Attention != ""`, "",
		detectingTest{"idemadmin", "TestPagesDescribePendingOperationsWithoutInput"},
	},
	{
		"admin: the command succeeds despite an unreadable record", "cmd/idem/invocation.go",
		"inv.unreadableCount > 0", "inv.unreadableCount < 0",
		detectingTest{"cmd/idem", "TestListPrintsUnreadableRecordAndAllOthers"},
	},
}
