//go:build linux && (amd64 || arm64)

// Package disk tests idem on a simulated disk that loses power, becomes full and fails to sync.
package disk

import (
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/idem/idem"
	"github.com/idem/idem/integration/durability/workload"
)

const (
	pageSize   = 4096
	sectorSize = 512
)

type operationKind int

const (
	eventOperation operationKind = iota
	writeOperation
	resizeOperation
	syncOperation
)

// An operation is an intercepted system call, or an event of the workload.
type operation struct {
	kind   operationKind
	path   string
	offset int        // of a write; for a resize, the new size
	data   []byte     // of a write; if it failed, the prefix that was written
	errno  unix.Errno // 0 unless the call failed
	event  workload.Event
}

// applyTo returns the content of file after a write or a resize.
func (op operation) applyTo(file []byte) []byte {
	end := op.offset + len(op.data)
	if end > len(file) {
		file = append(file, make([]byte, end-len(file))...)
	}
	if op.kind == resizeOperation {
		return file[:end]
	}
	copy(file[op.offset:], op.data)
	return file
}

// splitAligned splits a write at the file offsets that are multiples of blockSize.
func (op operation) splitAligned(blockSize int) []operation {
	var parts []operation
	for len(op.data) > blockSize-op.offset%blockSize {
		size := blockSize - op.offset%blockSize
		parts = append(parts, operation{kind: writeOperation, offset: op.offset, data: op.data[:size]})
		op.offset += size
		op.data = op.data[size:]
	}
	return append(parts, op)
}

// isMetaPageWrite reports whether op writes one of the two pages that make a bbolt commit visible.
func (op operation) isMetaPageWrite() bool {
	return op.kind == writeOperation && op.offset < 2*pageSize
}

// A disk logs the system calls on one file and the events of the workload, in a single order.
type disk struct {
	*testing.T
	root   string // initially an empty directory
	path   string // of the file, two directories below root
	ledger *workload.Ledger

	mu   sync.Mutex
	log  []operation
	hook func(*operation) // if not nil, it can delay a system call or make it fail
}

func newDisk(t *testing.T) *disk {
	requireInterception(t)
	root, err := filepath.EvalSymlinks(t.TempDir())
	d := &disk{T: t, root: root, path: filepath.Join(root, "new", "directory", "idem.db"), ledger: workload.NewLedger()}
	d.requireNoError(err)
	activeDisk.Store(d)
	t.Cleanup(func() { activeDisk.Store(nil) })
	return d
}

// requireNoError stops the test unless err is nil. It truncates the message, since a ledger can
// report thousands of violations.
func (d *disk) requireNoError(err error) {
	d.Helper()
	if err != nil {
		d.Fatalf("%.2000v", err)
	}
}

// tracksPath reports whether path is the file, or a directory between root and the file.
func (d *disk) tracksPath(path string) bool {
	return d.isFilePath(path) || strings.HasPrefix(path, d.root) && strings.HasPrefix(d.path, path)
}

// isFilePath reports whether path is the file's name, or the name that it has while it is created.
func (d *disk) isFilePath(path string) bool { return path == d.path || path == d.path+".creating" }

func (d *disk) setHook(hook func(*operation)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.hook = hook
}

// logOperation passes a system call to the hook, and logs and returns op as the hook left it.
func (d *disk) logOperation(op operation) operation {
	d.mu.Lock()
	hook := d.hook
	d.mu.Unlock()
	if hook != nil && op.kind != eventOperation {
		hook(&op)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.log = append(d.log, op)
	return op
}

func (d *disk) operations() []operation {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clip(d.log)
}

func (d *disk) recordEvent(event workload.Event) {
	d.ledger.Record(event)
	d.logOperation(operation{event: event})
}

func (d *disk) openDB() *idem.DB {
	d.Helper()
	db, err := idem.Open(d.path)
	d.requireNoError(err)
	return db
}

func (d *disk) newLoad(db *idem.DB) workload.Load {
	return workload.Load{DB: db, Retention: idem.Forever, OnEvent: d.recordEvent}
}
