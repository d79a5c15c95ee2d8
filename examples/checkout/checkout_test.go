package main

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testsupport/assert"
	"github.com/idem/idem/outbox"
)

const (
	customer = "ada@example.com"

	chargeEffect = "the bank moved 3000 cents from ada@example.com to shop"
	payoutEffect = "the bank moved 2000 cents from shop to pottery"
	parcelEffect = "the courier booked a parcel to ada@example.com"
)

var (
	purchaseEffects = []string{
		chargeEffect, payoutEffect, parcelEffect, "the mail server accepted a receipt for ada@example.com",
	}
	refundEffects = []string{
		chargeEffect, payoutEffect,
		"the bank moved 3000 cents from shop to ada@example.com",
		"the bank moved 2000 cents from pottery to shop",
	}
)

func startTestServices(t *testing.T) *fakeServices {
	services, err := startFakeServices(io.Discard)
	assert.NoError(t, err)
	t.Cleanup(services.close)
	return services
}

// createStockFile returns an open bbolt file with teapotCount teapots in stock.
func createStockFile(t *testing.T, path string, teapotCount int) *bolt.DB {
	file, err := bolt.Open(path, 0o600, nil)
	assert.NoError(t, err)
	assert.NoError(t, file.Update(func(tx *bolt.Tx) error { return writeStock(tx, "teapot", teapotCount) }))
	return file
}

func newTestShop(t *testing.T, teapotCount int) (*shop, *fakeServices) {
	services := startTestServices(t)
	file := createStockFile(t, filepath.Join(t.TempDir(), "shop.db"), teapotCount)
	t.Cleanup(func() { file.Close() })
	db := idem.New(assert.Must(idem.NewBoltStore(file)))
	t.Cleanup(func() { db.Close() })
	return assert.Must(newDemoShop(db, services.newClient())), services
}

// drainOrder enqueues order, runs the workers until they are idle, and returns the order's outcome.
func drainOrder(t *testing.T, s *shop, order Order) (Purchase, error) {
	assert.NoError(t, s.orders.Enqueue(t.Context(), s.scope.Key(order.ID), order))
	assert.NoError(t, s.orders.Drain(t.Context()))
	return s.checkout(t.Context(), order)
}

// listOrderEffects returns effects, which name the default customer, for an order of otherCustomer.
func listOrderEffects(effects []string, otherCustomer string) []string {
	var replaced []string
	for _, effect := range effects {
		replaced = append(replaced, strings.ReplaceAll(effect, customer, otherCustomer))
	}
	return replaced
}

// newUnreachableURL returns the URL of a server that has been closed.
func newUnreachableURL() string {
	server := httptest.NewServer(nil)
	server.Close()
	return server.URL
}

func TestCheckoutAfterDeadlineDeliversOrRefundsChargeInDoubt(t *testing.T) {
	for name, test := range map[string]struct {
		teapotCount     int
		expectedErr     error
		expectedEffects []string
	}{
		"in stock": {1, nil, purchaseEffects},
		"sold out": {0, errSoldOut, refundEffects},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, services := newTestShop(t, test.teapotCount)
			order := newTeapotOrder(customer)
			order.PayBy = time.Now().Add(2 * time.Second)

			// A direct call makes a single attempt, in which the bank's first response is lost.
			_, err := idem.Flow(t.Context(), s.scope.Key(order.ID), order,
				func(ctx context.Context, steps *idem.Steps) (Purchase, error) {
					return s.processOrder(ctx, steps, order)
				})
			assert.ErrorIs(t, err, idem.ErrInDoubt)
			assert.DeepEqual(t, services.listEffects(), []string{chargeEffect})

			assert.WaitUntil(t, func() bool { return time.Now().After(order.PayBy) })
			_, err = drainOrder(t, s, order)
			assert.ErrorIs(t, err, test.expectedErr)
			assert.DeepEqual(t, services.listEffects(), test.expectedEffects)
		})
	}
}

func TestCheckoutAfterDeadlineDoesNotStartCharge(t *testing.T) {
	s, services := newTestShop(t, 1)
	order := newTeapotOrder(customer)
	order.PayBy = time.Now().Add(-time.Second)
	_, err := drainOrder(t, s, order)
	assert.ErrorIs(t, err, errExpired)
	assert.Equal(t, len(services.listEffects()), 0)
}

func TestCheckoutNeedsAttentionWhenLaterTransferIsDeclined(t *testing.T) {
	s, _ := newTestShop(t, 0)
	order := newTeapotOrder(customer)
	order.Maker = emptyAccount // the bank declines to reclaim the payout
	_, err := drainOrder(t, s, order)
	assert.ErrorIs(t, err, outbox.ErrNeedsAttention)
	assert.ErrorContains(t, err, errTransferDeclined.Error())

	record, err := s.scope.Key(order.ID).Lookup(t.Context())
	assert.NoError(t, err)
	assert.Equal(t, record.State, idem.Unfinished)
}

func TestCheckoutRepeatsDeclinedRefundAfterRetryNow(t *testing.T) {
	s, services := newTestShop(t, 0)
	order := newTeapotOrder(frozenAccount)
	_, err := drainOrder(t, s, order)
	assert.ErrorIs(t, err, outbox.ErrNeedsAttention)
	assert.Equal(t, assert.Must(s.orders.Stats(t.Context())), outbox.Stats{NeedsAttention: 1})

	services.unfreezeAccount()
	assert.NoError(t, s.orders.RetryNow(t.Context()))
	_, err = drainOrder(t, s, order)
	assert.ErrorIs(t, err, errSoldOut)
	assert.DeepEqual(t, services.listEffects(), listOrderEffects(refundEffects, frozenAccount))
}

func TestCheckoutNeedsAttentionWhenRerunOfRefundIsDeclined(t *testing.T) {
	s, services := newTestShop(t, 0)
	var requestCount atomic.Int64
	bank := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requestCount.Add(1) == 4 { // the first refund, after two attempts at the charge and the payout
			panic(http.ErrAbortHandler)
		}
		services.httpServer.Config.Handler.ServeHTTP(w, r)
	}))
	defer bank.Close()
	s.client.BankURL = bank.URL
	_, err := drainOrder(t, s, newTeapotOrder(frozenAccount))
	assert.ErrorIs(t, err, outbox.ErrNeedsAttention)
	assert.ErrorIs(t, err, idem.ErrInDoubt)
	assert.Equal(t, requestCount.Load(), 5)
}

func TestCheckoutSucceedsWhenReceiptIsRejected(t *testing.T) {
	s, services := newTestShop(t, 1)
	purchase, err := drainOrder(t, s, newTeapotOrder(unknownMailbox))
	assert.NoError(t, err)
	assert.Equal(t, purchase, Purchase{Charge: "T1", Parcel: "P3"})
	assert.DeepEqual(t, services.listEffects(), listOrderEffects(purchaseEffects[:3], unknownMailbox))
}

func TestCheckoutRejectsInvalidCustomerAddressBeforeCharge(t *testing.T) {
	s, _ := newTestShop(t, 1)
	for _, address := range []string{"", "ada", "Ada <ada@example.com>", "ada@example.com\r\nBcc: eve@example.com"} {
		_, err := s.checkout(t.Context(), newTeapotOrder(address))
		assert.ErrorContains(t, err, "order.Customer")
	}
	assert.Equal(t, assert.Must(s.orders.Stats(t.Context())), outbox.Stats{})
}

func TestBookParcelTrustsNotFoundOnlyAfterMinAge(t *testing.T) {
	s, services := newTestShop(t, 1)
	key := s.scope.Key("courier")
	_, err := s.bookParcel(t.Context(), key, customer) // the courier's first response is lost
	assert.ErrorIs(t, err, idem.ErrInDoubt)

	// Another courier has no record of the parcel, like one that has not received the request yet.
	otherServices := startTestServices(t)
	s.client = otherServices.newClient()
	s.lookupMinAge = time.Hour
	_, err = s.bookParcel(t.Context(), key, customer)
	assert.ErrorIs(t, err, idem.ErrInDoubt)
	assert.Equal(t, len(otherServices.listEffects()), 0)

	s.lookupMinAge = time.Millisecond
	assert.WaitUntil(t, func() bool {
		_, err := s.bookParcel(t.Context(), key, customer)
		return err == nil
	})
	assert.DeepEqual(t, services.listEffects(), []string{parcelEffect})
	assert.DeepEqual(t, otherServices.listEffects(), []string{parcelEffect})
}

func TestLookupReturnsUnmarkedErrorWhenProviderIsUnreachable(t *testing.T) {
	_, err := lookUpID(t.Context(), newUnreachableURL())
	if err == nil || errors.Is(err, idem.ErrNotDone) {
		t.Errorf("got %v, expected an error that is not marked with NotDone", err)
	}
}
