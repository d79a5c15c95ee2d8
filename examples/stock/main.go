// Stock counts goods from barcode scans. The counts and the idempotency keys share one bbolt
// file, so each scan is applied exactly once, even if it is delivered repeatedly or the process
// is killed.
//
// With no arguments it runs a demonstration; "stock -h" lists the commands.
package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/idem/idem"
	"github.com/idem/idem/examples/internal/stockroom"
)

const (
	stockBucket = "stock"
	lockTimeout = 2 * time.Second // how long to wait for another process to close the file
)

func main() { stockroom.Main("stock", openStock) }

type stock struct {
	file  *bolt.DB
	db    *idem.DB
	scans *idem.Scope
}

func openStock(_ context.Context, path string) (stockroom.Stock, error) {
	file, err := openFile(path)
	if errors.Is(err, idem.ErrLocked) || errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("another process has %s open, so nothing was done; "+
			"retry after it exits, or see the sharedstock example", path)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use %s as the stock: %w", path, err)
	}
	store, err := idem.NewBoltStore(file)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	db := idem.New(store)
	// A scan file may be applied again years later, so the keys never expire.
	return &stock{file: file, db: db, scans: db.Scope("scans", idem.Forever)}, nil
}

// openFile opens the bbolt file at path. It calls idem.Open first, which creates the file
// atomically and rejects a truncated file, on which bolt.Open would crash.
func openFile(path string) (*bolt.DB, error) {
	db, err := idem.Open(path, idem.LockWait(lockTimeout))
	if err != nil {
		return nil, err
	}
	if err := db.Close(); err != nil {
		return nil, err
	}
	return bolt.Open(path, 0o600, &bolt.Options{Timeout: lockTimeout})
}

// Apply allows a negative count, because scans may arrive in any order.
func (s *stock) Apply(ctx context.Context, scan stockroom.Scan, opts ...idem.Option) (int64, error) {
	return idem.DoTx(ctx, s.scans.Key(scan.ID), scan, func(_ context.Context, tx *bolt.Tx) (int64, error) {
		counts, err := tx.CreateBucketIfNotExists([]byte(stockBucket))
		if err != nil {
			return 0, err
		}
		count, err := parseCount(counts.Get([]byte(scan.Barcode)))
		if err != nil {
			return 0, err
		}
		count += scan.Change
		return count, counts.Put([]byte(scan.Barcode), strconv.AppendInt(nil, count, 10))
	}, opts...)
}

func (s *stock) Counts(context.Context) (map[string]int64, error) {
	countByBarcode := map[string]int64{}
	err := s.file.View(func(tx *bolt.Tx) error {
		counts := tx.Bucket([]byte(stockBucket))
		if counts == nil {
			return nil
		}
		return counts.ForEach(func(barcode, stored []byte) error {
			count, err := parseCount(stored)
			countByBarcode[string(barcode)] = count
			return err
		})
	})
	return countByBarcode, err
}

func (s *stock) Close() error { return errors.Join(s.db.Close(), s.file.Close()) }

func parseCount(stored []byte) (int64, error) {
	if stored == nil {
		return 0, nil
	}
	return strconv.ParseInt(string(stored), 10, 64)
}
