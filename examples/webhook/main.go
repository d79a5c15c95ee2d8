// Webhook is an inbox for webhooks. It stores each event under the sender's message ID, acknowledges it,
// and processes it afterwards, once, even if the event is redelivered or the process crashes.
//
// With no arguments it runs a demonstration; "webhook -h" lists the flags. The inbox is in inbox.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/idem/idem"
)

func main() {
	dbPath := flag.String("db", "webhook.db", "`file` that stores the events")
	address := flag.String("listen", "127.0.0.1:0", "`address` on which to receive events")
	warehouseURL := flag.String("warehouse", "", "`URL` that receives paid orders (required, as is $WEBHOOK_SECRET)")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)

	var err error
	switch secret := os.Getenv("WEBHOOK_SECRET"); {
	case len(os.Args) == 1:
		err = runDemo(ctx)
	case secret == "" || *warehouseURL == "" || flag.NArg() > 0:
		err = errors.New("expected $WEBHOOK_SECRET, -warehouse and no other arguments than flags; see -h")
	default:
		err = runServer(ctx, *dbPath, *address, secret, *warehouseURL)
	}
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// runServer receives and processes events until ctx ends, or the server or the store fails.
func runServer(ctx context.Context, dbPath, address, secret, warehouseURL string) error {
	db, err := idem.Open(dbPath)
	if err != nil {
		return err
	}
	defer db.Close()
	in, err := newInbox(db, secret, warehouseURL)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	fmt.Printf("listening on http://%s\n", listener.Addr())

	server := &http.Server{Handler: in, ReadTimeout: 30 * time.Second}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return in.events.Run(ctx) }) // also resumes the events of earlier processes
	group.Go(func() error { return server.Serve(listener) })
	<-ctx.Done()
	server.Close() // the sender redelivers whatever was not acknowledged
	if err := group.Wait(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
