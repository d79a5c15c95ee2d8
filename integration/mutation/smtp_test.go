package mutation_test

var (
	smtpFaultTest     = detectingTest{"idemsmtp", "TestSendDeliversOneMessageAfterAnyServerFault"}
	smtpRejectionTest = detectingTest{"idemsmtp", "TestIsRejectionSeparatesDecisionsFromServerFailures"}
)

var smtpMutations = []mutation{
	{
		"smtp: lost reply to the final dot is NotDone", "idemsmtp/sender.go",
		"s.Addr, findCause(ctx, err))\n}", "s.Addr, idem.NotDone(findCause(ctx, err)))\n}",
		smtpFaultTest,
	},
	{
		"smtp: every negative reply to the final dot is NotDone", "idemsmtp/sender.go",
		" && IsRejection(reply.Code, reply.Msg, len(t.message.to)) {", " {",
		smtpFaultTest,
	},
	{
		"smtp: final dot is sent after cancellation", "idemsmtp/transaction.go",
		"cmp.Or(t.sendText(), ctx.Err())", "cmp.Or(t.sendText())",
		detectingTest{"idemsmtp", "TestSendOmitsFinalDotAfterCancellation"},
	},
	{
		"smtp: 421 with a policy status is a rejection", "idemsmtp/rejection.go",
		" || code == codeClosing", "",
		smtpRejectionTest,
	},
	{
		"smtp: status of a backend failure is ignored", "idemsmtp/rejection.go",
		" || failureStatusPattern.MatchString(text)", "",
		smtpRejectionTest,
	},
	{
		"smtp: reply about one of several recipients is a rejection", "idemsmtp/rejection.go",
		"recipientCount > 1 && ", "false && ",
		detectingTest{"idemsmtp", "TestSendLeavesDoubtIfReplyToFinalDotIsAboutOneOfSeveralRecipients"},
	},
	{
		"smtp: 554 without a reason is a rejection", "idemsmtp/rejection.go",
		"return decisionTextPattern.MatchString(text) && ", "return ",
		smtpRejectionTest,
	},
	{
		"smtp: message is sent again after a lost reply on a reused connection", "idemsmtp/transaction.go",
		`t.failedVerb != "" && isConnectionLost(err)`, "isConnectionLost(err)",
		smtpFaultTest,
	},
	{
		"smtp: connection is reused with other credentials", "idemsmtp/sender.go",
		"case c.settings != settings:", "case false:",
		detectingTest{"idemsmtp", "TestSendDoesNotReuseConnectionWithOtherPassword"},
	},
	{
		"smtp: DATA is pipelined with several recipients", "idemsmtp/transaction.go",
		"len(t.message.to) == 1", "true",
		detectingTest{"idemsmtp", "TestSendDeliversToNobodyIfOneRecipientIsRejected"},
	},
	{
		"smtp: relay denial is undeliverable", "idemsmtp/errors.go",
		"return sessionReplyPattern.MatchString(text)", "return false",
		detectingTest{"idemsmtp", "TestSendClassifiesNegativeReplies"},
	},
	{
		"checkout: deadline ends a charge that is in doubt", "examples/checkout/checkout.go",
		" && !idem.IsRerun(ctx)", "",
		detectingTest{"examples/checkout", "TestCheckoutAfterDeadlineDeliversOrRefundsChargeInDoubt"},
	},
}
