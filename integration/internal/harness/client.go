package harness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
)

// A Client is the application's code for a [Provider]: an fn and a lookup. It can be part of a [Program].
type Client struct {
	URL    string
	MinAge time.Duration // for idem.Reconcile
}

// Send requests the effect of operation, with the call's token as its reference.
func (c Client) Send(ctx context.Context, operation int) (Receipt, error) {
	url := fmt.Sprintf("%s/effects/%s/%d", c.URL, idem.Token(ctx), operation)
	return requestReceipt(ctx, http.MethodPost, url, http.StatusTooManyRequests)
}

// Find searches for the effect whose reference is the call's token.
func (c Client) Find(ctx context.Context) (Receipt, error) {
	return requestReceipt(ctx, http.MethodGet, c.URL+"/effects/"+idem.Token(ctx), http.StatusNotFound)
}

var httpClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}

// requestReceipt makes one request. A response with notDoneStatus means that there is no effect.
func requestReceipt(ctx context.Context, method, url string, notDoneStatus int) (receipt Receipt, err error) {
	request, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return receipt, err
	}
	response, err := httpClient.Do(request)
	if err != nil {
		return receipt, err
	}
	defer response.Body.Close()
	if response.StatusCode == notDoneStatus {
		return receipt, idemhttp.RetryAfter(response, idem.NotDone(errors.New(response.Status)))
	}
	err = json.NewDecoder(response.Body).Decode(&receipt)
	return receipt, err
}
