package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/textproto"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/idemsmtp"
)

const smtpMailboxUnavailable = 550

var errTransferDeclined = errors.New("the bank declined the transfer")

var httpClient = &http.Client{Timeout: 30 * time.Second}

// A Transfer moves money between two accounts.
type Transfer struct {
	From, To string
	Cents    int
}

// A client calls the external services. Each method has at most one effect.
type client struct{ BankURL, CourierURL, MailLogURL, SMTPAddr string }

// postTransfer returns the ID of the transfer. The bank executes it once for each idempotencyKey.
func (c client) postTransfer(ctx context.Context, idempotencyKey string, transfer Transfer) (string, error) {
	return postJSON(ctx, c.BankURL+"/transfers", http.Header{"Idempotency-Key": {idempotencyKey}}, transfer)
}

// postParcel returns the ID of a new parcel. The courier stores reference, but does not deduplicate by it.
func (c client) postParcel(ctx context.Context, reference, recipient string) (string, error) {
	return postJSON(ctx, c.CourierURL+"/parcels", http.Header{"Reference": {reference}}, recipient)
}

// findParcel returns the ID of the parcel that was booked with reference, or a NotDone error if there is none.
func (c client) findParcel(ctx context.Context, reference string) (string, error) {
	return lookUpID(ctx, c.CourierURL+"/parcels/"+reference)
}

func (c client) mailReceipt(ctx context.Context, messageID, recipient string, purchase Purchase) error {
	msg := fmt.Appendf(nil, "From: shop@example.com\nTo: %s\nMessage-ID: <%s@example.com>\nSubject: Your receipt\n\n"+
		"Payment %s, parcel %s.\n", recipient, messageID, purchase.Charge, purchase.Parcel)
	sender := idemsmtp.Sender{Addr: c.SMTPAddr}
	_, err := sender.Send(ctx, "shop@example.com", []string{recipient}, msg)
	if reply, ok := errors.AsType[*textproto.Error](err); ok && reply.Code == smtpMailboxUnavailable {
		return errReceiptRejected
	}
	return err
}

// findMessage returns nil if the mail log contains messageID, and a NotDone error if it does not.
func (c client) findMessage(ctx context.Context, messageID string) error {
	_, err := lookUpID(ctx, c.MailLogURL+"/messages/"+messageID)
	return err
}

// postJSON sends body to url, and returns the ID in the response.
func postJSON(ctx context.Context, url string, header http.Header, body any) (string, error) {
	data, err := json.Marshal(body)
	if err != nil {
		return "", idem.NotDone(err)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(data))
	if err != nil {
		return "", idem.NotDone(err)
	}
	request.Header = header
	response, err := idemhttp.Send(httpClient, request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusPaymentRequired: // from the bank
		return "", errTransferDeclined
	case http.StatusUnprocessableEntity: // from the courier
		return "", errUndeliverable
	}
	return decodeID(response)
}

// lookUpID returns the ID of the resource at url. Its error is NotDone only if the server responds with 404.
func lookUpID(ctx context.Context, url string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	response, err := httpClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound {
		return "", idem.NotDone(fmt.Errorf("%s was not found", url))
	}
	return decodeID(response)
}

func decodeID(response *http.Response) (string, error) {
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s responded with %s", response.Request.URL, response.Status)
	}
	var id string
	err := json.NewDecoder(response.Body).Decode(&id)
	return id, err
}
