package main

import (
	"encoding/base32"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/google/uuid"
)

// A workload describes how a system is called.
type workload struct {
	mode         keyMode
	callers      int
	resultBytes  int // of JSON; zero means about 100
	requestBytes int // of JSON; zero means about 100
}

// A keyMode determines the key of each call.
type keyMode string

const (
	firstMode      keyMode = "first calls" // each call has a new key
	replayMode     keyMode = "replays"     // each call has a randomly chosen stored key
	duplicatesMode keyMode = "duplicates"  // each new key is used by callsPerDuplicateKey concurrent calls
	enqueueMode    keyMode = "enqueued"    // each call enqueues a new key, and there is one worker per caller
)

const callsPerDuplicateKey = 8

func (w workload) String() string {
	var text string
	switch {
	case w.mode == enqueueMode && w.callers == 1:
		text = "1 producer and worker"
	case w.mode == enqueueMode:
		text = fmt.Sprintf("%s producers and workers", formatCount(w.callers))
	case w.callers == 1:
		text = fmt.Sprintf("%s, 1 caller", w.mode)
	default:
		text = fmt.Sprintf("%s, %s callers", w.mode, formatCount(w.callers))
	}
	if w.resultBytes > 0 {
		text += ", " + formatSize(w.resultBytes) + " result"
	}
	if w.requestBytes > 0 {
		text += ", " + formatSize(w.requestBytes) + " fingerprint"
	}
	return text
}

type order struct {
	Customer string `json:"customer"`
	Currency string `json:"currency"`
	Items    []item `json:"items"`
}

type item struct {
	SKU      string `json:"sku"`
	Quantity int    `json:"quantity"`
	Cents    int64  `json:"cents"`
}

// newOrder returns an order with at least one item, whose JSON has about jsonBytes bytes.
func newOrder(jsonBytes int) order {
	const bytesPerItem = 50
	itemCount := max(1, jsonBytes/bytesPerItem-1)
	items := slices.Repeat([]item{{SKU: "SKU-0042-BLUE", Quantity: 2, Cents: 1999}}, itemCount)
	return order{Customer: "cus_9s6XKzkNRiz8i3", Currency: "EUR", Items: items}
}

type receipt struct {
	ID     string `json:"id"`
	Cents  int64  `json:"cents"`
	Status string `json:"status"`
	Detail string `json:"detail"`
}

// newReceipt returns a receipt whose JSON has about jsonBytes bytes, and at least 100. Its Detail is random,
// so that no store benefits from compression.
func newReceipt(jsonBytes int) receipt {
	const fixedBytes = 70
	detailLength := max(jsonBytes, 100) - fixedBytes
	randomBytes := make([]byte, detailLength*5/8) // base32 encodes 5 bytes as 8
	_, _ = rand.NewChaCha8([32]byte{}).Read(randomBytes)
	detail := base32.StdEncoding.EncodeToString(randomBytes)
	return receipt{ID: "ch_3MmlLrLkdIwHu7ix", Cents: 3998, Status: "paid", Detail: detail}
}

// generateKey returns the element at index of a fixed sequence of pseudorandom UUIDv4s.
func generateKey(index uint64) string {
	var id uuid.UUID
	source := rand.NewPCG(index, index)
	binary.BigEndian.PutUint64(id[:8], source.Uint64())
	binary.BigEndian.PutUint64(id[8:], source.Uint64())
	id[6] = id[6]&0x0f | 0x40 // version 4
	id[8] = id[8]&0x3f | 0x80 // the variant of RFC 9562
	return id.String()
}
