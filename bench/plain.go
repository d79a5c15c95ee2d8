package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
)

// The plain systems are what an application would implement by hand. They store the request's hash and a
// JSON result under the key. They have no expiry and no checksums, a duplicate does not wait, and on bbolt
// they can return a result from a commit that is not yet durable.

var (
	errMismatch = errors.New("the key was used with a different request")
	errClaimed  = errors.New("the key is claimed and has no result")
)

func hashRequest(request order) []byte {
	encoded, _ := json.Marshal(request) // an order is always encodable
	hash := sha256.Sum256(encoded)
	return hash[:]
}

// decodeStoredResult returns the result for a request with requestHash whose key is already stored.
func decodeStoredResult(requestHash, storedHash, storedResult []byte) (receipt, error) {
	switch {
	case !bytes.Equal(requestHash, storedHash):
		return receipt{}, errMismatch
	case len(storedResult) == 0:
		return receipt{}, errClaimed
	}
	var decoded receipt
	err := json.Unmarshal(storedResult, &decoded)
	return decoded, err
}
