package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"maragu.dev/goqite"
)

// goqiteSystem has a loop of receive and delete on each worker. It avoids goqite's job runner, which receives on
// one goroutine and sleeps whenever all workers are busy. goqite has no keys, and stores no result.
//
// A worker receives only after a send. Workers that poll an empty queue would take processor time from goqite's own
// round, and from the round of the system that alternates with it.
var goqiteSystem = newQueueSystem("goqite on SQLite", func(f *fixture, handle handlerFunc) queueClient {
	db := f.openSQLite(sqlitePeerPoolSize)
	must(db.Exec(readGoqiteSchema(f.ctx)))
	queue := goqite.New(goqite.NewOpts{DB: db, Name: scopeName, Timeout: time.Hour})
	sent := make(chan struct{}, maxBacklog) // one element for each message that no worker has received
	f.runInBackground(func(ctx context.Context) error {
		errs := make([]error, f.callers)
		var workers sync.WaitGroup
		for i := range errs {
			workers.Go(func() {
				for errs[i] == nil {
					errs[i] = processGoqiteMessage(ctx, queue, sent, handle)
				}
			})
		}
		workers.Wait()
		isCanceled := func(err error) bool { return errors.Is(err, context.Canceled) }
		return errors.Join(slices.DeleteFunc(errs, isCanceled)...)
	})
	return queueClient{
		enqueue: func(string) error {
			body, err := json.Marshal(f.order)
			if err != nil {
				return err
			}
			if err := queue.Send(context.Background(), goqite.Message{Body: body}); err != nil {
				return err
			}
			sent <- struct{}{}
			return nil
		},
		countUnfinished: newCountQuery(db, "SELECT count(*) FROM goqite"),
	}
})

func processGoqiteMessage(ctx context.Context, queue *goqite.Queue, sent <-chan struct{}, handle handlerFunc) error {
	select {
	case <-sent:
	case <-ctx.Done():
		return ctx.Err()
	}
	message, err := queue.Receive(ctx)
	if err != nil {
		return err
	}
	if message == nil {
		return errors.New("goqite's Receive returned no message after a Send")
	}
	var input order
	if err := json.Unmarshal(message.Body, &input); err != nil {
		return err
	}
	if _, err := handle(ctx, input); err != nil {
		return err
	}
	return queue.Delete(context.WithoutCancel(ctx), message.ID)
}

// readGoqiteSchema returns the schema file of goqite's module, which the package does not export.
func readGoqiteSchema(ctx context.Context) string {
	output := must(exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "maragu.dev/goqite").Output())
	return string(must(os.ReadFile(filepath.Join(strings.TrimSpace(string(output)), "schema_sqlite.sql"))))
}
