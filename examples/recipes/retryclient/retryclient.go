// Package retryclient is a recipe for the client of an API that supports
// Idempotency-Key: one key for each intent, and retries with go-retryablehttp.
package retryclient

import (
	"context"
	"net/http"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/idem/idem"
)

// An Intent is an operation that must happen once. Save it before the first attempt if
// retries must continue after a restart.
type Intent struct {
	Key  string
	URL  string
	JSON []byte
}

// NewIntent returns an Intent with a new key. Retries must not call it again.
func NewIntent(url string, body []byte) Intent {
	return Intent{Key: idem.NewID(), URL: url, JSON: body}
}

// NewClient returns a client that retries until it has a response that a retry cannot change.
func NewClient() *retryablehttp.Client {
	client := retryablehttp.NewClient()
	client.ErrorHandler = retryablehttp.PassthroughErrorHandler // return the last response
	client.CheckRetry = func(ctx context.Context, resp *http.Response, err error) (bool, error) {
		if err == nil {
			if resp.Header.Get("Idempotent-Replayed") == "true" {
				return false, nil // a stored response, even a 5xx, does not change
			}
			if advice := resp.Header.Get("Stripe-Should-Retry"); advice != "" {
				return advice == "true", nil
			}
		}
		return retryablehttp.DefaultRetryPolicy(ctx, resp, err)
	}
	return client
}

// Post sends the intent. After an error, call it again with the same Intent.
func Post(ctx context.Context, client *retryablehttp.Client, intent Intent) (*http.Response, error) {
	req, err := retryablehttp.NewRequestWithContext(ctx, http.MethodPost, intent.URL, intent.JSON)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Idempotency-Key", `"`+intent.Key+`"`)
	return client.Do(req)
}
