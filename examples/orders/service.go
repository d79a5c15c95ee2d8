package main

import (
	"context"
	"errors"
	"fmt"
	"mime/quotedprintable"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsmtp"
	"github.com/idem/idem/outbox"
)

const (
	senderAddress = "shop@example.com"
	retention     = 30 * 24 * time.Hour

	// The statements run in one transaction, whose lock lets several instances start at once.
	schema = `SELECT pg_advisory_xact_lock(hashtext('orders schema'));
		CREATE TABLE IF NOT EXISTS orders (id bigserial PRIMARY KEY, email text NOT NULL, item text NOT NULL)`
)

type orderRequest struct {
	Email string `json:"email"`
	Item  string `json:"item"`
}

type order struct {
	ID    int64  `json:"id"`
	Email string `json:"email"`
	Item  string `json:"item"`
}

type service struct {
	orderScope, mailScope *idem.Scope
	confirmations         *outbox.Outbox[order, idemsmtp.Receipt]
	sender                *idemsmtp.Sender
}

func newService(db *idem.DB, sender *idemsmtp.Sender) (_ *service, err error) {
	s := &service{
		orderScope: db.Scope("orders", retention),
		mailScope:  db.Scope("confirmations", retention),
		sender:     sender,
	}
	s.confirmations, err = outbox.New(s.mailScope, outbox.Config[order, idemsmtp.Receipt]{Handler: s.sendConfirmation})
	return s, err
}

// createOrder commits the order, its confirmation and the record of idempotencyKey together, or none of them.
func (s *service) createOrder(ctx context.Context, idempotencyKey string, request orderRequest) (order, error) {
	// Keys belong to one customer. A service with authentication would use the customer's ID.
	key := s.orderScope.Key(request.Email, idempotencyKey)
	return idem.DoTx(ctx, key, request, func(ctx context.Context, tx pgx.Tx) (order, error) {
		created := order{Email: request.Email, Item: request.Item}
		const insert = `INSERT INTO orders (email, item) VALUES ($1, $2) RETURNING id`
		if err := tx.QueryRow(ctx, insert, created.Email, created.Item).Scan(&created.ID); err != nil {
			return order{}, err
		}
		mailKey := s.mailScope.Key(strconv.FormatInt(created.ID, 10))
		return created, s.confirmations.EnqueueTx(ctx, tx, mailKey, created)
	})
}

func (s *service) sendConfirmation(ctx context.Context, confirmed order) (idemsmtp.Receipt, error) {
	receipt, err := s.sender.Send(ctx, senderAddress, []string{confirmed.Email}, formatConfirmation(confirmed))
	if errors.Is(err, idemsmtp.ErrUndeliverable) {
		err = idem.Final("undeliverable", err)
	}
	return receipt, err
}

func formatConfirmation(confirmed order) []byte {
	var message strings.Builder
	fmt.Fprintf(&message, "From: %s\r\nTo: %s\r\nDate: %s\r\nSubject: Order %d\r\n",
		senderAddress, confirmed.Email, time.Now().Format(time.RFC1123Z), confirmed.ID)
	message.WriteString("MIME-Version: 1.0\r\nContent-Type: text/plain; charset=utf-8\r\n" +
		"Content-Transfer-Encoding: quoted-printable\r\n\r\n")
	body := quotedprintable.NewWriter(&message)
	fmt.Fprintf(body, "Thank you for your order: %s\n", confirmed.Item)
	_ = body.Close() // writing to a strings.Builder cannot fail
	return []byte(message.String())
}
