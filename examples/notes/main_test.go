package main

import (
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idem/idem/examples/internal/processtest"
	"github.com/idem/idem/internal/testsupport/assert"
)

const statusIdle = "0 pending, 0 needs attention\n"

func TestMain(m *testing.M) { processtest.Main(m, main) }

// startServer starts a fakeServer, which responds only if shouldRespond returns true after the request's effect.
// Otherwise it drops the connection. serverFlag is the flag that selects the server, with a trailing space.
func startServer(t *testing.T, shouldRespond func(*http.Request) bool) (server *fakeServer, serverFlag string) {
	server = newFakeServer(io.Discard)
	httpServer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		server.ServeHTTP(w, r) // net/http buffers the response
		if !shouldRespond(r) {
			panic(http.ErrAbortHandler)
		}
	}))
	t.Cleanup(httpServer.Close)
	return server, "-server " + httpServer.URL + " "
}

func (s *fakeServer) copyEdits() map[string][]Edit {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.edits)
}

func TestDemoPrintsStatusAndAppliesEachEditOnce(t *testing.T) {
	output := processtest.NewFixture(t).RunCommand("", "", 0,
		"6 pending, 0 needs attention", "3 pending, 1 needs attention", statusIdle)
	assert.Equal(t, strings.Count(output, "server: applied"), 6)
}

func TestSyncKeepsEditsWhileServerIsDown(t *testing.T) {
	t.Parallel()
	f := processtest.NewFixture(t)
	f.RunCommand("edit plan", "draft", 0, `saved "plan" revision 1`)
	f.RunCommand("edit plan", "final", 0, `saved "plan" revision 2`)
	var isUp atomic.Bool
	server := newFakeServer(io.Discard)
	httpServer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if isUp.Load() { // otherwise it responds with 200, as a captive portal does
			server.ServeHTTP(w, r)
		}
	}))
	defer httpServer.Close()
	f.RunCommand("-timeout 1s -server "+httpServer.URL+" sync", "", 1, "2 pending, 0 needs attention", "status 200")

	isUp.Store(true)
	f.RunCommand("-server "+httpServer.URL+" sync", "", 0, statusIdle)
	assert.DeepEqual(t, server.copyEdits()["plan"], []Edit{{"plan", 1, "draft"}, {"plan", 2, "final"}})
}

func TestLockedNoteNeedsAttentionAndBlocksOnlyItsOwnEdits(t *testing.T) {
	t.Parallel()
	f := processtest.NewFixture(t)
	var requestCount atomic.Int64
	server, serverFlag := startServer(t, func(*http.Request) bool { return requestCount.Add(1) > 2 })
	server.setLockedNote("plan")
	for _, name := range []string{"plan", "plan", "shopping", "plan", "plan"} {
		f.RunCommand("edit "+name, "text", 0)
	}
	f.RunCommand(serverFlag+"sync", "", 0) // the first response for each note is lost
	f.RunCommand("status", "", 0, `"plan" revision 1: `, "locked on the server", "3 pending, 1 needs attention\n")
	assert.DeepEqual(t, server.copyEdits(), map[string][]Edit{"shopping": {{"shopping", 1, "text"}}})

	server.setLockedNote("")
	f.RunCommand(serverFlag+"sync", "", 0, statusIdle)
	assert.Equal(t, len(server.copyEdits()["plan"]), 4)
}

func TestUserTextIsUploadedUnchangedAndPrintedQuoted(t *testing.T) {
	t.Parallel()
	const name, body = "';--/../\x1b[2J", "\ufeffZoë\r\n\x1b]0;title\a\x00<b>"
	expectedLine := `"';--/../\x1b[2J" revision 1: "\ufeffZoë\r\n\x1b]0;title\a\x00<b>"`
	f := processtest.NewFixture(t)
	server, url := f.StartServer("serve")
	assert.Equal(t, f.RunCommand("edit "+name, body, 0), `saved "';--/../\x1b[2J" revision 1`+"\n")
	assert.Equal(t, f.RunCommand("list", "", 0), expectedLine+"\n")
	f.RunCommand("-server "+url+" sync", "", 0, statusIdle)
	server.Output.Scan()
	assert.Equal(t, server.Output.Text(), "server: applied "+expectedLine)
}

func TestRejectedCommandSavesAndEnqueuesNothing(t *testing.T) {
	t.Parallel()
	f := processtest.NewFixture(t)
	f.RunCommand("edit plan", "Zo\xeb", 1, "not UTF-8")
	f.RunCommand("edit plan", strings.Repeat("a", maxNoteBytes+1), 1, "longer than 1048576 bytes")
	f.RunCommand("edit "+strings.Repeat("a", 2000), "text", 1, "invalid") // EnqueueTx fails after the INSERT
	f.RunCommand("edit plan -db other.db", "text", 1, "expected flags and then")
	f.RunCommand("-db= edit plan", "text", 1, "cannot use")
	f.RunCommand("sync", "", 1, "requires -server")
	assert.Equal(t, f.RunCommand("list", "", 0), "")
	assert.Equal(t, f.RunCommand("status", "", 0), statusIdle)
}

// killEditor starts "edit", and kills it after a random delay of up to maxDelay unless it has exited.
func killEditor(t *testing.T, f processtest.Fixture, name string, maxDelay time.Duration) {
	editor := f.StartCommand("edit " + name)
	assert.NoError(t, editor.Input.Close())
	defer time.AfterFunc(rand.N(maxDelay), func() { _ = editor.Process.Kill() }).Stop()
	_ = editor.Wait() // the edit is either saved and enqueued, or neither
}

// Each "watch" is killed after the server has applied an edit and before it has responded. Meanwhile other
// processes edit the same file, and some of them are killed too.
func TestEditsReachServerOnceAndInOrderAcrossKills(t *testing.T) {
	t.Parallel()
	const killCount = 6
	var isResponding atomic.Bool
	var requestCount, blockedCount atomic.Int64
	server, serverFlag := startServer(t, func(r *http.Request) bool {
		if isResponding.Load() || requestCount.Add(1)%3 != 0 {
			return true
		}
		blockedCount.Add(1)
		<-r.Context().Done()
		return false
	})
	f := processtest.NewFixture(t)
	for round := range killCount {
		previousCount := blockedCount.Load()
		watcher := f.StartCommand(serverFlag + "watch")
		for _, name := range []string{"a", "b", "a"} {
			start := time.Now()
			f.RunCommand("edit "+name, fmt.Sprint("round ", round), 0)
			killEditor(t, f, name, time.Since(start))
		}
		assert.WaitUntil(t, func() bool { return blockedCount.Load() > previousCount })
		f.KillProcess(watcher)
	}

	isResponding.Store(true)
	watcher := f.StartCommand(serverFlag + "watch")
	f.RunCommand(serverFlag+"-timeout 20s sync", "", 0, statusIdle) // less than a lease
	f.KillProcess(watcher)

	n := assert.Must(openNotebook(t.Context(), filepath.Join(f.Dir, "notes.db"), ""))
	defer n.close()
	notes := assert.Must(n.loadNotes(t.Context()))
	assert.Equal(t, len(notes), 2)
	for _, note := range notes {
		edits := server.copyEdits()[note.Note]
		if len(edits) != note.Revision || len(edits) < killCount {
			t.Fatalf("the server has %d edits of %v", len(edits), note)
		}
		for index, edit := range edits {
			assert.Equal(t, edit.Revision, index+1)
		}
		assert.Equal(t, edits[len(edits)-1], note)
	}
}
