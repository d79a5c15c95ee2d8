package main

import (
	"context"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"time"
)

func runDemo(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "notes")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	server := newFakeServer(os.Stdout)
	httpServer := httptest.NewServer(server)
	defer httpServer.Close()
	n, err := openNotebook(ctx, filepath.Join(dir, "notes.db"), httpServer.URL)
	if err != nil {
		return err
	}
	defer n.close()

	fmt.Println("Two notes are edited, with no network.")
	for _, edit := range []Edit{
		{Note: "shopping", Body: "tea"},
		{Note: "plan", Body: "draft"},
		{Note: "shopping", Body: "tea, milk"},
		{Note: "plan", Body: "second draft"},
		{Note: "plan", Body: "third draft"},
		{Note: "plan", Body: "final"},
	} {
		if err := editNote(ctx, n, edit.Note, strings.NewReader(edit.Body)); err != nil {
			return err
		}
	}
	if err := printStatus(ctx, n); err != nil {
		return err
	}

	fmt.Println("\nThe tool syncs, but one note is locked on the server. Its later edits wait for the first.")
	server.setLockedNote("plan")
	if err := syncEdits(ctx, n, time.Minute); err != nil {
		return err
	}

	fmt.Println("\nThe note is unlocked, and the tool syncs again.")
	server.setLockedNote("")
	return syncEdits(ctx, n, time.Minute)
}
