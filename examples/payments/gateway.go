package main

import (
	"errors"
	"sync"

	"github.com/idem/idem"
)

var errDeclined = idem.Final("declined", errors.New("the card was declined"))

// A gateway simulates a card processor that accepts an idempotency key. It declines the
// card "declined", and loses its first response for the card "flaky".
type gateway struct {
	charges sync.Map // idempotency key to charge ID
}

func (g *gateway) chargeCard(key, card string) (string, error) {
	if card == "declined" {
		return "", errDeclined
	}
	id, isDuplicate := g.charges.LoadOrStore(key, "ch_"+idem.NewID())
	if card == "flaky" && !isDuplicate {
		return "", errors.New("the gateway's response was lost")
	}
	return id.(string), nil
}
