package main

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idem/idem"
	"github.com/idem/idem/idempgx"
)

var pgxStore = store{name: "idempgx", open: func(f *fixture) *idem.DB {
	f.openPostgres() // creates the schema and the byte counters
	config := must(pgxpool.ParseConfig(f.postgres.URL))
	f.configurePostgres(config.ConnConfig)
	config.MaxConns = postgresPoolSize
	pool := must(pgxpool.NewWithConfig(f.ctx, config))
	f.addCleanup(func() error {
		pool.Close()
		return nil
	})
	return f.closeWithFixture(idem.New(must(idempgx.New(f.ctx, pool))))
}}

var pgxDoTxSystem = newDoTxSystem(pgxStore, func(ctx context.Context, tx pgx.Tx, statement string) error {
	_, err := tx.Exec(ctx, statement)
	return err
})

// pgxBenchmarks compares idempgx with sqlstore on the same driver and server.
func pgxBenchmarks() []benchmark {
	var benchmarks []benchmark
	compare := func(subject, baseline system, loads ...workload) {
		for _, load := range loads {
			benchmarks = append(benchmarks, benchmark{
				workload: load, subject: subject, baseline: baseline, slowCalls: load.mode == enqueueMode,
			})
		}
	}
	compare(doSystem(pgxStore), doSystem(postgresStore), first1, first64, replay1, replay64)
	compare(pgxDoTxSystem, sqlDoTxSystem(postgresStore), first1, first64)
	compare(outboxSystem(pgxStore), outboxSystem(postgresStore), enqueue1, enqueue64)
	return benchmarks
}
