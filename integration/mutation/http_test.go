package mutation_test

var httpMutations = []mutation{
	{
		"callers share keys", "idemhttp/key.go",
		"scope.Key(caller, clientKey)", "scope.Key(clientKey)",
		detectingTest{"idemhttp", "TestMiddlewareSeparatesKeysByCaller"},
	},
	{
		"5xx reruns the handler", "idemhttp/request_state.go",
		" && s.middleware.scope.RepeatWindow() > 0", "",
		detectingTest{"idemhttp", "TestMiddlewareStoresEveryStatus"},
	},
	{
		"cookie is stored", "idemhttp/response.go",
		`strings.EqualFold(name, "Set-Cookie") || `, "",
		detectingTest{"idemhttp", "TestCookiesAreSentButNotStored"},
	},
	{
		"sent request is marked NotDone", "idemhttp/send.go",
		" && !t.maybeSent.Load()", "",
		detectingTest{"idemhttp", "TestSendLeavesAbortedRequestInDoubtWithoutResending"},
	},
	{
		"unsent lookup is marked NotDone", "idemhttp/send.go",
		"idem.IsRerun(req.Context())", "false",
		detectingTest{"idemhttp", "TestSendFailureInLookupKeepsKeyInDoubt"},
	},
	{
		"scope's Retry reruns the handler", "idemhttp/middleware.go",
		"{MaxAttempts: 1}", "{MaxAttempts: 2}",
		detectingTest{"idemhttp", "TestRetryOptionOfScopeDoesNotRerunHandler"},
	},
	{
		"any HTTP2 failure is resent", "idemhttp/send.go",
		`"; REFUSED_STREAM"`, `"stream error"`,
		detectingTest{"idemhttp", "TestSendLeavesAbortedRequestInDoubtWithoutResending"},
	},
	{
		"handler timeout is stored as 200", "idemhttp/unobserved.go",
		"checkContextActive(ctx); err != nil", "checkContextActive(ctx); false",
		detectingTest{"idemhttp", "TestTimeoutWithoutResponseLeavesKeyInDoubt"},
	},
	{
		"deferred error response is stored as 200", "idemhttp/unobserved.go",
		"s.middleware.mountStack.isServingRequest() || ", "",
		detectingTest{"idemhttp", "TestErrorWrittenAfterMiddlewareLeavesKeyInDoubt"},
	},
	{
		"implicit 200 is assumed on any server", "idemhttp/unobserved.go",
		" || !isServedByNetHTTP(s.writer, s.request)", "",
		detectingTest{"idemhttp", "TestMissingResponseOnOtherServerLeavesKeyInDoubt"},
	},
	{
		"status that bypassed the recorder is stored as 200", "idemhttp/unobserved.go",
		"readWriterProgress(s.writer) != progressBefore", "false",
		detectingTest{"idemhttp", "TestStatusWrittenPastMiddlewareLeavesKeyInDoubt"},
	},
	{
		"stored implicit 200 is not sent", "idemhttp/request_state.go",
		"s.recorder.wroteNothing && s.notDone.Load()", "s.recorder.wroteNothing",
		detectingTest{"idemhttp", "TestImplicitOKOfPlainHandlerIsStored"},
	},
	{
		"consumed chunked body is compared as empty", "idemhttp/request_body.go",
		"r.ContentLength < 0 &&", "false &&",
		detectingTest{"idemhttp", "TestBodyConsumedByOuterMiddlewareIsMisconfigured"},
	},
}
