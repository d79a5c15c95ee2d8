package idem_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/idem/idem"
)

func ExampleDo() {
	ctx := context.Background()
	db := idem.New(idem.NewMemoryStore())
	defer db.Close()

	type Charge struct {
		Card  string
		Cents int
	}
	type Receipt struct{ ID string }
	charges := db.Scope("charge", 30*24*time.Hour)

	for _, charge := range []Charge{{"visa", 100}, {"visa", 100}, {"visa", 900}} {
		var info idem.Info
		receipt, err := idem.Do(ctx, charges.Key("tenant-7", "order-1"), charge,
			func(context.Context) (Receipt, error) {
				return Receipt{ID: "ch_1"}, nil
			}, idem.Report(&info))
		fmt.Println(receipt, info.Replayed, errors.Is(err, idem.ErrMismatch))
	}
	// Output:
	// {ch_1} false false
	// {ch_1} true false
	// {} false true
}

func ExampleOpen() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)

	for run := range 2 { // as if the program were started twice
		db, err := idem.Open(filepath.Join(dir, "idem.db"))
		if err != nil {
			panic(err)
		}
		fmt.Println(idem.Do(context.Background(), db.Scope("setup", idem.Forever).Key("v1"), nil,
			func(context.Context) (string, error) { return fmt.Sprint("done in run ", run), nil }))
		if err := db.Close(); err != nil {
			log.Print(err)
		}
	}
	// Output:
	// done in run 0 <nil>
	// done in run 0 <nil>
}

func ExampleFinal() {
	ctx := context.Background()
	charges := idem.New(idem.NewMemoryStore()).Scope("charge", 24*time.Hour)

	errDeclined := idem.Final("declined", errors.New("card declined"))
	for _, status := range []int{429, 402, 200} {
		_, err := idem.Do(ctx, charges.Key("order-1"), nil, func(context.Context) (string, error) {
			switch status {
			case 200:
				return "paid", nil
			case 402:
				return "", errDeclined // the outcome, now and for every retry
			case 429:
				return "", idem.NotDone(errors.New("rate limited")) // nothing happened
			}
			return "", fmt.Errorf("status %d", status) // unknown, so in doubt
		})
		fmt.Println(errors.Is(err, idem.ErrNotDone), errors.Is(err, errDeclined))
	}
	// Output:
	// true false
	// false true
	// false true
}

func ExampleResolve() {
	ctx := context.Background()
	mail := idem.New(idem.NewMemoryStore()).Scope("mail", idem.Forever)
	delivered := make(map[string]bool) // the mail server's log, by Message-ID
	send := func(ctx context.Context) (string, error) {
		delivered[idem.Token(ctx)] = true
		return "", errors.New("connection reset")
	}
	_, err := idem.Do(ctx, mail.Key("42"), nil, send)
	fmt.Println(errors.Is(err, idem.ErrInDoubt))

	const minAge = 10 * time.Minute // longer than a delivery can take to appear in the log
	for rec, err := range mail.List(ctx, idem.InDoubt) {
		// Evaluate the age before the search. AttemptEnded is zero after a crash, when the age is unknown.
		isOldEnough := !rec.AttemptEnded.IsZero() && time.Since(rec.AttemptEnded) > minAge
		switch {
		case err != nil:
		case delivered[rec.Token]:
			err = idem.Resolve(ctx, rec, "found in the log", nil)
		case isOldEnough:
			err = idem.Resolve(ctx, rec, "", idem.NotDone(errors.New("not in the log")))
		}
		if err != nil {
			log.Print(err)
		}
	}

	fmt.Println(idem.Do(ctx, mail.Key("42"), nil, send))
	// Output:
	// true
	// found in the log <nil>
}

func ExampleRetry() {
	ctx := context.Background()
	key := idem.New(idem.NewMemoryStore()).Scope("mail", idem.Forever).Key("42")
	statuses := []int{429, 200}
	post := func() (status int) {
		status, statuses = statuses[0], statuses[1:]
		return status
	}

	receipt, err := idem.Do(ctx, key, nil, func(context.Context) (string, error) {
		if post() == 429 {
			return "", idem.RetryAfter(20*time.Millisecond, idem.NotDone(errors.New("rate limited")))
		}
		return "sent", nil
	}, idem.Retry(idem.RetryPolicy{MaxAttempts: 5, InitialDelay: 10 * time.Millisecond}))
	fmt.Println(receipt, err)
	// Output: sent <nil>
}

func ExampleReconcile() {
	ctx := context.Background()
	key := idem.New(idem.NewMemoryStore()).Scope("mail", idem.Forever).Key("42")
	receipts := make(map[string]string) // the provider's records, by reference
	sendWithReference := func(reference string) (string, error) {
		receipts[reference] = fmt.Sprint("receipt ", len(receipts)+1)
		return "", errors.New("timeout") // the mail is sent, but the response is lost
	}

	send := func(ctx context.Context) (string, error) {
		return sendWithReference(idem.Token(ctx))
	}
	lookup := func(ctx context.Context) (string, error) {
		receipt, found := receipts[idem.Token(ctx)]
		if !found {
			return "", idem.NotDone(errors.New("no mail has this reference"))
		}
		return receipt, nil
	}
	receipt, err := idem.Do(ctx, key, "ada@example.com", send,
		idem.Retry(idem.RetryPolicy{}), idem.Reconcile(time.Minute, lookup))
	fmt.Println(receipt, err)
	// Output: receipt 1 <nil>
}

func ExampleRepeatable() {
	ctx := context.Background()
	db := idem.New(idem.NewMemoryStore())
	charged := make(map[string]bool) // the provider, which deduplicates for a day
	provider := func(idempotencyKey string) (int, error) {
		if !charged[idempotencyKey] {
			charged[idempotencyKey] = true
			return 0, errors.New("timeout")
		}
		return len(charged), nil
	}

	charges := db.Scope("charge", 30*24*time.Hour, idem.Repeatable(23*time.Hour))
	for range 2 {
		n, err := idem.Do(ctx, charges.Key("order-1"), nil, func(ctx context.Context) (int, error) {
			return provider(idem.Token(ctx))
		})
		fmt.Println(n, errors.Is(err, idem.ErrInDoubt))
	}
	// Output:
	// 0 true
	// 1 false
}

func ExampleDoTx() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	file, err := bolt.Open(filepath.Join(dir, "shop.db"), 0o600, nil)
	if err != nil {
		panic(err)
	}
	defer file.Close()
	store, err := idem.NewBoltStore(file)
	if err != nil {
		panic(err)
	}
	db := idem.New(store)
	defer db.Close()

	invoices := db.Scope("invoice", idem.Forever)
	for _, order := range []string{"a", "a", "b"} {
		fmt.Println(idem.DoTx(context.Background(), invoices.Key(order), nil,
			func(_ context.Context, tx *bolt.Tx) (uint64, error) {
				numbers, err := tx.CreateBucketIfNotExists([]byte("invoices"))
				if err != nil {
					return 0, err
				}
				return numbers.NextSequence()
			}))
	}
	// Output:
	// 1 <nil>
	// 1 <nil>
	// 2 <nil>
}

func ExampleFlow() {
	orders := idem.New(idem.NewMemoryStore()).Scope("order", 30*24*time.Hour)
	for _, courierIsUp := range []bool{false, true} {
		label, err := idem.Flow(context.Background(), orders.Key("1"), "one lamp",
			func(ctx context.Context, steps *idem.Steps) (string, error) {
				charge, err := idem.Do(ctx, steps.Key("charge"), 100, func(context.Context) (string, error) {
					fmt.Println("charging")
					return "ch_1", nil
				})
				if err != nil {
					return "", err
				}
				return idem.Do(ctx, steps.Key("ship"), charge, func(context.Context) (string, error) {
					if !courierIsUp {
						return "", idem.NotDone(errors.New("connection refused"))
					}
					return "label for " + charge, nil
				})
			})
		fmt.Printf("%q %v\n", label, err == nil)
	}
	// Output:
	// charging
	// "" false
	// "label for ch_1" true
}

func ExampleKey_Lookup() {
	ctx := context.Background()
	key := idem.New(idem.NewMemoryStore()).Scope("mail", time.Hour).Key("tenant 7", "a/b")
	_, _ = idem.Do(ctx, key, nil, func(context.Context) (int, error) {
		return 0, errors.New("connection reset")
	}, idem.Note("the May invoice"))

	rec, err := key.Lookup(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%v is %v: %s (%s)\n", rec.Key, rec.State, rec.Note, rec.LastError)
	// Output: mail/tenant%207/a%2Fb is in doubt: the May invoice (connection reset)
}
