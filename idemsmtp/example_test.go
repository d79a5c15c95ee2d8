package idemsmtp_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsmtp"
)

func ExampleSender_Send() {
	addr, stop := idemsmtp.StartServer()
	defer stop()
	ctx := context.Background()
	db := idem.New(idem.NewMemoryStore())
	defer db.Close()

	sender := &idemsmtp.Sender{Addr: addr}
	welcome := db.Scope("welcome-email", idem.Forever)
	userID := "42"
	email := "ada@example.com"

	for range 2 {
		receipt, err := idem.Do(ctx, welcome.Key(userID), email,
			func(ctx context.Context) (idemsmtp.Receipt, error) {
				fmt.Println("sending")
				msg := fmt.Appendf(nil, "From: shop@example.com\nTo: %s\n"+
					"Message-ID: <%s@example.com>\nSubject: Welcome\n\nHello.\n",
					email, idem.Token(ctx))
				return sender.Send(ctx, "shop@example.com", []string{email}, msg)
			}, idem.Note(email))
		switch {
		case err == nil:
			fmt.Println("sent:", receipt.Reply)
		case errors.Is(err, idem.ErrNotDone):
			fmt.Println("not sent, safe to retry:", err)
		default:
			fmt.Println("may have been sent:", err)
		}
	}
	// Output:
	// sending
	// sent: queued as 7
	// sent: queued as 7
}
