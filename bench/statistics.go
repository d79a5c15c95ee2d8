package main

import (
	"cmp"
	"slices"
	"time"
)

// summarizeSamples returns the maximum of MaxLatency, and the median of every other field.
func summarizeSamples(samples []sample) sample {
	return sample{
		Rate:                median(mapSlice(samples, func(s sample) float64 { return s.Rate })),
		P99Latency:          median(mapSlice(samples, func(s sample) time.Duration { return s.P99Latency })),
		MaxLatency:          slices.Max(mapSlice(samples, func(s sample) time.Duration { return s.MaxLatency })),
		AllocsPerCall:       median(mapSlice(samples, func(s sample) float64 { return s.AllocsPerCall })),
		BytesWrittenPerCall: median(mapSlice(samples, func(s sample) float64 { return s.BytesWrittenPerCall })),
		SyncsPerCall:        median(mapSlice(samples, func(s sample) float64 { return s.SyncsPerCall })),
	}
}

// measureMedian calls measure once per round, and returns the median of its results.
func measureMedian[T cmp.Ordered](measure func() T) T {
	values := make([]T, defaultRoundCount)
	for i := range values {
		values[i] = measure()
	}
	return median(values)
}

func median[T cmp.Ordered](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

func mapSlice[In, Out any](inputs []In, convert func(In) Out) []Out {
	outputs := make([]Out, len(inputs))
	for i, input := range inputs {
		outputs[i] = convert(input)
	}
	return outputs
}
