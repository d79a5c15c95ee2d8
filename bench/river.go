package main

import (
	"context"
	"log/slog"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"
)

type riverArgs struct {
	Order order `json:"order"`
}

func (riverArgs) Kind() string { return scopeName }

// riverSystem inserts plain jobs. They are not unique and record no output, so River does less than idem,
// which deduplicates by key and stores the result. Logging is disabled.
var riverSystem = newQueueSystem("River on SQLite", func(f *fixture, handle handlerFunc) queueClient {
	db := f.openSQLite(sqlitePeerPoolSize)
	driver := riversqlite.New(db)
	logger := slog.New(slog.DiscardHandler)
	migrator := must(rivermigrate.New(driver, &rivermigrate.Config{Logger: logger}))
	must(migrator.Migrate(f.ctx, rivermigrate.DirectionUp, nil))

	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, job *river.Job[riverArgs]) error {
		_, err := handle(ctx, job.Args.Order)
		return err
	}))
	client := must(river.NewClient(driver, &river.Config{
		FetchCooldown:     peerPollInterval,
		FetchPollInterval: peerPollInterval,
		Logger:            logger,
		Queues:            map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: f.callers}},
		Workers:           workers,
	}))
	mustSucceed(client.Start(f.ctx))
	f.addCleanup(func() error { return client.Stop(context.Background()) })
	return queueClient{
		enqueue: func(string) error {
			_, err := client.Insert(context.Background(), riverArgs{f.order}, nil)
			return err
		},
		countUnfinished: newCountQuery(db, "SELECT count(*) FROM river_job WHERE state <> 'completed'"),
	}
})
