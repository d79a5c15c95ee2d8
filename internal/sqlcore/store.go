// Package sqlcore implements [driver.Store] on an SQL database: leases, batching, retries, commit
// confirmation and migrations.
//
// It contains no SQL. A [Dialect] provides the statements and classifies the errors of one database, and a
// [Pool] runs the statements through one client library.
package sqlcore

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idem/idem/internal/batch"
)

// A Store keeps entries in one table. Concurrent calls share reads and commits.
type Store struct {
	pool          Pool
	dialect       Dialect
	leaseDuration time.Duration

	reads          batch.Queue[*readRequest]
	writes         batch.Queue[*writeRequest]
	largeWrites    batch.Queue[*writeRequest] // separate, so that small writes do not queue behind large ones
	isolatedWrites batch.Queue[*writeRequest] // one per batch; retries the writes of a batch that waited for a lock

	leases  periodicSet[claimID, *lease]     // the claims that this store holds
	watches periodicSet[claimID, *endSignal] // the claims of other stores that it waits for

	reservation reservation
	backoff     connectBackoff
	sweeps      sweepSchedule
	statistics  claimStatistics

	writeLock   chan struct{} // full while this store writes to an embedded database; otherwise nil
	txKeys      sync.Map      // maps the key of each running SwapTx to a channel that is closed when it ends
	effectCount atomic.Int32  // the number of SwapTx calls that are inside their effect
}

// Open applies the dialect's missing migrations, and returns a store. It returns a [*ConfigError] if config
// or the database's settings cannot work.
func Open(ctx context.Context, pool Pool, dialect Dialect, config Config) (*Store, error) {
	if config.Lease < time.Millisecond {
		return nil, NewConfigError("lease is %v; expected at least 1ms", config.Lease)
	}
	s := &Store{pool: pool, dialect: dialect, leaseDuration: config.Lease}
	if dialect.IsEmbedded() {
		s.writeLock = make(chan struct{}, 1)
	}
	s.reservation.lock = make(chan struct{}, 1)

	s.reads.ProcessBatch = s.processReads
	s.reads.ReadOnly = true
	s.writes.ProcessBatch = func(ctx context.Context, take func() []*writeRequest) {
		s.processWrites(ctx, preferReserved, take)
	}
	s.writes.CanRunInline = s.canWriteInline
	s.largeWrites.ProcessBatch = func(ctx context.Context, take func() []*writeRequest) {
		s.processWrites(ctx, preferPool, take)
	}
	s.isolatedWrites.ProcessBatch = s.largeWrites.ProcessBatch

	s.leases.interval = config.Lease / 4
	s.leases.onTick = s.renewLeases
	s.watches.interval = pollInterval
	s.watches.onTick = s.pollClaims

	err := s.retry(ctx, readRetryTimeout, func() error {
		return s.newSession().runUnconnected(ctx, 0, func(ctx context.Context) error {
			if err := s.migrate(ctx); err != nil {
				return err
			}
			return dialect.Init(ctx, pool)
		})
	})
	if err != nil {
		return nil, fmt.Errorf("opening table %s: %w", config.Table, s.wrapError(ctx, err))
	}
	return s, nil
}

// Now implements [driver.Clock].
func (s *Store) Now() int64 { return s.dialect.Now() }

// Drain implements [driver.Store].
func (s *Store) Drain() {
	s.leases.drain()
	s.watches.drain()
	s.reads.Drain()
	s.writes.Drain()
	s.largeWrites.Drain()
	s.isolatedWrites.Drain()
	s.dialect.Drain()
}
