package main

import (
	"context"
	"errors"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsmtp"
	"github.com/idem/idem/outbox"
)

const (
	// maxRetryDelay is short because a person is waiting for the run to end.
	maxRetryDelay = 5 * time.Second

	// shutdownTimeout exceeds the timeouts of a Sender, because canceling a send could leave its key in doubt.
	shutdownTimeout = time.Hour
)

var errUnlisted = idem.Final("unlisted", errors.New("the address has been removed from the list"))

// A mailing sends one message, with one operation of an outbox for each recipient.
type mailing struct {
	sender      *idemsmtp.Sender
	message     *message
	recipients  []recipient
	workerCount int
	rateLimit   float64
	retryDelay  time.Duration
	onAttempt   func(to recipient, err error) // called concurrently

	// open sets these fields.
	scope     *idem.Scope
	outbox    *outbox.Outbox[string, idemsmtp.Receipt] // the input is the normalized address
	byAddress map[string]recipient
}

// open binds db to the message, so that a different message is rejected before it is sent to anyone.
func (m *mailing) open(ctx context.Context, db *idem.DB) error {
	key := db.Scope("mailing", idem.Forever).Key("message")
	doNothing := func(context.Context) (bool, error) { return true, nil }
	_, err := idem.Do(ctx, key, m.message.fingerprint, doNothing, idem.Repeatable(idem.Forever))
	if errors.Is(err, idem.ErrMismatch) {
		return errors.New("this -db belongs to another message, or to this one before it was edited: " +
			"restore the message to resume, or use a new -db to send to the whole list")
	}
	if err != nil {
		return err
	}
	m.byAddress = map[string]recipient{}
	for _, to := range m.recipients {
		m.byAddress[normalizeAddress(to.address)] = to
	}
	m.scope = openMailScope(db)
	m.outbox, err = outbox.New(m.scope, outbox.Config[string, idemsmtp.Receipt]{
		Handler:         m.sendTo,
		Options:         func(address string) []idem.Option { return []idem.Option{idem.Note(address)} },
		Retry:           idem.RetryPolicy{InitialDelay: m.retryDelay, MaxDelay: maxRetryDelay},
		Workers:         m.workerCount,
		RateLimit:       m.rateLimit,
		ShutdownTimeout: shutdownTimeout,
	})
	return err
}

// sendTo is the handler of the outbox.
func (m *mailing) sendTo(ctx context.Context, address string) (idemsmtp.Receipt, error) {
	to, isListed := m.byAddress[address]
	if !isListed {
		return idemsmtp.Receipt{}, errUnlisted
	}
	msg := m.message.render(to, idem.Token(ctx))
	receipt, err := m.sender.Send(ctx, m.message.from.address, []string{to.address}, msg)
	m.onAttempt(to, err)
	if errors.Is(err, idemsmtp.ErrUndeliverable) {
		err = idem.Final("undeliverable", err)
	}
	return receipt, err
}

// enqueueUnsent enqueues the recipients that past shows as neither sent, in doubt nor enqueued.
func (m *mailing) enqueueUnsent(ctx context.Context, past history) error {
	return m.outbox.EnqueueAll(ctx, func(yield func(idem.Key, string) bool) {
		for _, to := range m.recipients {
			address := normalizeAddress(to.address)
			isNew := past[address].isUnsent() && !past[address].isEnqueued
			if isNew && !yield(past.buildNextKey(m.scope, address), address) {
				return
			}
		}
	})
}
