package main

import (
	"context"
	"errors"
	"fmt"
	"net/mail"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
	"github.com/idem/idem/outbox"
)

const (
	orderRetention = 90 * 24 * time.Hour

	// bankRepeatWindow is shorter than the 24 hours for which the bank deduplicates transfers by token.
	bankRepeatWindow = 23 * time.Hour
)

var (
	errDeclined = idem.Final("declined", errors.New("the payment was declined"))
	errExpired  = idem.Final("expired", errors.New("the payment deadline has passed"))
	errSoldOut  = idem.Final("sold_out", errors.New("sold out"))

	errUndeliverable   = idem.Final("undeliverable", errors.New("the courier rejected the address"))
	errReceiptRejected = idem.Final("receipt_rejected", errors.New("the mail server rejected the receipt"))
)

// An Order is the customer's request. Its ID is generated when the cart is created, so that
// every click on "Buy" sends the same ID.
type Order struct {
	ID, Customer, Maker, Item string
	Price, MakersShare        int       // in cents
	PayBy                     time.Time // the deadline for starting the charge
}

// A Purchase is the result of an Order: the IDs of the charge and of the parcel.
type Purchase struct{ Charge, Parcel string }

type shop struct {
	scope  *idem.Scope
	orders *outbox.Outbox[Order, Purchase]
	client client

	// lookupMinAge must exceed the time that a request can be in transit plus the lag of the
	// provider's search. Only after that does "not found" prove that the request had no effect.
	lookupMinAge time.Duration
}

// newShop returns a shop, whose orders are processed while s.orders.Run or s.orders.Drain is running.
func newShop(db *idem.DB, client client, retryPolicy idem.RetryPolicy, lookupMinAge time.Duration) (*shop, error) {
	s := &shop{scope: db.Scope("orders", orderRetention), client: client, lookupMinAge: lookupMinAge}
	var err error
	s.orders, err = outbox.New(s.scope, outbox.Config[Order, Purchase]{Flow: s.processOrder, Retry: retryPolicy})
	return s, err
}

// checkout stores order and waits for its outcome. Once it is stored, the order is completed or
// refunded even if ctx ends, the process crashes, or the client never calls again.
func (s *shop) checkout(ctx context.Context, order Order) (Purchase, error) {
	if address, err := mail.ParseAddress(order.Customer); err != nil || address.Address != order.Customer {
		return Purchase{}, errors.New("order.Customer is not a mail address such as ada@example.com")
	}
	key := s.scope.Key(order.ID)
	if err := s.orders.Enqueue(ctx, key, order); err != nil {
		return Purchase{}, err
	}
	return s.orders.Wait(ctx, key)
}

// processOrder is the body of the flow. Each attempt runs only the steps that have no outcome yet.
func (s *shop) processOrder(ctx context.Context, steps *idem.Steps, order Order) (Purchase, error) {
	charge, err := s.chargeCustomer(ctx, steps.Key("charge"), order)
	if err != nil {
		return Purchase{}, err
	}
	payout := Transfer{From: "shop", To: order.Maker, Cents: order.MakersShare}
	if err := s.transferFunds(ctx, steps.Key("maker"), payout); err != nil {
		return Purchase{}, err
	}

	err = changeStock(ctx, steps.Key("stock"), order.Item, -1)
	if errors.Is(err, errSoldOut) { // a stored outcome, so every retry takes this branch too
		return Purchase{}, s.refundOrder(ctx, steps, order, errSoldOut)
	}
	if err != nil {
		return Purchase{}, err
	}

	parcel, err := s.bookParcel(ctx, steps.Key("courier"), order.Customer)
	if errors.Is(err, errUndeliverable) {
		if err := changeStock(ctx, steps.Key("restock"), order.Item, +1); err != nil {
			return Purchase{}, err
		}
		return Purchase{}, s.refundOrder(ctx, steps, order, errUndeliverable)
	}
	if err != nil {
		return Purchase{}, err
	}

	purchase := Purchase{Charge: charge, Parcel: parcel}
	err = s.sendReceipt(ctx, steps.Key("receipt"), order.Customer, purchase)
	if errors.Is(err, errReceiptRejected) { // the order is paid and shipped, so it must not fail
		return purchase, nil
	}
	return purchase, err
}

// chargeCustomer is a step that may run again after an unknown outcome, because the bank deduplicates by token.
func (s *shop) chargeCustomer(ctx context.Context, key idem.Key, order Order) (string, error) {
	transfer := Transfer{From: order.Customer, To: "shop", Cents: order.Price}
	return idem.Do(ctx, key, transfer, func(ctx context.Context) (string, error) {
		// On a rerun, an earlier attempt may have charged the customer, and only the bank can tell.
		// Returning errExpired would then end the order without a delivery or a refund.
		if time.Now().After(order.PayBy) && !idem.IsRerun(ctx) {
			return "", errExpired
		}
		id, err := s.client.postTransfer(ctx, idem.Token(ctx), transfer)
		if errors.Is(err, errTransferDeclined) { // the bank's response covers every attempt with this token
			return "", errDeclined
		}
		return id, err
	}, idem.Repeatable(bankRepeatWindow), idem.Note("a retry sends the bank the same token"))
}

// transferFunds is a step that moves money after the customer has been charged. It never returns a
// Final error, which would end the order without a refund.
func (s *shop) transferFunds(ctx context.Context, key idem.Key, transfer Transfer) error {
	_, err := idem.Do(ctx, key, transfer, func(ctx context.Context) (string, error) {
		id, err := s.client.postTransfer(ctx, idem.Token(ctx), transfer)
		if errors.Is(err, errTransferDeclined) {
			// The outbox makes no further attempt until RetryNow is called.
			return "", idem.NotDone(fmt.Errorf("%w: %w", err, outbox.ErrNeedsAttention))
		}
		return id, err
	}, idem.Repeatable(bankRepeatWindow), idem.Note("a retry sends the bank the same token"))
	return err
}

// refundOrder reverses both payments, and then returns finalErr to end the flow.
// A flow rolls nothing back automatically, so each reversal is a step of its own.
func (s *shop) refundOrder(ctx context.Context, steps *idem.Steps, order Order, finalErr error) error {
	refund := Transfer{From: "shop", To: order.Customer, Cents: order.Price}
	if err := s.transferFunds(ctx, steps.Key("refund"), refund); err != nil {
		return err
	}
	reclaim := Transfer{From: order.Maker, To: "shop", Cents: order.MakersShare}
	if err := s.transferFunds(ctx, steps.Key("reclaim"), reclaim); err != nil {
		return err
	}
	return finalErr
}

// changeStock is a step that adds change to the stock of item in the same transaction that stores its outcome.
func changeStock(ctx context.Context, key idem.Key, item string, change int) error {
	_, err := idem.DoTx(ctx, key, item, func(_ context.Context, tx *bolt.Tx) (int, error) {
		count, err := readStock(tx, item)
		if err != nil {
			return 0, err
		}
		if count+change < 0 {
			return 0, errSoldOut
		}
		return count + change, writeStock(tx, item, count+change)
	})
	return err
}

// bookParcel is a step for a provider that does not deduplicate requests, but can search for one.
func (s *shop) bookParcel(ctx context.Context, key idem.Key, customer string) (string, error) {
	book := func(ctx context.Context) (string, error) {
		return s.client.postParcel(ctx, idem.Token(ctx), customer)
	}
	lookup := func(ctx context.Context) (string, error) {
		return s.client.findParcel(ctx, idem.Token(ctx)) // NotDone if the courier has no such parcel
	}
	return idem.Do(ctx, key, customer, book,
		idem.Reconcile(s.lookupMinAge, lookup), idem.Note("ask the courier about the token"))
}

// sendReceipt is a step that puts its token in the Message-ID, so that the mail log can be searched for it.
func (s *shop) sendReceipt(ctx context.Context, key idem.Key, customer string, purchase Purchase) error {
	send := func(ctx context.Context) (struct{}, error) {
		return struct{}{}, s.client.mailReceipt(ctx, idem.Token(ctx), customer, purchase)
	}
	lookup := func(ctx context.Context) (struct{}, error) {
		return struct{}{}, s.client.findMessage(ctx, idem.Token(ctx))
	}
	_, err := idem.Do(ctx, key, customer, send,
		idem.Reconcile(s.lookupMinAge, lookup), idem.Note("look for the token in the mail log"))
	return err
}
