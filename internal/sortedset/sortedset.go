// Package sortedset is a sorted set, built as a treap.
package sortedset

import (
	"iter"
	"math/rand/v2"
)

// An Item can be compared with another, as by [cmp.Compare].
type Item[T any] interface{ Compare(T) int }

// A Set holds distinct items in order. The zero Set is empty.
type Set[T Item[T]] struct{ root *node[T] }

type node[T Item[T]] struct {
	item        T
	priority    uint32
	left, right *node[T]
}

// Add adds an item that is not in the set.
func (s *Set[T]) Add(item T) {
	added := &node[T]{item: item, priority: rand.Uint32()}
	link := &s.root
	for *link != nil && (*link).priority > added.priority {
		link = (*link).selectChild(item)
	}
	added.left, added.right = (*link).split(item)
	*link = added
}

// Remove removes an item that is in the set.
func (s *Set[T]) Remove(item T) {
	link := &s.root
	for item.Compare((*link).item) != 0 {
		link = (*link).selectChild(item)
	}
	*link = (*link).left.join((*link).right)
}

// From yields the items that are not less than item, in order. The set must not change during
// the iteration.
func (s *Set[T]) From(item T) iter.Seq[T] {
	return func(yield func(T) bool) { s.root.yieldFrom(item, yield) }
}

// selectChild returns the link to the subtree of n in which item belongs.
func (n *node[T]) selectChild(item T) **node[T] {
	if item.Compare(n.item) < 0 {
		return &n.left
	}
	return &n.right
}

// split divides the subtree into the items that are not greater than pivot, and the others.
func (n *node[T]) split(pivot T) (less, greater *node[T]) {
	switch {
	case n == nil:
		return nil, nil
	case pivot.Compare(n.item) < 0:
		less, n.left = n.left.split(pivot)
		return less, n
	default:
		n.right, greater = n.right.split(pivot)
		return n, greater
	}
}

// join merges the subtree with greater, whose items are all greater, and returns the new root.
func (n *node[T]) join(greater *node[T]) *node[T] {
	switch {
	case n == nil:
		return greater
	case greater == nil:
		return n
	case n.priority > greater.priority:
		n.right = n.right.join(greater)
		return n
	default:
		greater.left = n.join(greater.left)
		return greater
	}
}

// yieldFrom is From for a subtree. It returns false once yield has returned false.
func (n *node[T]) yieldFrom(item T, yield func(T) bool) bool {
	if n == nil {
		return true
	}
	if item.Compare(n.item) <= 0 && (!n.left.yieldFrom(item, yield) || !yield(n.item)) {
		return false
	}
	return n.right.yieldFrom(item, yield)
}
