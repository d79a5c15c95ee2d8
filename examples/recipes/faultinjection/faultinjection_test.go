// Package faultinjection_test shows how an application tests its handling of keys in doubt.
//
// It uses only the standard library and idemtest, so that it can be copied into any project.
package faultinjection_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemtest"
)

// A shop is the application under test.
type shop struct {
	charges      *idem.Scope
	chargedCents int
}

// payOrder charges the customer, and returns the status to display.
func (s *shop) payOrder(ctx context.Context, orderID string, cents int) string {
	_, err := idem.Do(ctx, s.charges.Key(orderID), cents, func(context.Context) (int, error) {
		s.chargedCents += cents
		return cents, nil
	})
	switch {
	case err == nil, errors.Is(err, idem.ErrNotSaved):
		return "paid"
	case errors.Is(err, idem.ErrInDoubt):
		return "under review"
	}
	return "try again"
}

func TestPayOrderAfterCrashDoesNotChargeAgain(t *testing.T) {
	db := idemtest.New(t)
	s := &shop{charges: db.Scope("charge", idem.Forever)}
	idemtest.PutInDoubt(t, s.charges.Key("order-7"), 4900)

	status := s.payOrder(t.Context(), "order-7", 4900)
	if status != "under review" || s.chargedCents != 0 {
		t.Errorf("got %q and %d cents, expected a review and no charge", status, s.chargedCents)
	}
}

func TestPayOrderChargesOnceWhenSaveFails(t *testing.T) {
	db := idemtest.New(t)
	s := &shop{charges: db.Scope("charge", idem.Forever)}
	idemtest.FailNextSave(t, db)

	firstStatus := s.payOrder(t.Context(), "order-7", 4900)
	retryStatus := s.payOrder(t.Context(), "order-7", 4900)
	if firstStatus != "paid" || retryStatus != "under review" {
		t.Errorf(`got %q and then %q, expected "paid" and then "under review"`, firstStatus, retryStatus)
	}
	if s.chargedCents != 4900 {
		t.Errorf("charged %d cents, expected 4900", s.chargedCents)
	}
}

// A courier is a provider that does not deduplicate requests, but can search for one by its reference.
type courier struct{ references []string }

func (c *courier) bookParcel(ctx context.Context) (parcelIndex int, err error) {
	c.references = append(c.references, idem.Token(ctx))
	return len(c.references) - 1, nil
}

func (c *courier) findParcel(ctx context.Context) (parcelIndex int, err error) {
	parcelIndex = slices.Index(c.references, idem.Token(ctx))
	if parcelIndex < 0 {
		return 0, idem.NotDone(errors.New("no parcel has this reference"))
	}
	return parcelIndex, nil
}

func TestFindParcelPreventsSecondBookingAfterLostResponse(t *testing.T) {
	key := idemtest.New(t).Scope("parcel", idem.Forever).Key("order-7")
	c := &courier{references: []string{"another order"}}

	parcelIndex, err := idem.Do(t.Context(), key, nil, idemtest.LoseResponse(c.bookParcel),
		idem.Reconcile(time.Millisecond, c.findParcel), idem.Retry(idem.RetryPolicy{InitialDelay: time.Millisecond}))
	if err != nil || parcelIndex != 1 || len(c.references) != 2 {
		t.Errorf("got parcel %d of %d and error %v, expected parcel 1 of 2", parcelIndex, len(c.references), err)
	}
}
