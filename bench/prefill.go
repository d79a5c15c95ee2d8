package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/idem/idem"
)

const (
	inDoubtKeyCount = 10 // in a prefilled store
	prefillCallers  = 2048
	pageBytes       = 4096
)

// prefilledStore is s with keyCount completed keys and inDoubtKeyCount keys in doubt. All benchmarks share
// one such database; those that add keys to a file use a copy of it.
func prefilledStore(s store, keyCount int) store {
	name := fmt.Sprintf("%s with %s keys", s.name, formatCount(keyCount))
	return store{name: name, isFile: s.isFile, open: func(f *fixture) *idem.DB {
		if s.isFile && f.mode != replayMode {
			copyFile(f.path, f.preparePrefilledFile(s, keyCount))
		} else {
			f.path = filepath.Join(f.fillDirectory, fmt.Sprintf("%s-%d", s.name, keyCount))
			f.isShared = true
		}
		db := s.open(f)
		f.prefill(db, keyCount)
		f.replayKeyCount = keyCount
		f.hasReplayKeys = true
		return db
	}}
}

// preparePrefilledFile returns the path of the closed file of prefilledStore(s, keyCount).
func (r *runner) preparePrefilledFile(s store, keyCount int) string {
	f := r.newFixture(workload{mode: replayMode})
	defer f.close()
	prefilledStore(s, keyCount).open(f)
	return f.path
}

// prefill stores keyCount keys in batches, each followed by a key in doubt, unless db already has them.
func (f *fixture) prefill(db *idem.DB, keyCount int) {
	scope := ordersScope(db)
	inDoubtKey := func(batch int) idem.Key { return scope.Key("lost", strconv.Itoa(batch)) }
	if _, err := inDoubtKey(inDoubtKeyCount - 1).Lookup(f.ctx); !errors.Is(err, idem.ErrNotFound) {
		mustSucceed(err)
		return
	}
	if countRecords(db.List(f.ctx)) > 0 {
		mustSucceed(fmt.Errorf("%s is only partly filled; remove it", f.path))
	}
	start := time.Now()
	batchSize := keyCount / inDoubtKeyCount
	for batch := range inDoubtKeyCount {
		f.storeKeys(f.newDoCall(scope), prefillCallers, batch*batchSize, batchSize)
		_, err := idem.Do(f.ctx, inDoubtKey(batch), f.order, func(context.Context) (receipt, error) {
			return receipt{}, io.ErrUnexpectedEOF
		})
		mustEqual("an unmarked error is ErrInDoubt", errors.Is(err, idem.ErrInDoubt), true)
		if time.Since(start) > 5*time.Second {
			log.Printf("  stored %s of %s keys", formatCount((batch+1)*batchSize), formatCount(keyCount))
		}
	}
}

// loadIntoPageCache reads the file at path, if it exists, so that no timed call waits for a disk read.
func loadIntoPageCache(path string) {
	if file, err := os.Open(path); err == nil {
		defer file.Close()
		must(io.Copy(io.Discard, file))
	}
}

// copyFile writes one page at a time, as a database does: after larger writes, Linux caches the file in
// large folios, and each commit then dirties a whole folio. It syncs the copy, so that the first timed
// commit does not have to.
func copyFile(destinationPath, sourcePath string) {
	source := must(os.Open(sourcePath))
	defer source.Close()
	destination := must(os.Create(destinationPath))
	defer destination.Close()
	// The wrappers hide ReadFrom and WriteTo, with which CopyBuffer would ignore the buffer.
	writer := struct{ io.Writer }{destination}
	reader := struct{ io.Reader }{bufio.NewReaderSize(source, 1<<20)}
	must(io.CopyBuffer(writer, reader, make([]byte, pageBytes)))
	mustSucceed(destination.Sync())
}
