package main

import (
	"strconv"

	bolt "go.etcd.io/bbolt"
)

const stockBucket = "stock"

// readStock returns the number of units of item that are in stock.
func readStock(tx *bolt.Tx, item string) (int, error) {
	counts := tx.Bucket([]byte(stockBucket))
	if counts == nil {
		return 0, nil
	}
	stored := counts.Get([]byte(item))
	if stored == nil {
		return 0, nil
	}
	return strconv.Atoi(string(stored))
}

func writeStock(tx *bolt.Tx, item string, count int) error {
	counts, err := tx.CreateBucketIfNotExists([]byte(stockBucket))
	if err != nil {
		return err
	}
	return counts.Put([]byte(item), []byte(strconv.Itoa(count)))
}
