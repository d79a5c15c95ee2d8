package main

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	_ "modernc.org/sqlite"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/outbox"
	"github.com/idem/idem/sqlstore"
)

const (
	createTableSQL = `CREATE TABLE IF NOT EXISTS notes (
		name TEXT PRIMARY KEY, revision INTEGER NOT NULL, body TEXT NOT NULL)`
	saveNoteSQL = `INSERT INTO notes VALUES (?, 1, ?)
		ON CONFLICT (name) DO UPDATE SET revision = revision + 1, body = excluded.body RETURNING revision`

	// editRetention can be short, because a revision is enqueued only by the transaction that creates it.
	editRetention = 24 * time.Hour
)

var httpClient = &http.Client{Timeout: 30 * time.Second}

// An Edit is one revision of a note.
type Edit struct {
	Note     string `json:"note"`
	Revision int    `json:"revision"`
	Body     string `json:"body"`
}

// String quotes the user's text, so that a terminal does not interpret its control characters.
func (e Edit) String() string { return fmt.Sprintf("%q revision %d: %q", e.Note, e.Revision, e.Body) }

// A notebook is an SQLite file with the notes, and the edits that the server has not confirmed yet.
// Any number of processes can have it open.
type notebook struct {
	serverURL string
	pool      *sql.DB
	db        *idem.DB
	scope     *idem.Scope
	edits     *outbox.Outbox[Edit, struct{}]
}

func openNotebook(ctx context.Context, path, serverURL string) (*notebook, error) {
	// busy_timeout is for this program's own statements. The store needs no pragma.
	pool, err := sql.Open("sqlite", "file:"+url.PathEscape(path)+"?_pragma=busy_timeout(60000)")
	if err != nil {
		return nil, err
	}
	store, err := sqlstore.SQLite(ctx, pool)
	if err == nil {
		_, err = pool.ExecContext(ctx, createTableSQL)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot use %q as the notebook: %w", path, err), pool.Close())
	}

	n := &notebook{serverURL: serverURL, pool: pool, db: idem.New(store)}
	// The server stores each edit's token permanently, so a rerun is safe however long the tool was offline.
	n.scope = n.db.Scope("edits", editRetention, idem.Repeatable(idem.Forever))
	n.edits, err = outbox.New(n.scope, outbox.Config[Edit, struct{}]{
		Handler:     n.uploadEdit,
		OrderingKey: func(edit Edit) string { return edit.Note },
	})
	if err != nil {
		return nil, errors.Join(err, n.close())
	}
	return n, nil
}

func (n *notebook) close() error { return errors.Join(n.db.Close(), n.pool.Close()) }

// saveNote stores a new revision of a note, and enqueues its upload in the same transaction.
func (n *notebook) saveNote(ctx context.Context, name, body string) (revision int, err error) {
	tx, err := n.pool.BeginTx(ctx, nil)
	if err != nil {
		return 0, err
	}
	defer func() { _ = tx.Rollback() }() // does nothing after Commit
	if err := tx.QueryRowContext(ctx, saveNoteSQL, name, body).Scan(&revision); err != nil {
		return 0, err
	}
	key := n.scope.Key(name, strconv.Itoa(revision))
	if err := n.edits.EnqueueTx(ctx, tx, key, Edit{Note: name, Revision: revision, Body: body}); err != nil {
		return 0, err
	}
	return revision, tx.Commit()
}

// loadNotes returns the latest revision of each note.
func (n *notebook) loadNotes(ctx context.Context) ([]Edit, error) {
	rows, err := n.pool.QueryContext(ctx, `SELECT name, revision, body FROM notes ORDER BY name`)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var notes []Edit
	for rows.Next() {
		var note Edit
		if err := rows.Scan(&note.Note, &note.Revision, &note.Body); err != nil {
			return nil, err
		}
		notes = append(notes, note)
	}
	return notes, rows.Err()
}

// uploadEdit sends edit to the server. It never returns a Final error, which would skip the edit.
func (n *notebook) uploadEdit(ctx context.Context, edit Edit) (struct{}, error) {
	data, err := json.Marshal(edit)
	if err != nil {
		return struct{}{}, idem.NotDone(err)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, n.serverURL, bytes.NewReader(data))
	if err != nil {
		return struct{}{}, idem.NotDone(err)
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Idempotency-Key", idem.Token(ctx))
	response, err := idemhttp.Send(httpClient, request) // NotDone if the server is unreachable
	if err != nil {
		return struct{}{}, err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusNoContent: // a captive portal's 200 is not a confirmation
		return struct{}{}, nil
	case http.StatusLocked:
		// The outbox makes no further attempt until RetryNow is called.
		return struct{}{}, idem.NotDone(fmt.Errorf("the note is locked on the server: %w", outbox.ErrNeedsAttention))
	}
	return struct{}{}, fmt.Errorf("the server responded with status %d", response.StatusCode)
}
