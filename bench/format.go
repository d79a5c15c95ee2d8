package main

import (
	"math"
	"strconv"
	"time"
)

// formatNumber returns value with three significant digits or, from 1,000 up, as an integer with commas.
// It returns "" for notMeasured.
func formatNumber(value float64) string {
	if value == notMeasured {
		return ""
	}
	if value < 999.5 {
		return strconv.FormatFloat(value, 'g', 3, 64)
	}
	digits := strconv.FormatFloat(math.Round(value), 'f', 0, 64)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// formatCount is formatNumber for an integer, with millions abbreviated, as in 10M.
func formatCount(count int) string {
	if count >= 1e6 {
		return formatNumber(float64(count)/1e6) + "M"
	}
	return formatNumber(float64(count))
}

func formatRatio(ratio float64) string { return formatNumber(ratio) + "x" }

func formatDuration(duration time.Duration) string {
	switch {
	case duration < time.Millisecond:
		return formatNumber(duration.Seconds()*1e6) + " µs"
	case duration < time.Second:
		return formatNumber(duration.Seconds()*1e3) + " ms"
	}
	return formatNumber(duration.Seconds()) + " s"
}

func formatSize(byteCount int) string {
	switch {
	case byteCount >= 1<<20:
		return formatNumber(float64(byteCount)/(1<<20)) + " MiB"
	case byteCount >= 1<<10:
		return formatNumber(float64(byteCount)/(1<<10)) + " KiB"
	}
	return strconv.Itoa(byteCount) + " B"
}
