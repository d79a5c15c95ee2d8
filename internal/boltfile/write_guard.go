package boltfile

// A WriteGuard validates leaves before bbolt modifies them. It checks the elements of each page only once: from
// then on, the page has either the same content or one that bbolt has written. It is not safe for concurrent use.
type WriteGuard struct {
	firstNewPage uint64   // this page and those after it were added to the file after the guard was created
	validated    []uint64 // a bit for each page before firstNewPage
}

// NewWriteGuard returns a guard for the file of snapshot.
func NewWriteGuard(snapshot *Snapshot) *WriteGuard {
	return &WriteGuard{snapshot.PageCount, make([]uint64, snapshot.PageCount/64+1)}
}

// Validate checks the leaf of tree for key, and its two neighbors, with which bbolt may merge it. It returns the
// first of them that is invalid and false, or the leaf for key and true.
func (g *WriteGuard) Validate(tree Tree, key []byte) (leaf *Leaf, valid bool) {
	leaf = tree.FindLeaf(key)
	if tree.Exists() && tree.root == 0 {
		return leaf, true // Snapshot.Validate has checked inline buckets
	}
	if !g.isValid(leaf) {
		return leaf, false
	}
	var neighbor Leaf
	if leaf.First != nil {
		tree.descend(&neighbor, leaf.First, true)
		if neighbor.Page != leaf.Page && !g.isValid(&neighbor) {
			return new(neighbor), false
		}
	}
	if leaf.Limit != nil {
		tree.descend(&neighbor, leaf.Limit, false)
		if !g.isValid(&neighbor) {
			return new(neighbor), false
		}
	}
	return leaf, true
}

func (g *WriteGuard) isValid(leaf *Leaf) bool {
	switch {
	case leaf.readErr != nil: // the page's header is checked every time
		return false
	case leaf.Page >= g.firstNewPage, g.validated[leaf.Page/64]&(1<<(leaf.Page%64)) != 0:
		return true
	case leaf.Validate() != nil:
		return false
	}
	g.validated[leaf.Page/64] |= 1 << (leaf.Page % 64)
	return true
}
