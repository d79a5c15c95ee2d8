// Package mutation_test tests the tests. It applies one mutation at a time to the library, with
// go test -overlay so that no file changes, and requires the mutation's detecting test to fail.
//
// By default it checks that every mutation still matches the source, and applies only a few.
// IDEM_FULL=1 applies them all.
package mutation_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/idem/idem/internal/testsupport/assert"
)

const repositoryRoot = "../.."

var isFullRun = os.Getenv("IDEM_FULL") != ""

var (
	basicMutations = slices.Concat(basicCoreMutations, basicEmbeddedStoreMutations)
	otherMutations = slices.Concat(coreMutations, encodingMutations, embeddedStoreMutations, sqlMutations,
		httpMutations, smtpMutations, adminMutations, outboxMutations)
)

// A mutation replaces original, which must occur exactly once in file, with replacement.
type mutation struct {
	name        string
	file        string
	original    string
	replacement string
	detectingTest
}

// A detectingTest is a test that must fail if a mutation is applied.
type detectingTest struct {
	directory string // of its package, relative to the repository's root
	pattern   string // the name of the test, optionally followed by -run patterns for its subtests
}

func (d detectingTest) topLevelName() string { return strings.Split(d.pattern, "/")[0] }

// buildMutatedSource returns the content of m.file with the mutation applied.
func (m mutation) buildMutatedSource(t *testing.T) []byte {
	source, err := os.ReadFile(filepath.Join(repositoryRoot, m.file))
	assert.NoError(t, err)
	if count := strings.Count(string(source), m.original); count != 1 {
		t.Fatalf("%s contains %q %d times, expected once; update the mutation", m.file, m.original, count)
	}
	return []byte(strings.Replace(string(source), m.original, m.replacement, 1))
}

// buildTestBinary compiles the detecting test with the mutation applied, and returns the binary's path.
func (m mutation) buildTestBinary(t *testing.T) string {
	directory := t.TempDir()
	sourcePath := filepath.Join(directory, "source")
	overlayPath := filepath.Join(directory, "overlay.json")
	binaryPath := filepath.Join(directory, "test.exe")
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {m.file: sourcePath}})
	assert.NoError(t, err)
	assert.NoError(t, os.WriteFile(sourcePath, m.buildMutatedSource(t), 0o600))
	assert.NoError(t, os.WriteFile(overlayPath, overlay, 0o600))

	command := exec.CommandContext(t.Context(),
		"go", "test", "-c", "-vet=off", "-ldflags=-w", "-overlay", overlayPath, "-o", binaryPath, "./"+m.directory)
	command.Dir = repositoryRoot
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("the mutation does not compile: %v\n%s", err, output)
	}
	return binaryPath
}

// requireFailure runs the test in binaryPath, which must fail or panic, and returns its output. A timeout
// does not count as a failure. seed and shrinkTime configure rapid.
func (d detectingTest) requireFailure(t *testing.T, binaryPath string, seed int, shrinkTime string) string {
	runFlag := "-test.run=^" + strings.Replace(d.pattern+"/", "/", "$/", 1)
	command := exec.CommandContext(t.Context(), binaryPath, "-test.failfast", "-test.timeout=2m", runFlag)
	command.Dir = filepath.Join(repositoryRoot, d.directory)
	command.Env = append(os.Environ(), "IDEM_FULL=", "RAPID_CHECKS=100", "RAPID_NOFAILFILE=true",
		"RAPID_SHRINKTIME="+shrinkTime, fmt.Sprint("RAPID_SEED=", seed))
	output, err := command.CombinedOutput()

	failureOrPanic := regexp.MustCompile(`--- FAIL: ` + d.topLevelName() + ` |_test\.` + d.topLevelName() + `\.func`)
	if err == nil || !failureOrPanic.Match(output) || strings.Contains(string(output), "test timed out") {
		t.Fatalf("%s does not detect the mutation with seed %d: %v\n%.2000s", d.pattern, seed, err, output)
	}
	return string(output)
}

// failureMessage matches a message of a failed test or a panic.
var failureMessage = regexp.MustCompile(`(\w+\.go:\d+|panic): .{0,200}`)

func TestMutationsMatchSource(t *testing.T) {
	for _, m := range slices.Concat(basicMutations, otherMutations) {
		t.Run(m.name, func(t *testing.T) {
			m.buildMutatedSource(t)
			testFiles, err := filepath.Glob(filepath.Join(repositoryRoot, m.directory, "*_test.go"))
			assert.NoError(t, err)
			declaresTest := func(path string) bool {
				return strings.Contains(string(assert.Must(os.ReadFile(path))), "func "+m.topLevelName()+"(")
			}
			if !slices.ContainsFunc(testFiles, declaresTest) {
				t.Errorf("directory %s has no test %s", m.directory, m.topLevelName())
			}
		})
	}
}

// The property test must detect these mutations whatever its seed.
func TestBasicMutationsAreDetected(t *testing.T) {
	mutations := basicMutations[:2]
	seedCount := 1
	if isFullRun {
		mutations = basicMutations
		seedCount = 20
	}
	for _, m := range mutations {
		t.Run(m.name, func(t *testing.T) {
			binaryPath := m.buildTestBinary(t)
			for i := range seedCount {
				seed := 1 + i*1e6 // The seeds are far apart, because rapid increments one for each check.
				t.Log(failureMessage.FindString(m.requireFailure(t, binaryPath, seed, "0s")))
			}
		})
	}
}

func TestFailingScheduleShrinksAndIsReproducible(t *testing.T) {
	const maxMoveCount = 16
	m := basicMutations[0]
	m.pattern = "TestSchedules/calls/memory"
	binaryPath := m.buildTestBinary(t)
	moveLine := regexp.MustCompile(`#\d+ .*, (before|after|in|at) .*`)
	first := moveLine.FindAllString(m.requireFailure(t, binaryPath, 1, "1m"), -1)
	second := moveLine.FindAllString(m.requireFailure(t, binaryPath, 1, "1m"), -1)
	if len(first) == 0 || len(first) > maxMoveCount || !slices.Equal(first, second) {
		t.Errorf("expected two equal schedules of 1 to %d moves from one seed, got:\n%s\n\n%s",
			maxMoveCount, strings.Join(first, "\n"), strings.Join(second, "\n"))
	}
}

func TestOtherMutationsAreDetected(t *testing.T) {
	mutations := otherMutations[:1]
	if isFullRun {
		mutations = otherMutations
	}
	for _, m := range mutations {
		t.Run(m.name, func(t *testing.T) {
			output := m.requireFailure(t, m.buildTestBinary(t), 1, "0s")
			t.Log(m.pattern, failureMessage.FindString(output))
		})
	}
}
