package main

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/examples/internal/processtest"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestMain(m *testing.M) { processtest.Main(m, main) }

func TestDemoShipsOrderOnce(t *testing.T) {
	output := processtest.NewFixture(t).RunCommand("", "", 0, "-> 422")
	assert.Equal(t, strings.Count(output, "-> 204"), 2)
	assert.Equal(t, strings.Count(output, "the warehouse ships"), 1)
}

func TestServerDoesNotStartWithoutSecret(t *testing.T) {
	f := processtest.NewFixture(t)
	f.Env = []string{"WEBHOOK_SECRET="}
	f.RunCommand("-warehouse "+startWarehouse(t, respondOK).url, "", 1, "expected $WEBHOOK_SECRET")
}

// The warehouse does not respond until the last process, so each kill leaves some events in doubt and others
// pending. Only every other event is redelivered.
func TestServerShipsEachAcknowledgedOrderOnceAcrossKills(t *testing.T) {
	const killCount, eventsPerProcess = 6, 10
	var isResponding atomic.Bool
	warehouse := startWarehouse(t, func(_ http.ResponseWriter, r *http.Request) {
		if !isResponding.Load() {
			<-r.Context().Done()
		}
	})
	f := processtest.NewFixture(t)
	f.Env = []string{"WEBHOOK_SECRET=" + demoSecret}
	expectedCounts := map[string]int{}
	for round := range killCount {
		_, previousCount := warehouse.readCounts()
		process, url := f.StartServer("-warehouse " + warehouse.url)
		for index := range (round + 1) * eventsPerProcess {
			if id := fmt.Sprint(index); index >= round*eventsPerProcess || index%2 == 0 {
				assertDeliveryStatus(t, url, formatDelivery(id, id, round), http.StatusNoContent)
				expectedCounts[fmt.Sprintf(`{"order":%q}`, id)] = 1
			}
		}
		assert.WaitUntil(t, func() bool {
			_, requestCount := warehouse.readCounts()
			return requestCount > previousCount
		})
		f.KillProcess(process)
	}

	isResponding.Store(true)
	process, _ := f.StartServer("-warehouse " + warehouse.url)
	assert.WaitUntil(t, func() bool {
		shipmentCounts, _ := warehouse.readCounts()
		return len(shipmentCounts) == len(expectedCounts)
	})
	assert.NoError(t, process.Process.Signal(syscall.SIGTERM))
	assert.NoError(t, process.Wait())

	db := assert.Must(idem.Open(filepath.Join(f.Dir, "webhook.db")))
	defer db.Close()
	in := assert.Must(newInbox(db, demoSecret, warehouse.url))
	assert.NoError(t, in.events.Drain(t.Context())) // a shipped event may still have been in doubt at the shutdown
	for record, err := range db.List(t.Context()) {
		assert.NoError(t, err)
		assert.Equal(t, record.State, idem.Done)
	}
	shipmentCounts, requestCount := warehouse.readCounts()
	assert.DeepEqual(t, shipmentCounts, expectedCounts)
	if requestCount < len(expectedCounts)+killCount {
		t.Errorf("got %d requests for %d orders, expected a rerun after each kill", requestCount, len(expectedCounts))
	}
}
