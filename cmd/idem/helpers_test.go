package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
	"github.com/idem/idem/idemtest"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/internal/testsupport/recordtest"
)

// runAsCommandEnv makes the test binary run as the command, with every progress message.
const runAsCommandEnv = "IDEM_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(runAsCommandEnv) != "" {
		progressInterval = 0
		main()
	}
	m.Run()
}

// unsafeText has terminal controls, invalid UTF-8, and the characters that are special in a key.
const unsafeText = "\x1b[2J\t\n\u009b\u202e\xff -/%~"

// A fixture is the bbolt file of an application.
type fixture struct {
	*testing.T
	path string
}

func newEmptyFixture(t *testing.T) fixture { return fixture{t, filepath.Join(t.TempDir(), "app.db")} }

// newFixture returns a file with eight records that cover every stored state, and one expired record.
func newFixture(t *testing.T) fixture {
	f := newEmptyFixture(t)
	f.withDB(func(db *idem.DB, _ *bolt.DB) {
		ctx := t.Context()
		mail := db.Scope("mail", idem.Forever)
		idemtest.PutInDoubt(t, mail.Key("ann"), nil, idem.Note("welcome Ann"))
		idemtest.PutInDoubt(t, mail.Key("bob"), nil)
		idemtest.PutInDoubt(t, db.Scope("-"+unsafeText, idem.Forever).Key(unsafeText), nil, idem.Note(unsafeText))
		_, _ = idem.Do(ctx, mail.Key("sent"), nil, returning("queued as 4F2A", nil))
		_, _ = idem.Do(ctx, mail.Key("bytes"), nil, returning(unsafeText, nil))
		_, _ = idem.Do(ctx, mail.Key("bounced"), nil, returning("", idem.Final(unsafeText, errors.New(unsafeText))))
		orderKey := db.Scope("orders", idem.Forever).Key("7")
		_, _ = idem.Flow(ctx, orderKey, nil, func(ctx context.Context, steps *idem.Steps) (int, error) {
			return idem.Do(ctx, steps.Key("charge"), nil, returning(0, errors.New("timeout")))
		})
	})
	// This call comes last, because a later one would sweep its record.
	f.withDB(func(_ *idem.DB, file *bolt.DB) {
		db := idem.New(pastClockStore{assert.Must(idem.NewBoltStore(file))})
		defer db.Close()
		_, _ = idem.Do(t.Context(), db.Scope("expiring", time.Hour).Key("x"), nil, returning(1, nil))
	})
	return f
}

// A pastClockStore has a clock that is a day behind, so that records with a shorter retention have expired.
type pastClockStore struct{ idem.Store }

func (pastClockStore) Now() int64 { return time.Now().Add(-24 * time.Hour).UnixNano() }

// returning returns an operation that returns value and err.
func returning[T any](value T, err error) func(context.Context) (T, error) {
	return func(context.Context) (T, error) { return value, err }
}

// withDB opens the file as the application does, and calls fn.
func (f fixture) withDB(fn func(*idem.DB, *bolt.DB)) {
	file, err := bolt.Open(f.path, 0o600, nil)
	assert.NoError(f, err)
	defer file.Close()
	store, err := idem.NewBoltStore(file)
	assert.NoError(f, err)
	db := idem.New(store)
	defer db.Close()
	fn(db, file)
}

func (f fixture) readFile() []byte { return assert.Must(os.ReadFile(f.path)) }

func (f fixture) writeFile(content []byte) { assert.NoError(f, os.WriteFile(f.path, content, 0o600)) }

// run executes a command line and returns its standard output. It checks the exit status, that the output
// contains expectedText when white space is collapsed, that the output is safe for a terminal, and that an
// error message has the program's name exactly once.
func (f fixture) run(expectedStatus int, expectedText string, args ...string) string {
	f.Helper()
	var stdout, stderr strings.Builder
	status := run(args, &stdout, &stderr)
	output := stdout.String() + stderr.String()
	if status != expectedStatus || !strings.Contains(collapseSpace(output), expectedText) {
		f.Fatalf("idem %q: expected status %d and %q, got %d and:\n%s",
			args, expectedStatus, expectedText, status, output)
	}
	if strings.ContainsFunc(output, isUnsafeForTerminal) {
		f.Fatalf("idem %q printed an unsafe character: %q", args, output)
	}
	if status == exitFailure {
		for line := range strings.Lines(stderr.String()) {
			if !strings.HasPrefix(line, "idem: ") || strings.Contains(line, "idem: idem: ") {
				f.Errorf(`idem %q printed the error %q, expected the prefix "idem: " once`, args, line)
			}
		}
	}
	return stdout.String()
}

func collapseSpace(text string) string { return strings.Join(strings.Fields(text), " ") }

func isUnsafeForTerminal(char rune) bool {
	if char == '\n' || char == '\t' {
		return false
	}
	return unicode.In(char, unicode.Cc, unicode.Bidi_Control) || char == unicode.ReplacementChar
}

// retry calls Do on the key mail/part, with an operation that returns "ran again".
func (f fixture) retry(part string) (result string, err error) {
	f.withDB(func(db *idem.DB, _ *bolt.DB) {
		result, err = idem.Do(f.Context(), db.Scope("mail", idem.Forever).Key(part), nil, returning("ran again", nil))
	})
	return result, err
}

func (f fixture) assertRetryResult(part, expected string) {
	f.Helper()
	result, err := f.retry(part)
	assert.NoError(f, err)
	assert.Equal(f, result, expected)
}

// readableKeyCount is the number of keys in doubt that forEachUnreadableCause stores beside mail/broken.
const readableKeyCount = 99

// forEachUnreadableCause runs test on a file in which the record mail/broken has a newer version, and on one
// in which it is corrupt.
func forEachUnreadableCause(t *testing.T, test func(f fixture, expectedCause string)) {
	const note = "note of the unreadable record"
	newFixtureWithKeysInDoubt := func(t *testing.T) fixture {
		f := newEmptyFixture(t)
		f.withDB(func(db *idem.DB, _ *bolt.DB) {
			mail := db.Scope("mail", idem.Forever)
			idemtest.PutInDoubt(t, mail.Key("broken"), nil, idem.Note(note))
			for i := range readableKeyCount {
				idemtest.PutInDoubt(t, mail.Key("user-"+strconv.Itoa(i)), nil)
			}
		})
		return f
	}
	t.Run("newer version", func(t *testing.T) {
		f := newFixtureWithKeysInDoubt(t)
		f.withDB(func(_ *idem.DB, file *bolt.DB) {
			recordtest.SetNewerVersion(t, assert.Must(idem.NewBoltStore(file)), "mail", "broken")
		})
		test(f, "newer version")
	})
	t.Run("flipped bit", func(t *testing.T) {
		f := newFixtureWithKeysInDoubt(t)
		recordtest.FlipBit(t, f.path, note)
		test(f, idem.ErrCorrupt.Error())
	})
}
