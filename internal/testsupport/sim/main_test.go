package sim

import (
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"
	"testing"
)

var isFullRun = os.Getenv("IDEM_FULL") != ""

func TestMain(m *testing.M) {
	// One actor runs at a time. The live heap is small, and every execution allocates a new simulation.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(800)
	slog.SetDefault(slog.New(slog.DiscardHandler)) // Workers log the injected panics.
	m.Run()
}
