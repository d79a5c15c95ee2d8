//go:build !linux

package storeclock

// readBootClock returns zero, so every restart and suspend is a gap that cannot be measured.
func readBootClock() bootReading { return bootReading{} }
