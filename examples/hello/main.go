// Hello sends one welcome message, no matter how many times the program runs.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/idem/idem"
)

func main() {
	db, err := idem.Open("idem.db")
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()

	key := db.Scope("welcome", idem.Forever).Key("user-42")
	to := "ada@example.com"
	receipt, err := idem.Do(context.Background(), key, to, func(context.Context) (string, error) {
		fmt.Println("sending") // only on the first run
		return "sent to " + to, nil
	})
	fmt.Println(receipt, err)
}
