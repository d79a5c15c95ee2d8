package corruption

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"os"
	"slices"
)

// This file parses bbolt's pages independently of the library, so that the two cannot share a mistake.

const (
	pageSize          = 4096
	pageHeaderSize    = 16
	elementHeaderSize = 16

	branchFlag = 1
	leafFlag   = 2
)

var nativeEndian = binary.NativeEndian

// The targets of a corruption. Those up to keyOrValue get one flipped bit. The three pointer targets at the
// end are the worst results that a flipped bit in a pointer could have.
const (
	anyUsedBit        = "any bit in use"
	metaPage          = "meta page"
	freelist          = "freelist"
	pageHeader        = "page header"
	overflowCount     = "overflow count"
	elementTable      = "element table"
	pagePointer       = "page pointer"
	branchKey         = "branch key"
	bucketList        = "list of buckets"
	keyOrValue        = "key or value"
	truncation        = "truncation"
	zeroedPage        = "zeroed page"
	pointerToStale    = "pointer to a stale page"
	pointerToAncestor = "pointer to an ancestor"
	pointerToLive     = "pointer to another live page"
)

var targets = []string{
	anyUsedBit, metaPage, freelist, pageHeader, overflowCount, elementTable, pagePointer, branchKey, bucketList,
	keyOrValue, truncation, zeroedPage, pointerToStale, pointerToAncestor, pointerToLive,
}

// A corruption is one change to a file.
type corruption struct {
	Target    string
	Offset    int    // for truncation, the new size
	Bytes     []byte // replace the bytes at Offset
	WhileOpen bool
}

func (c corruption) apply(path string) error {
	if c.Target == truncation {
		return os.Truncate(path, int64(c.Offset))
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.WriteAt(c.Bytes, int64(c.Offset))
	return err
}

// A pageLayout classifies the bytes of a file. It omits the application's buckets, which idem does not read.
type pageLayout struct {
	file           []byte
	offsets        map[string][]int        // by target, for bit flips
	corruptions    map[string][]corruption // by target, for the others
	freePages      []int
	livePages      []int
	pointerOffsets []int
}

func parsePageLayout(file []byte) *pageLayout {
	const rootOffset, freelistOffset, txIDOffset, metaSize = 32, 48, 64, 80
	l := &pageLayout{file: file, offsets: map[string][]int{}, corruptions: map[string][]corruption{}}
	latestMeta := 0
	if l.readUint64(pageSize+txIDOffset) > l.readUint64(txIDOffset) {
		latestMeta = pageSize
	}
	l.addRange(metaPage, 0, metaSize)
	l.addRange(metaPage, pageSize, metaSize)
	freelistStart := l.readUint64(latestMeta+freelistOffset) * pageSize
	l.addRange(freelist, freelistStart, pageHeaderSize+8*l.readCount(freelistStart))
	for i := range l.readCount(freelistStart) {
		l.freePages = append(l.freePages, l.readUint64(freelistStart+pageHeaderSize+8*i))
	}
	l.visitPage(l.readUint64(latestMeta+rootOffset), nil, true)
	for _, page := range l.livePages {
		l.addCorruption(zeroedPage, page*pageSize, make([]byte, pageSize))
		for _, offset := range l.pointerOffsets {
			l.addRedirection(pointerToLive, offset, page)
		}
	}
	return l
}

func (l *pageLayout) readUint32(offset int) int { return int(nativeEndian.Uint32(l.file[offset:])) }
func (l *pageLayout) readUint64(offset int) int { return int(nativeEndian.Uint64(l.file[offset:])) }

func (l *pageLayout) readFlags(pageStart int) int {
	return int(nativeEndian.Uint16(l.file[pageStart+8:]))
}

func (l *pageLayout) readCount(pageStart int) int {
	return int(nativeEndian.Uint16(l.file[pageStart+10:]))
}

// locateKey returns the offsets of the key of an element.
func (l *pageLayout) locateKey(pageStart, index int) (start, end int) {
	element := pageStart + pageHeaderSize + elementHeaderSize*index
	position := element
	if l.readFlags(pageStart) == leafFlag {
		position += 4 // the element's flags come first
	}
	start = element + l.readUint32(position)
	return start, start + l.readUint32(position+4)
}

// readFirstKey returns the first key of page, or nil if it is not a branch or a leaf.
func (l *pageLayout) readFirstKey(page int) []byte {
	pageStart := page * pageSize
	flags := l.readFlags(pageStart)
	if l.readUint64(pageStart) != page || l.readCount(pageStart) == 0 || flags != branchFlag && flags != leafFlag {
		return nil
	}
	start, end := l.locateKey(pageStart, 0)
	return l.file[start:end]
}

func (l *pageLayout) addRange(target string, start, size int) {
	for i := range size {
		l.offsets[target] = append(l.offsets[target], start+i)
		l.offsets[anyUsedBit] = append(l.offsets[anyUsedBit], start+i)
	}
}

func (l *pageLayout) addCorruption(target string, offset int, data []byte) {
	l.corruptions[target] = append(l.corruptions[target], corruption{Target: target, Offset: offset, Bytes: data})
}

func (l *pageLayout) addRedirection(target string, pointerOffset, page int) {
	if page != l.readUint64(pointerOffset) {
		l.addCorruption(target, pointerOffset, nativeEndian.AppendUint64(nil, uint64(page)))
	}
}

func (l *pageLayout) visitPage(page int, ancestors []int, isTopLevel bool) {
	pageStart := page * pageSize
	ancestors = append(slices.Clip(ancestors), page)
	l.livePages = append(l.livePages, page)
	l.addRange(pageHeader, pageStart, 12)
	l.addRange(overflowCount, pageStart+12, 4)
	for index := range l.readCount(pageStart) {
		element := pageStart + pageHeaderSize + elementHeaderSize*index
		keyStart, keyEnd := l.locateKey(pageStart, index)
		if l.readFlags(pageStart) == branchFlag {
			l.addRange(elementTable, element, 8)
			l.addRange(branchKey, keyStart, keyEnd-keyStart)
			l.visitPointer(element+8, ancestors, isTopLevel)
			continue
		}
		l.addRange(elementTable, element, elementHeaderSize)
		if isTopLevel && !bytes.HasPrefix(l.file[keyStart:keyEnd], []byte("idem.")) {
			continue
		}
		if size := keyEnd - keyStart + l.readUint32(element+12); isTopLevel {
			l.addRange(bucketList, keyStart, min(size, 100)) // the name, and the structure of an inline bucket
			l.addRange(keyOrValue, keyStart+100, size-100)
		} else {
			l.addRange(keyOrValue, keyStart, size)
		}
		if isBucket := l.readUint32(element)&1 != 0; isBucket && l.readUint64(keyEnd) != 0 {
			l.visitPointer(keyEnd, ancestors, false)
		}
	}
}

func (l *pageLayout) visitPointer(offset int, ancestors []int, isTopLevel bool) {
	child := l.readUint64(offset)
	l.addRange(pagePointer, offset, 2) // the higher bits only lead outside the file
	l.pointerOffsets = append(l.pointerOffsets, offset)
	for _, page := range ancestors {
		l.addRedirection(pointerToAncestor, offset, page)
	}
	for _, page := range l.freePages {
		if bytes.Equal(l.readFirstKey(page), l.readFirstKey(child)) { // it is an earlier copy of child
			l.addRedirection(pointerToStale, offset, page)
		}
	}
	l.visitPage(child, ancestors, isTopLevel)
}

// drawCorruption returns a random corruption of target.
func (l *pageLayout) drawCorruption(random *rand.Rand, target string) corruption {
	if candidates := l.corruptions[target]; candidates != nil {
		return candidates[random.IntN(len(candidates))]
	}
	if target == truncation {
		size := random.IntN(len(l.file) >> random.IntN(12))
		return corruption{Target: target, Offset: []int{size, size / pageSize * pageSize}[random.IntN(2)]}
	}
	offset := l.offsets[target][random.IntN(len(l.offsets[target]))]
	return corruption{Target: target, Offset: offset, Bytes: []byte{l.file[offset] ^ 1<<random.IntN(8)}}
}
