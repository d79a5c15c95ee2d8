package idemhttp

import (
	"errors"
	"fmt"
	"net/http"
	"time"
)

const (
	defaultHeader       = "Idempotency-Key"
	defaultMaxWait      = 10 * time.Second
	defaultMaxBodyBytes = 10 << 20
	maxStoredBodyBytes  = 63 << 20 // idem's limit on a result, minus 1 MiB for the header

	minFinalStatus = 200
	maxFinalStatus = 599
)

// An Option changes a default of [Middleware].
type Option func(*config)

type config struct {
	header           string
	optionalKey      bool
	maxWait          time.Duration
	maxRequestBytes  int64
	maxResponseBytes int64
	notDoneStatuses  []int
	writeProblem     func(http.ResponseWriter, *http.Request, Problem)
}

func (c *config) validate() error {
	switch {
	case c.writeProblem == nil:
		return errors.New("the function passed to ErrorWriter is nil")
	case c.maxRequestBytes < 0:
		return fmt.Errorf("MaxRequestBytes is %d; expected 0 to math.MaxInt64", c.maxRequestBytes)
	case c.maxResponseBytes < 0:
		return fmt.Errorf("MaxResponseBytes is %d; expected 0 to math.MaxInt64", c.maxResponseBytes)
	case !headerNamePattern.MatchString(c.header):
		return fmt.Errorf("the Header option is %q; expected a valid header name", c.header)
	}
	for _, status := range c.notDoneStatuses {
		if status < minFinalStatus || status > maxFinalStatus {
			return fmt.Errorf("NotDoneStatus has code %d; expected %d to %d", status, minFinalStatus, maxFinalStatus)
		}
	}
	return nil
}

// OptionalKey passes a POST or PATCH that has no key to the handler, without idempotency. By default
// such a request is rejected with 400.
func OptionalKey() Option {
	return func(c *config) { c.optionalKey = true }
}

// Header sets the name of the request header that holds the key. The default is Idempotency-Key.
func Header(name string) Option {
	return func(c *config) { c.header = http.CanonicalHeaderKey(name) }
}

// MaxWait sets how long a duplicate waits for the running request's response before it receives 409.
// Zero does not wait. The default is the scope's [idem.MaxWait], or else 10 seconds.
func MaxWait(d time.Duration) Option {
	return func(c *config) { c.maxWait = max(d, 0) }
}

// MaxRequestBytes sets the maximum size of a request body, which is held in memory. A larger body is
// rejected with 413. The default is 10 MiB.
func MaxRequestBytes(n int64) Option {
	return func(c *config) { c.maxRequestBytes = n }
}

// MaxResponseBytes sets the maximum size of a stored response body. A larger body is sent once, and
// retries receive a response-too-large problem. The default is 10 MiB, and n is capped at 63 MiB.
func MaxResponseBytes(n int64) Option {
	return func(c *config) { c.maxResponseBytes = min(n, maxStoredBodyBytes) }
}

// NotDoneStatus declares that the handler responds with one of codes only if it has had no effect. Such
// a response is sent but not stored, and the key is released, as if the handler had called [NotDone].
// By default every status is stored. The codes of several NotDoneStatus options are combined.
func NotDoneStatus(codes ...int) Option {
	return func(c *config) { c.notDoneStatuses = append(c.notDoneStatuses, codes...) }
}

// ErrorWriter replaces the function that sends the middleware's own errors, for an API that has its own
// error format. write should respond with the Problem's Status. The Stripe-Should-Retry header, and
// Retry-After where it applies, are already set.
func ErrorWriter(write func(http.ResponseWriter, *http.Request, Problem)) Option {
	return func(c *config) { c.writeProblem = write }
}
