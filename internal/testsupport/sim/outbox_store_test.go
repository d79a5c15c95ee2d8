package sim

import (
	"context"

	"github.com/idem/idem/driver"
)

// A stagedTx is an optimistic transaction of the application. It collects writes, and its commit is one Swap,
// which fails if another writer has interfered.
type stagedTx struct{ writes []driver.Write }

// A stagingStore implements [driver.TxWriter] for stagedTx, which holds at most one operation.
type stagingStore struct {
	driver.Store
	lastSequence *int64
}

func (s stagingStore) Unwrap() driver.Store { return s.Store }

func (s stagingStore) GetInTx(ctx context.Context, _ *stagedTx, key string) (driver.Entry, error) {
	return s.Get(ctx, key)
}

func (s stagingStore) SwapInTx(_ context.Context, tx *stagedTx, writes ...driver.Write) error {
	tx.writes = append(tx.writes, writes...)
	return nil
}

func (s stagingStore) NextSequence(ctx context.Context, _ *stagedTx) (int64, error) {
	*s.lastSequence++
	findActor(ctx).appendHistory(int(*s.lastSequence))
	return *s.lastSequence, nil
}

func (s stagingStore) commit(ctx context.Context, tx *stagedTx) error {
	if len(tx.writes) == 0 {
		return nil
	}
	return s.Swap(ctx, tx.writes...)
}
