package sortedset

import (
	"cmp"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

type number int

func (n number) Compare(other number) int { return cmp.Compare(n, other) }

func TestFromMatchesSortedMapAfterAddsAndRemoves(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var set Set[number]
		model := make(map[number]bool)
		for _, value := range rapid.SliceOf(rapid.IntRange(0, 50)).Draw(t, "values") {
			item := number(value)
			if model[item] {
				set.Remove(item)
				delete(model, item)
			} else {
				set.Add(item)
				model[item] = true
			}
		}
		first := number(rapid.IntRange(0, 50).Draw(t, "first"))
		expected := slices.DeleteFunc(slices.Sorted(maps.Keys(model)), func(item number) bool { return item < first })
		if actual := slices.Collect(set.From(first)); !slices.Equal(actual, expected) {
			t.Fatalf("From(%d) yields %v, expected %v", first, actual, expected)
		}
	})
}
