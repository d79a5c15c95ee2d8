// Notes is a local-first notes tool on SQLite. An edit is saved and enqueued in one transaction, also
// while offline, and later reaches the server once, in order for each note.
//
// With no arguments it runs a demonstration; "notes -h" lists the commands. The outbox is in notebook.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"
	"unicode/utf8"
)

const usage = `Usage:
  notes                               run a demonstration
  notes [-db FILE] edit NAME          save standard input as a note; this needs no network
  notes [-db FILE] list               print the notes
  notes [-db FILE] status             print what has not reached the server
  notes [-db FILE] -server URL sync   upload the edits now, also those that need attention
  notes [-db FILE] -server URL watch  upload the edits of all processes, until interrupted
  notes serve                         run a server that keeps edits in memory, and print its URL

`

const maxNoteBytes = 1 << 20

var errUsage = errors.New("expected flags and then edit NAME, list, status, sync, watch or serve; see -h")

func main() {
	dbPath := flag.String("db", "notes.db", "`file` that stores the notes and the outbox")
	serverURL := flag.String("server", "", "`URL` to which edits are uploaded")
	syncTimeout := flag.Duration("timeout", 10*time.Second, "how long sync starts new attempts")
	flag.Usage = func() {
		fmt.Fprint(os.Stderr, usage)
		flag.PrintDefaults()
	}
	flag.Parse()

	var err error
	switch {
	case len(os.Args) == 1:
		err = runDemo(context.Background())
	case slices.Equal(flag.Args(), []string{"serve"}):
		err = runServer()
	default:
		err = runCommand(context.Background(), *dbPath, *serverURL, *syncTimeout, flag.Args())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "notes:", err)
		os.Exit(1)
	}
}

func runServer() error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Printf("listening on http://%s\n", listener.Addr())
	server := &http.Server{Handler: newFakeServer(os.Stdout), ReadTimeout: 30 * time.Second}
	return server.Serve(listener)
}

func runCommand(ctx context.Context, dbPath, serverURL string, syncTimeout time.Duration, args []string) error {
	var run func(*notebook) error
	switch {
	case len(args) == 2 && args[0] == "edit":
		run = func(n *notebook) error { return editNote(ctx, n, args[1], os.Stdin) }
	case len(args) != 1:
		return errUsage
	case args[0] == "list":
		run = func(n *notebook) error { return printNotes(ctx, n) }
	case args[0] == "status":
		run = func(n *notebook) error { return printStatus(ctx, n) }
	case args[0] != "sync" && args[0] != "watch":
		return errUsage
	case serverURL == "":
		return fmt.Errorf("%s requires -server URL", args[0])
	case args[0] == "sync":
		run = func(n *notebook) error { return syncEdits(ctx, n, syncTimeout) }
	default:
		run = func(n *notebook) error { return watchEdits(ctx, n) }
	}
	n, err := openNotebook(ctx, dbPath, serverURL)
	if err != nil {
		return err
	}
	return errors.Join(run(n), n.close())
}

func editNote(ctx context.Context, n *notebook, name string, input io.Reader) error {
	body, err := io.ReadAll(io.LimitReader(input, maxNoteBytes+1))
	switch {
	case err != nil:
		return err
	case len(body) > maxNoteBytes:
		return fmt.Errorf("the note is longer than %d bytes, and was not saved", maxNoteBytes)
	case !utf8.Valid(body):
		return errors.New("the note is not UTF-8 text, and was not saved; convert it to UTF-8")
	}
	revision, err := n.saveNote(ctx, name, string(body))
	if err != nil {
		return err
	}
	fmt.Printf("saved %q revision %d\n", name, revision)
	return nil
}

func printNotes(ctx context.Context, n *notebook) error {
	notes, err := n.loadNotes(ctx)
	for _, note := range notes {
		fmt.Println(note)
	}
	return err
}

// printStatus prints what has not reached the server. It reads only the outbox.
func printStatus(ctx context.Context, n *notebook) error {
	var pendingCount, attentionCount int
	for item, err := range n.edits.List(ctx) {
		if err != nil {
			return err
		}
		if item.Attention == nil {
			pendingCount++
			continue
		}
		attentionCount++
		fmt.Printf("%q revision %d: %q\n", item.Input.Note, item.Input.Revision, item.Attention)
	}
	fmt.Printf("%d pending, %d needs attention\n", pendingCount, attentionCount)
	return nil
}

// syncEdits uploads edits until timeout has passed or none can continue, and then prints the status.
func syncEdits(ctx context.Context, n *notebook, timeout time.Duration) error {
	if err := n.edits.RetryNow(ctx); err != nil {
		return err
	}
	drainCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	drainErr := n.edits.Drain(drainCtx)
	return errors.Join(drainErr, printStatus(ctx, n))
}

// watchEdits uploads edits until the process is interrupted.
func watchEdits(ctx context.Context, n *notebook) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	return n.edits.Run(ctx)
}
