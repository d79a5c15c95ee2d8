package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idem/idem/examples/internal/processtest"
	"github.com/idem/idem/examples/internal/smtpd"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/internal/testsupport/pgtest"
)

func TestMain(m *testing.M) { processtest.Main(m, main) }

func postOrder(url, idempotencyKey, body string) (statusCode int, responseBody string) {
	request := assert.Must(http.NewRequest(http.MethodPost, url+"/orders", strings.NewReader(body)))
	request.Header.Set("Idempotency-Key", idempotencyKey)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	return response.StatusCode, string(assert.Must(io.ReadAll(response.Body)))
}

func formatAddress(customer int) string { return fmt.Sprintf("customer%d@example.com", customer) }

func formatOrder(email, item string) string {
	return fmt.Sprintf(`{"email": %q, "item": %q}`, email, item)
}

func TestTwoInstancesStoreEachOrderAndSendEachMailOnce(t *testing.T) {
	postgres, err := pgtest.Start()
	if errors.Is(err, pgtest.ErrMissing) {
		t.Skip(err)
	}
	assert.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, postgres.Close()) })
	var isMailDown atomic.Bool
	mailServer := assert.Must(smtpd.Start(func(phase smtpd.Phase, _ string) error {
		if phase == smtpd.Rcpt && isMailDown.Load() {
			return smtpd.NewFailure(451)
		}
		return nil
	}))
	defer mailServer.Close()
	pool := assert.Must(pgxpool.New(t.Context(), postgres.URL))
	defer pool.Close()

	fixture := processtest.NewFixture(t)
	fixture.Env = []string{"DATABASE_URL=" + postgres.URL}
	first, firstURL := fixture.StartServer("-listen 127.0.0.1:0 -smtp " + mailServer.Addr)
	second, secondURL := fixture.StartServer("-listen 127.0.0.1:0 -smtp " + mailServer.Addr)

	const orderCount = 20
	var wg sync.WaitGroup
	var statusCodes [orderCount][2]int
	var bodies [orderCount][2]string
	for customer := range orderCount {
		for instance, url := range []string{firstURL, secondURL} {
			wg.Go(func() {
				body := formatOrder(formatAddress(customer), "pen")
				statusCodes[customer][instance], bodies[customer][instance] = postOrder(url, "k", body)
			})
		}
	}
	wg.Wait()
	for customer := range orderCount {
		assert.Equal(t, statusCodes[customer], [2]int{http.StatusCreated, http.StatusCreated})
		assert.Equal(t, bodies[customer][0], bodies[customer][1])
		assert.WaitUntil(t, func() bool { return len(mailServer.Inbox(formatAddress(customer))) > 0 })
	}

	for _, rejected := range []struct {
		idempotencyKey, body string
		statusCode           int
	}{
		{"k", formatOrder(formatAddress(0), "ink"), http.StatusUnprocessableEntity},
		{"", formatOrder(formatAddress(0), "ink"), http.StatusBadRequest},
		{"new", formatOrder("a@example.com\r\nBcc: b@example.com", "ink"), http.StatusBadRequest},
		{"new", formatOrder(formatAddress(0), ""), http.StatusBadRequest},
	} {
		statusCode, _ := postOrder(firstURL, rejected.idempotencyKey, rejected.body)
		assert.Equal(t, statusCode, rejected.statusCode)
	}

	// The second instance sends the mail of an order that the first accepted before it stopped.
	stopInstance := func(process processtest.Process) {
		assert.NoError(t, process.Process.Signal(os.Interrupt))
		assert.NoError(t, process.Wait())
	}
	isMailDown.Store(true)
	statusCode, _ := postOrder(firstURL, "k", formatOrder(formatAddress(orderCount), "pen"))
	assert.Equal(t, statusCode, http.StatusCreated)
	stopInstance(first)
	isMailDown.Store(false)
	assert.WaitUntil(t, func() bool { return len(mailServer.Inbox(formatAddress(orderCount))) > 0 })
	stopInstance(second)

	var rowCount int
	assert.NoError(t, pool.QueryRow(t.Context(), `SELECT count(*) FROM orders`).Scan(&rowCount))
	assert.Equal(t, rowCount, orderCount+1)
	for customer := range orderCount + 1 {
		inbox := mailServer.Inbox(formatAddress(customer))
		assert.Equal(t, len(inbox), 1)
		assert.Contains(t, inbox[0], "Thank you for your order: pen")
	}
}
