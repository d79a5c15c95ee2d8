package mutation_test

const (
	fingerprintDirectory = "internal/encoding/fingerprint"
	resultJSONDirectory  = "internal/encoding/resultjson"
)

var encodingMutations = []mutation{
	{
		"key parts have no length prefix", "internal/encoding/keycodec/keycodec.go",
		"key = binary.AppendUvarint(key, uint64(len(part)))", "key = append(key, ':')",
		core("TestKeysAreEqualOnlyIfTheirPartsAre"),
	},
	{
		"fingerprint uses version 1 for a type whose data it drops", fingerprintDirectory + "/fingerprint.go",
		"observed.divergence != typeinfo.LegacyDropsData && ", "",
		detectingTest{fingerprintDirectory, "TestRecordOfOneValueDoesNotMatchAnother"},
	},
	{
		"fingerprint hashes the redacted text", fingerprintDirectory + "/encoder.go",
		"typeinfo.WrappedBytes(value)", "marshaled",
		core("TestRedactedValueDistinguishesRequestsAndIsNotSavedAsResult"),
	},
	{
		"fingerprint ignores the version of the record", fingerprintDirectory + "/fingerprint.go",
		"version == 1 && ", "version == 2 && ",
		core("TestRecordsStoredUnderLegacyRulesReplay"),
	},
	{
		"fingerprint ignores the type names of Go 1.26", fingerprintDirectory + "/fingerprint.go",
		"go126TypeNames: true", "go126TypeNames: false",
		core("TestRecordsStoredUnderLegacyRulesReplay"),
	},
	{
		"result is stored redacted", resultJSONDirectory + "/encode.go",
		"return errRedacted", "return nil",
		core("TestRedactedValueDistinguishesRequestsAndIsNotSavedAsResult"),
	},
	{
		"result without a prefix is decoded by the current rules", resultJSONDirectory + "/resultjson.go",
		"len(data) == len(stored)", "false",
		core("TestRecordsStoredUnderLegacyRulesReplay"),
	},
	{
		"result with a prefix is decoded by the legacy rules", resultJSONDirectory + "/resultjson.go",
		"len(data) == len(stored)", "true",
		detectingTest{resultJSONDirectory, "TestMarshalPrefixesOnlyTypesThatDependOnCurrentRules"},
	},
	{
		"result shape is not checked by Resolve", "result_shape.go",
		"checkAgainstShape(shape, resolution.format, resolution.data); err", "error(nil); err",
		core("TestResolveInAnotherProcessUsesShapeAndAcceptsNewerVersionOfType"),
	},
}
