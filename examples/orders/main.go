// Orders is an HTTP service that stores an order and enqueues its confirmation mail in one PostgreSQL transaction.
// Any number of instances can share the database, and all of them send mail from the outbox.
//
//	DATABASE_URL=postgres://localhost/shop orders -smtp localhost:1025
//	curl localhost:8080/orders -H 'Idempotency-Key: 1' -d '{"email": "ada@example.com", "item": "pen"}'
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

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/idem/idem"
	"github.com/idem/idem/idempgx"
	"github.com/idem/idem/idemsmtp"
)

func main() {
	listenAddress := flag.String("listen", "localhost:8080", "`host:port` of the HTTP server")
	smtpAddress := flag.String("smtp", "", "`host:port` of the SMTP server")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal terminates the process immediately
	if err := runService(ctx, os.Getenv("DATABASE_URL"), *listenAddress, *smtpAddress); err != nil {
		log.Fatal(err)
	}
}

// runService serves requests and sends mail until ctx ends.
func runService(ctx context.Context, databaseURL, listenAddress, smtpAddress string) error {
	if databaseURL == "" || smtpAddress == "" {
		return errors.New("DATABASE_URL and -smtp are required; see -h")
	}
	pool, err := pgxpool.New(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer pool.Close()
	if _, err := pool.Exec(ctx, schema); err != nil {
		return err
	}
	store, err := idempgx.New(ctx, pool)
	if err != nil {
		return err
	}
	db := idem.New(store)
	defer db.Close()
	service, err := newService(db, &idemsmtp.Sender{Addr: smtpAddress})
	if err != nil {
		return err
	}

	listener, err := net.Listen("tcp", listenAddress)
	if err != nil {
		return err
	}
	fmt.Printf("listening on http://%s\n", listener.Addr())
	mux := http.NewServeMux()
	mux.HandleFunc("POST /orders", service.handleCreateOrder)
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return service.confirmations.Run(ctx) })
	group.Go(func() error {
		<-ctx.Done()
		return server.Shutdown(context.WithoutCancel(ctx))
	})
	group.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	return group.Wait()
}
