package sqlcore

import (
	"slices"
	"strings"

	"github.com/idem/idem/driver"
)

// An OperationList is a sequence of operations that ends at the first failed precondition. No operation that
// can fail follows one that has changed something, so a list never needs to be undone.
type OperationList []Operation

// An Operation is a [driver.Write] whose Op may also be one of this package's.
type Operation struct {
	driver.Write
	LeaseMillis int64 // the duration of the lease that a Put or OpRenew sets; zero for no lease
}

// The additional operations. The stored PostgreSQL functions depend on their numbers.
const (
	OpLock  = driver.Delete + 1 + iota // like Check, but locks the row, so that a later change cannot fail
	OpRenew                            // extend the lease, unless it has been released
	OpUnpin                            // set Version and Expires of the pinned entries with Key <= key < Data
	OpSweep                            // remove up to Old entries that expire no later than Expires
)

// An Outcome is the result of an [OperationList].
type Outcome struct {
	RowCount       int  // the number of affected rows, [RowCountConflict] or [RowCountLocked]
	ConflictingRow *Row // the row, without its Key, that made a key's first claim fail; nil if it is unknown
}

// The values of [Outcome.RowCount] that report a failure.
const (
	RowCountConflict = 0  // a precondition failed
	RowCountLocked   = -1 // another transaction has locked a row
)

// Err returns nil unless the list failed.
func (o Outcome) Err() error {
	switch o.RowCount {
	case RowCountLocked:
		return errBusy
	case RowCountConflict:
		return driver.ErrConflict
	}
	return nil
}

// buildOperations returns the operations of a swap: the preconditions of all but the first write, then the
// changes, and then the unpinning.
func (s *Store) buildOperations(writes []driver.Write) OperationList {
	list := make(OperationList, 0, len(writes))
	for _, write := range writes[1:] {
		precondition := driver.Write{Key: write.Key, Old: write.Old, Lapsed: write.Lapsed}
		if write.Op != driver.Check {
			precondition.Op = OpLock
		}
		list = append(list, Operation{Write: precondition})
	}
	for i, write := range writes {
		operation := Operation{Write: write}
		if write.Held {
			operation.LeaseMillis = s.leaseDuration.Milliseconds()
		}
		if i == 0 || write.Op != driver.Check {
			list = append(list, operation)
		}
	}
	for _, write := range writes {
		if write.Op == driver.Put && write.Unpin != "" {
			write.Op = OpUnpin
			write.Key = write.Unpin
			write.Data = prefixUpperBound(write.Unpin)
			list = append(list, Operation{Write: write})
		}
	}
	return list
}

func buildRenewal(claim claimID, leaseMillis int64) OperationList {
	write := driver.Write{Key: claim.key, Op: OpRenew, Old: claim.version}
	return OperationList{{Write: write, LeaseMillis: leaseMillis}}
}

func buildLock(key string, version driver.Version) OperationList {
	return OperationList{{Key: key, Op: OpLock, Old: version}}
}

func buildSweep(expiredBy int64, maxRows int) OperationList {
	write := driver.Write{Expires: expiredBy, Op: OpSweep, Old: driver.Version(maxRows)}
	return OperationList{{Write: write}}
}

// CountBytes returns the total size of the keys and data in lists.
func CountBytes(lists ...OperationList) int {
	byteCount := 0
	for _, list := range lists {
		for _, operation := range list {
			byteCount += len(operation.Key) + len(operation.Data)
		}
	}
	return byteCount
}

// prefixUpperBound returns the exclusive upper bound of the keys that have prefix.
func prefixUpperBound(prefix string) []byte {
	for i, b := range slices.Backward([]byte(prefix)) {
		if b != 0xff {
			return append([]byte(prefix[:i]), b+1)
		}
	}
	return []byte(strings.Repeat("\xff", 2101)) // longer than any key
}
