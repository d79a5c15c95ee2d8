// Package idemhttp makes HTTP requests safe to retry, in servers and in clients.
//
// For a server, [Middleware] implements the Idempotency-Key header of the IETF draft: a handler runs at
// most once for each key, and every retry receives the response of that run.
//
// For a client, [Send] sends a request inside [idem.Do], and distinguishes a request that no server
// processed from one whose outcome is unknown. [RetryAfter] passes a response's Retry-After header
// to [idem.Retry].
package idemhttp
