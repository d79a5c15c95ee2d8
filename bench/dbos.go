package main

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	_ "github.com/dbos-inc/dbos-transact-golang/dbos/driver/sqlite"
)

// DBOS is a workflow engine, and does more than idem: it stores each input, and recovers unfinished
// workflows automatically. Its guarantee also differs. After a crash it reruns an unfinished workflow or
// step, so an effect happens at least once, and it does not compare a duplicate's input with the original.
//
// A workflow with no steps is its cheapest way to store one result under one key. Logging is disabled. Its
// SQLite default, synchronous=NORMAL, does not sync commits and can lose a record; here it uses FULL, like
// every other system.

func dbosSQLiteSystem(stepCount int) system {
	return newDBOSSystem("SQLite", stepCount, func(f *fixture) dbos.Config {
		return dbos.Config{SQLiteSystemDB: f.openSQLite(sqlitePeerPoolSize)}
	})
}

var dbosPostgresSystem = newDBOSSystem("PostgreSQL", 0, func(f *fixture) dbos.Config {
	f.openPostgres() // starts the server and creates the schema; DBOS opens its own pgx pool
	url := fmt.Sprintf("%s&pool_max_conns=%d", f.postgres.URL, postgresPoolSize)
	return dbos.Config{DatabaseURL: url, DatabaseSchema: f.schemaName()}
})

func newDBOSSystem(databaseName string, stepCount int, newConfig func(*fixture) dbos.Config) system {
	name := "DBOS on " + databaseName
	if stepCount > 0 {
		name = fmt.Sprintf("Steps of a %d-step workflow of %s", stepCount, name)
	}
	return system{name, func(f *fixture) callFunc {
		f.executionsPerKey = max(stepCount, 1)
		f.unitsPerCall = max(stepCount, 1)
		workflow := func(ctx dbos.Context, _ order) (stepResult receipt, err error) {
			if stepCount == 0 {
				return f.runOperation(ctx)
			}
			for range stepCount {
				stepResult, err = dbos.RunAsStep(ctx, f.runOperation, dbos.WithStepName("effect"))
				if err != nil {
					break
				}
			}
			return stepResult, err
		}
		engine := f.newDBOSContext(newConfig(f))
		dbos.RegisterWorkflow(engine, workflow)
		mustSucceed(dbos.Launch(engine))
		return func(key string) (receipt, error) {
			handle, err := dbos.RunWorkflow(engine, workflow, f.order, dbos.WithWorkflowID(key))
			if err != nil {
				return receipt{}, err
			}
			return handle.GetResult(dbos.WithHandlePollingInterval(time.Millisecond)) // the default is 1s
		}
	}}
}

// dbosQueueSystem enqueues a workflow with no steps under each key.
var dbosQueueSystem = newQueueSystem("a DBOS queue on SQLite", func(f *fixture, handle handlerFunc) queueClient {
	db := f.openSQLite(sqlitePeerPoolSize)
	engine := f.newDBOSContext(dbos.Config{SQLiteSystemDB: db})
	workflow := func(ctx dbos.Context, input order) (receipt, error) { return handle(ctx, input) }
	dbos.RegisterWorkflow(engine, workflow)
	mustSucceed(dbos.Launch(engine))
	queue := must(dbos.RegisterQueue(engine, scopeName,
		dbos.WithWorkerConcurrency(f.callers), dbos.WithQueueBasePollingInterval(peerPollInterval)))
	return queueClient{
		enqueue: func(key string) error {
			_, err := dbos.RunWorkflow(engine, workflow, f.order, dbos.WithWorkflowID(key), dbos.WithQueue(queue))
			return err
		},
		countUnfinished: newCountQuery(db, "SELECT count(*) FROM workflow_status WHERE status <> 'SUCCESS'"),
	}
})

// newDBOSContext returns an engine that is not launched yet, and is shut down with the fixture.
func (f *fixture) newDBOSContext(config dbos.Config) dbos.Context {
	config.AppName = "bench"
	config.ApplicationVersion = "1"
	config.Logger = slog.New(slog.DiscardHandler)
	engine := must(dbos.NewContext(f.ctx, config))
	f.addCleanup(func() error { return dbos.Shutdown(engine, time.Minute) })
	return engine
}
