// Package storechain looks through the [driver.Wrapper]s around a store.
package storechain

import "github.com/idem/idem/driver"

// Find returns the first of store and the stores that it wraps that implements the interface S.
func Find[S any](store driver.Store) (found S, ok bool) {
	for {
		found, ok = store.(S)
		wrapper, isWrapper := store.(driver.Wrapper)
		if ok || !isWrapper {
			return found, ok
		}
		store = wrapper.Unwrap()
	}
}

// FindInnermost returns the innermost store that store wraps, or store itself.
func FindInnermost(store driver.Store) driver.Store {
	if wrapper, ok := store.(driver.Wrapper); ok {
		return FindInnermost(wrapper.Unwrap())
	}
	return store
}
