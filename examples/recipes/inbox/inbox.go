// Package inbox is a recipe for consuming a queue that delivers at least once, so that
// each message changes the application's bbolt file exactly once.
package inbox

import (
	"context"
	"errors"
	"fmt"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
)

const maxIDBytes = 255

// A Message is one delivery from the queue.
type Message struct {
	ID       string // set by the producer, and unchanged if it publishes again; not the broker's delivery tag
	Body     []byte
	Delivery int // the delivery count, starting at 1
}

// A Queue is the part of a broker's client that acknowledges or rejects a delivery.
type Queue interface {
	Ack(Message) error
	Requeue(Message) error // should redeliver after a delay
	DeadLetter(message Message, reason error) error
}

// A Consumer applies messages. It is safe for concurrent use.
type Consumer struct {
	Queue Queue

	// Inbox stores the message IDs. Its retention must exceed that of the queue and its dead-letter queue.
	Inbox *idem.Scope

	// Apply writes the message's changes to tx, and must have no other effect. It returns
	// idem.Final for a message that can never succeed.
	Apply func(tx *bolt.Tx, body []byte) error

	// MaxDeliveries is the delivery count at which any other error from Apply dead-letters the message.
	MaxDeliveries int
}

// Handle applies message, and then acknowledges, requeues or dead-letters it. An error means that
// the store or the queue failed: stop consuming, and let the broker redeliver the message.
func (c *Consumer) Handle(ctx context.Context, message Message) error {
	if message.ID == "" || len(message.ID) > maxIDBytes {
		reason := fmt.Errorf("inbox: message ID has %d bytes; expected 1 to %d", len(message.ID), maxIDBytes)
		return c.Queue.DeadLetter(message, reason)
	}
	key := c.Inbox.Key(message.ID)
	var applyErr error
	_, err := idem.DoTx(ctx, key, message.Body, func(_ context.Context, tx *bolt.Tx) (struct{}, error) {
		applyErr = c.applyWithRecover(tx, message.Body)
		return struct{}{}, applyErr
	})
	_, isFinal := errors.AsType[*idem.FinalError](err)
	switch {
	case err == nil: // committed by this delivery or an earlier one
		return c.Queue.Ack(message)
	case applyErr != nil && errors.Is(err, idem.ErrNotDone): // rolled back, and the key is released
		if message.Delivery < c.MaxDeliveries {
			return c.Queue.Requeue(message)
		}
		return c.Queue.DeadLetter(message, err)
	case isFinal, errors.Is(err, idem.ErrMismatch): // a redelivery would fail in the same way
		return c.Queue.DeadLetter(message, err)
	}
	return err
}

// applyWithRecover converts a panic in Apply to an error, so that one message cannot crash every consumer.
func (c *Consumer) applyWithRecover(tx *bolt.Tx, body []byte) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("inbox: Apply panicked: %v", value)
		}
	}()
	return c.Apply(tx, body)
}
