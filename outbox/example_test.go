package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/outbox"
)

type Mail struct{ To, Subject string }

func sendMail(_ context.Context, mail Mail) (receipt string, err error) {
	return "sent to " + mail.To, nil
}

func findMail(context.Context) (receipt string, err error) {
	return "", idem.NotDone(errors.New("the provider has no mail with this token"))
}

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	db := idem.New(idem.NewMemoryStore())

	scope := db.Scope("mail", 30*24*time.Hour)
	mails, err := outbox.New(scope, outbox.Config[Mail, string]{
		Handler: sendMail, // sends idem.Token(ctx) as the mail's reference
		Options: func(Mail) []idem.Option { return []idem.Option{idem.Reconcile(time.Minute, findMail)} },
	})
	if err != nil {
		log.Print(err)
		return
	}
	go func() { log.Print(mails.Run(ctx)) }() // also resumes what an earlier process has left

	err = mails.Enqueue(ctx, scope.Key("welcome", "user-42"), Mail{To: "ada@example.com", Subject: "Welcome"})
	fmt.Println(err)
	fmt.Println(mails.Wait(ctx, scope.Key("welcome", "user-42")))
	// Output:
	// <nil>
	// sent to ada@example.com <nil>
}

func ExampleOutbox_List() {
	ctx := context.Background()
	scope := idem.New(idem.NewMemoryStore()).Scope("mail", 30*24*time.Hour)
	mails, err := outbox.New(scope, outbox.Config[Mail, string]{
		Handler: func(context.Context, Mail) (string, error) { return "", errors.New("timeout") },
	})
	if err != nil {
		log.Fatal(err)
	}
	err = mails.Enqueue(ctx, scope.Key("42"), Mail{To: "ada@example.com"})
	if err := errors.Join(err, mails.Drain(ctx)); err != nil {
		log.Fatal(err)
	}

	for item, err := range mails.List(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		if item.Attention != nil {
			fmt.Printf("%s is %v: %s\n", item.Input.To, item.Record.State, item.Record.LastError)
		}
	}
	// Output: ada@example.com is in doubt: timeout
}
