// Checkout implements a purchase as a flow in an outbox: charge the customer, pay the maker,
// decrement the stock, book the courier and send the receipt. It runs against local services that
// lose responses, and prints what the services did for each order.
//
// It takes no arguments. The flow is in checkout.go.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sync/errgroup"

	"github.com/idem/idem"
	"github.com/idem/idem/outbox"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("checkout: ")
	if len(os.Args) > 1 {
		log.Fatal("this is a demonstration, and takes no arguments")
	}
	if err := runDemo(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func runDemo(ctx context.Context) error {
	services, err := startFakeServices(os.Stdout)
	if err != nil {
		return err
	}
	defer services.close()
	dir, err := os.MkdirTemp("", "checkout")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	file, err := bolt.Open(filepath.Join(dir, "shop.db"), 0o600, nil)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Update(func(tx *bolt.Tx) error { return writeStock(tx, "teapot", 1) }); err != nil {
		return err
	}
	store, err := idem.NewBoltStore(file)
	if err != nil {
		return err
	}
	db := idem.New(store)
	defer db.Close()

	if err := runDemoShop(ctx, db, services); err != nil {
		return err
	}
	return file.View(func(tx *bolt.Tx) error {
		count, err := readStock(tx, "teapot")
		fmt.Println("Teapots left:", count)
		return err
	})
}

// newDemoShop returns a shop with very short delays, which suit only the local services: they have
// processed a request by the time its connection closes. Real providers need a lookupMinAge of minutes.
func newDemoShop(db *idem.DB, client client) (*shop, error) {
	retryPolicy := idem.RetryPolicy{InitialDelay: time.Millisecond, MaxDelay: 50 * time.Millisecond}
	return newShop(db, client, retryPolicy, 10*time.Millisecond)
}

// runDemoShop runs the workers of a shop while the demonstration's orders are submitted.
func runDemoShop(ctx context.Context, db *idem.DB, services *fakeServices) error {
	s, err := newDemoShop(db, services.newClient())
	if err != nil {
		return err
	}
	ctx, stopWorkers := context.WithCancel(ctx)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.orders.Run(ctx) }) // also resumes the orders of earlier processes
	group.Go(func() error {
		defer stopWorkers()
		return submitDemoOrders(ctx, s, services)
	})
	return group.Wait()
}

func submitDemoOrders(ctx context.Context, s *shop, services *fakeServices) error {
	firstOrder := newTeapotOrder("ada@example.com")
	lateOrder := newTeapotOrder("carol@example.com")
	lateOrder.PayBy = time.Now().Add(-time.Minute)
	frozenOrder := newTeapotOrder(frozenAccount)
	for _, scenario := range []struct {
		description string
		order       Order
	}{
		{"The last teapot is ordered. The bank and the courier will each lose a response.", firstOrder},
		{"The same order arrives again.", firstOrder},
		{"A second order finds the teapot sold out.", newTeapotOrder("bob@example.com")},
		{"A third is declined by the bank.", newTeapotOrder(emptyAccount)},
		{"A fourth arrives after its payment deadline.", lateOrder},
		{"A fifth must be refunded, but the bank declines the refund.", frozenOrder},
	} {
		fmt.Println(scenario.description)
		if err := printOutcome(s.checkout(ctx, scenario.order)); err != nil {
			return err
		}
	}

	fmt.Println("An operator has the account unfrozen, and calls RetryNow.")
	services.unfreezeAccount()
	key := s.scope.Key(frozenOrder.ID)
	if err := s.orders.RetryNow(ctx, key); err != nil {
		return err
	}
	return printOutcome(s.orders.Wait(ctx, key))
}

// printOutcome prints the state of an order, or returns err if that describes none.
func printOutcome(purchase Purchase, err error) error {
	_, isFinal := errors.AsType[*idem.FinalError](err)
	switch {
	case err == nil:
		fmt.Printf("  -> bought: payment %s, parcel %s\n\n", purchase.Charge, purchase.Parcel)
	case isFinal, errors.Is(err, outbox.ErrNeedsAttention):
		fmt.Printf("  -> %v\n\n", err)
	default:
		return err
	}
	return nil
}

func newTeapotOrder(customer string) Order {
	return Order{
		ID:          idem.NewID(),
		Customer:    customer,
		Maker:       "pottery",
		Item:        "teapot",
		Price:       3000,
		MakersShare: 2000,
		PayBy:       time.Now().Add(15 * time.Minute),
	}
}
