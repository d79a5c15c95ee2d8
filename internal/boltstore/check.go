package boltstore

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem/driver"
	"github.com/idem/idem/internal/boltfile"
)

// CheckCallbacks receive reports from [Check] and [Compact]. Either field may be nil.
type CheckCallbacks struct {
	OnCorruption func(detail string) // called for each defect
	Progress     boltfile.ProgressFunc
}

// Check reads the whole file at path without changing it, and returns the number of records, which excludes
// queue entries. If it finds defects, it returns a [driver.ErrCorrupt] that describes the first. It waits for the
// lock as [Open] does.
func Check(path string, lockTimeout time.Duration, callbacks CheckCallbacks) (recordCount uint64, err error) {
	file, err := boltfile.Lock(path, Read, lockTimeout)
	if err != nil {
		return 0, newOpenError(path, err)
	}
	defer file.Close() // bbolt may have closed it already
	c := &checker{CheckCallbacks: callbacks}
	if err := c.checkFile(file); errors.Is(err, driver.ErrCorrupt) {
		c.report(boltfile.Describe(err))
	} else if err != nil && c.defectCount == 0 {
		return 0, newOpenError(path, err)
	}
	if c.defectCount > 0 {
		return c.recordCount, fmt.Errorf("%w: %s: defects found: %d; the first: %s",
			driver.ErrCorrupt, path, c.defectCount, c.firstDefect)
	}
	return c.recordCount, nil
}

type checker struct {
	CheckCallbacks
	defectCount int
	firstDefect string

	isLoaded     bool   // the header and the journal are readable, so keys can be looked up
	entryCount   uint64 // in pinnedBucket and datedBucket, including corrupt entries
	recordCount  uint64 // the same, with the staged records and without the queue entries
	corruptCount uint64 // records that fail their checksum
	indexedCount uint64 // records that are where the index locates them
	largeCount   uint64 // records whose data is in largeBucket
}

func (c *checker) report(detail string) {
	c.defectCount++
	c.firstDefect = cmp.Or(c.firstDefect, detail)
	if c.OnCorruption != nil {
		c.OnCorruption(detail)
	}
}

func (c *checker) reportf(format string, args ...any) { c.report(fmt.Sprintf(format, args...)) }

func (c *checker) reportKey(key, detail string) { c.reportf("%s: %s", describeKey(key), detail) }

func (c *checker) checkFile(file *os.File) error {
	snapshot, err := boltfile.ReadSnapshot(file)
	if err != nil {
		return err
	}
	if !snapshot.Check(c.report, c.Progress).IsReadable {
		return nil
	}
	db, err := openLocked(file, bolt.Options{ReadOnly: true})
	if err != nil {
		return err
	}
	defer db.Close()
	return newStore(db).view(c.checkStore)
}

func (c *checker) checkStore(t *transaction) error {
	err := t.store.load(t)
	c.isLoaded = err == nil
	if errors.Is(err, driver.ErrCorrupt) {
		c.report(boltfile.Describe(err))
	} else if err != nil {
		return err
	}
	if value := t.openTree(headerBucket).Get(clockKey); value != nil {
		if _, ok := verifyChecksum(clockKey, value, 0); !ok {
			c.report("the clock's state fails its checksum")
		}
	}
	for _, loss := range t.readLossRecords() {
		c.report(loss.describe())
	}
	for _, b := range []bucket{pinnedBucket, datedBucket} {
		for element := range t.openTree(b).Elements() {
			c.Progress.Report("checking records", c.entryCount, t.store.header.entryCount)
			if err := c.checkRecord(t, b, element); err != nil {
				return err
			}
		}
	}
	if !c.isLoaded {
		c.recordCount = c.entryCount // without the index, only an upper bound is known
		return nil
	}
	c.checkTotals(t)
	c.recordCount, err = t.countRecords(c.entryCount)
	return err
}

// checkRecord checks one entry, and that the index leads to it.
func (c *checker) checkRecord(t *transaction, b bucket, element boltfile.Element) error {
	c.entryCount++
	stored, key, ok := decodeElement(b, element)
	if !ok {
		c.corruptCount++
		c.reportCorruptElement(t, t.store.newCorruptElement(b, element))
		return nil
	}
	t.setKeyAndSlot(&stored, key, element.Key)
	if stored.isLarge {
		c.largeCount++
	}
	if entry := t.exportEntry(stored); entry.Err != nil {
		c.reportKey(stored.Key, boltfile.Describe(entry.Err))
	} else if err := validateData(entry); errors.Is(err, driver.ErrCorrupt) {
		c.reportKey(stored.Key, "the record is malformed")
	} else if err != nil {
		return err
	}
	if !c.isLoaded {
		return nil
	}
	switch indexed, err := t.findLocation(t.store.hashKey(stored.Key)); {
	case err != nil:
		c.reportKey(stored.Key, boltfile.Describe(err))
	case indexed != stored.location:
		c.reportKey(stored.Key, "the index does not lead to the record")
	default:
		c.indexedCount++
	}
	return nil
}

func (c *checker) reportCorruptElement(t *transaction, element corruptElement) {
	entry := element.identify(func(key string) (driver.Entry, error) {
		if !c.isLoaded && key == string(element.address) { // there is no index to confirm it
			return driver.Entry{Key: key, Err: driver.ErrCorrupt}, nil
		}
		stored, err := t.findEntry(key)
		return stored.Entry, err
	})
	switch {
	case entry.Key != "":
		c.reportKey(entry.Key, "the record fails its checksum")
	case entry.Err != nil:
		c.report(boltfile.Describe(entry.Err))
	default:
		c.reportKey(element.candidateKeys[0], "an obsolete copy of the record fails its checksum")
	}
}

// checkTotals looks for slots and large data that belong to no record. A slot holds only a hash, so it
// cannot name its key; counting is enough.
func (c *checker) checkTotals(t *transaction) {
	if expected := t.store.header.entryCount; c.entryCount != expected {
		c.report(boltfile.Describe(newEntryCountError(c.entryCount, expected)))
	}
	slotCount := t.store.memtable.countEntries() + c.checkIndex(t)
	if accounted := c.indexedCount + c.corruptCount; slotCount > accounted {
		c.reportf("keys in the index that have no record: %d", slotCount-accounted)
	}
	var largeCount uint64
	for range t.openTree(largeBucket).Elements() {
		largeCount++
	}
	if accounted := c.largeCount + c.corruptCount; largeCount > accounted {
		c.reportf("large results that belong to no record: %d", largeCount-accounted)
	}
}

// checkIndex checks that the blocks cover the hash space, and returns the number of slots that the memtable
// does not override.
func (c *checker) checkIndex(t *transaction) (slotCount uint64) {
	var previousEnd keyHash
	isPreviousIntact := true
	for element := range t.openTree(indexBucket).Elements() {
		block, ok := decodeBlock(element.Key, element.Value)
		switch {
		case !ok:
			c.reportf("index block %.12x fails its checksum", element.Key)
		case block.isOutdated(t.store.header.mergeCount):
			c.reportf("index block %x is outdated", element.Key)
		case isPreviousIntact && block.after != previousEnd:
			c.reportf("index block %x does not start where the previous one ends", element.Key)
		}
		previous := block.after
		for encoded := range slices.Chunk(block.slots, slotSize) {
			hash := decodeSlot(encoded).hash
			if hash.compare(previous) <= 0 || hash.compare(block.last) > 0 {
				c.reportf("index block %x is out of order", element.Key)
			}
			if t.store.memtable.find(hash) == nil {
				slotCount++
			}
			previous = hash
		}
		previousEnd = block.last
		isPreviousIntact = ok
	}
	if isPreviousIntact && previousEnd != maxKeyHash {
		c.report("the last index block is missing")
	}
	return slotCount
}
