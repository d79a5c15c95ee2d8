// Package provider is a recipe for sending mail exactly once through an HTTP API. Check the statuses and
// the durations against your provider's documentation.
package provider

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
)

const (
	// repeatWindow is slightly less than the 24 hours for which the provider retains an idempotency key.
	repeatWindow = 23 * time.Hour

	// searchDelay is the longest time that a request can be in transit and then missing from the search.
	searchDelay = 2 * time.Minute
)

// retryPolicy is bounded, so that an error such as an invalid API key reaches the caller.
var retryPolicy = idem.RetryPolicy{MaxAttempts: 8}

// A Mail is a message to send.
type Mail struct {
	From    string `json:"from"`
	To      string `json:"to"`
	Subject string `json:"subject"`
	Text    string `json:"text"`
}

// A Client calls the provider.
type Client struct {
	HTTP   *http.Client
	URL    string
	APIKey string
}

// SendOnce sends mail once for key, and returns the provider's ID for it. It is for a provider that
// deduplicates requests by Idempotency-Key. It is safe to call again after any error.
func (c *Client) SendOnce(ctx context.Context, key idem.Key, mail Mail) (string, error) {
	return idem.Do(ctx, key, mail, func(ctx context.Context) (string, error) {
		return c.postMail(ctx, mail)
	}, idem.Retry(retryPolicy), idem.Repeatable(repeatWindow))
}

// SendOnceWithLookup is SendOnce for a provider that does not deduplicate, but can search by reference.
func (c *Client) SendOnceWithLookup(ctx context.Context, key idem.Key, mail Mail) (string, error) {
	return idem.Do(ctx, key, mail, func(ctx context.Context) (string, error) {
		return c.postMail(ctx, mail)
	}, idem.Retry(retryPolicy), idem.Reconcile(searchDelay, c.findMail))
}

func (c *Client) postMail(ctx context.Context, mail Mail) (string, error) {
	token := idem.Token(ctx) // unchanged for as long as an earlier attempt may have been processed
	body, err := json.Marshal(struct {
		Mail
		Reference string `json:"reference"`
	}{mail, token})
	if err != nil {
		return "", idem.NotDone(err)
	}
	req, err := c.newRequest(ctx, http.MethodPost, c.URL, bytes.NewReader(body))
	if err != nil {
		return "", idem.NotDone(err)
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Idempotency-Key", token)

	resp, err := idemhttp.Send(c.HTTP, req)
	if err != nil {
		return "", err // marked NotDone if the request was certainly not processed
	}
	defer resp.Body.Close()
	statusErr := fmt.Errorf("the provider responded with %s", resp.Status)
	switch resp.StatusCode {
	case http.StatusOK, http.StatusCreated, http.StatusAccepted:
		var sent struct{ ID string }
		err := json.NewDecoder(resp.Body).Decode(&sent)
		return sent.ID, err
	case http.StatusBadRequest, http.StatusUnprocessableEntity:
		return "", idem.Final("rejected", statusErr)
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusTooManyRequests:
		return "", idemhttp.RetryAfter(resp, idem.NotDone(statusErr))
	}
	return "", idemhttp.RetryAfter(resp, statusErr) // the mail may have been sent
}

// findMail returns the ID of the mail whose reference is the key's token. Its error is NotDone only if a
// successful search found no such mail.
func (c *Client) findMail(ctx context.Context) (string, error) {
	req, err := c.newRequest(ctx, http.MethodGet, c.URL+"?reference="+idem.Token(ctx), nil)
	if err != nil {
		return "", err
	}
	resp, err := idemhttp.Send(c.HTTP, req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return "", idemhttp.RetryAfter(resp, fmt.Errorf("the search responded with %s", resp.Status))
	}
	var matches []struct{ ID string }
	if err := json.NewDecoder(resp.Body).Decode(&matches); err != nil {
		return "", err
	}
	if len(matches) == 0 {
		return "", idem.NotDone(errors.New("the provider has no mail with this reference"))
	}
	return matches[0].ID, nil
}

func (c *Client) newRequest(ctx context.Context, method, url string, body io.Reader) (*http.Request, error) {
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer "+c.APIKey)
	return req, nil
}
